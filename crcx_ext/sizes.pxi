# The sizes at which kernels change their path. No result depends on them, and tests shrink them.

cdef struct Sizes:
    int64_t piece_events  # sorted at once, in cache
    int64_t most_pieces  # at most 2^16
    int64_t task_events  # the least that is worth a turn of a thread
    int64_t run_events  # of one piece in one span, on average
    int64_t block_events  # the most in one of a tally's arrays
    int64_t stretch_items  # classified at once, unless one row is longer

cdef Sizes sizes = Sizes(piece_events=8192, most_pieces=4096, task_events=1 << 14, run_events=32,
                         block_events=1 << 19, stretch_items=8192)


def use_sizes(**changes):
    """Change some, while no kernel runs. Returns all as they were."""
    global sizes
    cdef dict before = sizes
    sizes = before | changes
    return before
