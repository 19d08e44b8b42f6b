# Many groups in one pass: each event carries its group in place of its row, until the tally is split.

def scan_groups(Steps steps not None, bounds, weights, groups, levels, Tally tally not None):
    """`levels` has one entry for each group."""
    cdef int64_t count = len(levels), i
    cdef const double* level = <const double*>checked(levels, FLOAT64, count)
    cdef Scale scale = read_bounds(bounds)
    cdef const double* weight = <const double*>optional(weights, FLOAT64, steps.rows)
    cdef Indices group = Indices(groups, steps.rows, count)
    cdef Sums* sums = tally.group_sums(count)
    with nogil:
        for i in range(count):
            sums[i].level = level[i]
        scan_rows(steps, scale, weight, False, group.at, sums, tally)


def split_groups(Tally tally not None, int64_t count):
    """Use up a tally that scan_groups filled. Gives one for each group."""
    cdef const Sums* sums = tally.group_sums(count)
    cdef list blocks = tally.take_blocks(), parts = []
    cdef int64_t size, i, at = 0
    cdef const Event* events
    cdef bint inside = True
    cdef Tally part
    places = zeros(count, INT64)
    cdef int64_t* place = <int64_t*>address(places)
    for block in blocks:
        events, size = <const Event*>address(block), len(block)
        with nogil:
            for i in range(size):
                inside &= row_of(events + i) < <uint64_t>count
                if inside:
                    place[row_of(events + i)] += 1
    require(inside and tally.bins == NULL, "a tally of these groups that is not coarse")
    memory = new_events(places.sum())
    cdef Event* target = <Event*>address(memory)
    for i in range(count):
        part = Tally(tally.low, tally.high)
        part.sums, part.block, part.first = sums[i], memory[at:at + place[i]], target + at
        part.filled = part.capacity = place[i]
        place[i], at = at, at + place[i]
        parts.append(part)
    for block in blocks:
        events, size = <const Event*>address(block), len(block)
        with nogil:
            for i in range(size):  # steps have one event a row at each key, so its place will do for its row
                at = place[row_of(events + i)]
                place[row_of(events + i)] = at + 1
                target[at] = event(events[i].key, drop_of(events + i), at)
    return parts
