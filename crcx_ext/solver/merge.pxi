# From all the events to the whole curve. Splitters from a sample cut the range of t into even
# pieces; each piece is then ordered in cache and written out on its own, by any thread.

cdef enum:
    PIECE_EVENTS = 8192
    MOST_PIECE_BITS = 12
    SAMPLES_A_PIECE = 16
    TASK_EVENTS = 1 << 18
    SEARCHES = 8  # run side by side, as each waits on its own loads


cdef struct Piece:
    int64_t first, count  # its events
    int64_t distinct, written  # its breakpoints, and how many come before them
    Fixed drops, before  # its total drop, and the sum of the losses before it
    int64_t most_ties
    double largest_jump


cdef object choose_splitters(list blocks, int64_t count, int bits):
    """2^bits - 1 ascending keys. A heavily tied key gets a piece to itself, which needs no sorting."""
    cdef int64_t pieces = <int64_t>1 << bits
    stride = max(1, count // (pieces * SAMPLES_A_PIECE))
    # Steps of the golden ratio do not fall into rhythm with rows of one length.
    sample = np.concatenate([
        block[(np.arange(len(block) // stride) * 0.6180339887498949 % 1 * len(block)).astype(INT64), 0]
        for block in blocks
    ] + [blocks[0][:1, 0]])
    sample.sort()
    splitters = sample[np.arange(1, pieces) * len(sample) // pieces]
    splitters[1:] += splitters[1:] == splitters[:pieces - 2]
    splitters.sort()
    return splitters


cdef void find_pieces(const Event* events, int64_t count, const uint64_t* splitters, int bits,
                      uint16_t* homes, int64_t* sizes) noexcept nogil:
    cdef uint64_t keys[SEARCHES]
    cdef uint64_t found[SEARCHES]
    cdef uint64_t step
    cdef int64_t at = 0, i
    while at < count:
        for i in range(SEARCHES):
            keys[i], found[i] = events[min(at + i, count - 1)].key, 0
        step = <uint64_t>1 << bits >> 1
        while step:
            for i in range(SEARCHES):
                found[i] += step & -<uint64_t>(splitters[found[i] + step - 1] <= keys[i])
            step >>= 1
        for i in range(min(<int64_t>SEARCHES, count - at)):
            homes[at + i] = <uint16_t>found[i]
            sizes[found[i]] += 1
        at += SEARCHES


cdef void measure_piece(const Event* events, Piece* piece) noexcept nogil:
    cdef int64_t i, distinct = 0
    cdef uint64_t last = 0
    cdef Fixed drops = whole(0)
    for i in range(piece.count):
        distinct += events[i].key != last
        drops, last = plus(drops, drop_of(events + i)), events[i].key
    piece.distinct, piece.drops = distinct, drops


cdef void write_piece(const Event* events, Piece* piece, double* points, double* sums, double* jumps,
                      int64_t* ties) noexcept nogil:
    """The sort was stable, so the events of one sample at one key are neighbours, and count once."""
    cdef int64_t i, at = -1, tied = 0, most_ties = 0
    cdef uint64_t last = 0, row = 0, same
    cdef Fixed jump = whole(0), left = piece.before, drop
    cdef double size, largest = 0
    for i in range(piece.count):  # masks in place of branches, since ties come unpredictably
        same, drop = -<uint64_t>(events[i].key == last), drop_of(events + i)
        at += 1 + <int64_t>same
        tied = (tied & <int64_t>same) + ((same == 0) | (row_of(events + i) != row))
        jump, left = plus(fixed(jump.low & same, jump.high & same), drop), minus(left, drop)
        last, row, size = events[i].key, row_of(events + i), to_signed_double(jump)
        points[at], sums[at], jumps[at], ties[at] = from_key(last), to_double(left), size, tied
        most_ties, largest = max(most_ties, tied), max(largest, size)
    piece.most_ties, piece.largest_jump = most_ties, largest


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Merger:
    """The stages of a merge. Each takes a task's number, and tasks touch disjoint memory."""

    cdef int bits
    cdef list spans, homes, tasks
    cdef object splitters, places, memory, piece_memory
    cdef tuple curve
    cdef Event* events
    cdef Piece* pieces

    def count(self, int64_t task):
        span = self.spans[task]
        cdef int64_t size = len(span)
        self.homes[task] = empty(size, np.uint16)
        cdef const Event* events = <const Event*>address(span)
        cdef const uint64_t* splitters = <const uint64_t*>address(self.splitters)
        cdef uint16_t* homes = <uint16_t*>address(self.homes[task])
        cdef int64_t* sizes = <int64_t*>address(self.places[task])
        with nogil:
            find_pieces(events, size, splitters, self.bits, homes, sizes)

    def scatter(self, int64_t task):
        cdef int64_t size = len(self.spans[task]), i
        cdef const Event* events = <const Event*>address(self.spans[task])
        cdef const uint16_t* homes = <const uint16_t*>address(self.homes[task])
        cdef int64_t* places = <int64_t*>address(self.places[task])
        cdef Event* target = self.events
        with nogil:
            for i in range(size):
                target[places[homes[i]]] = events[i]
                places[homes[i]] += 1
        self.spans[task] = self.homes[task] = None

    def sort(self, int64_t task):
        cdef int64_t first = self.tasks[task], stop = self.tasks[task + 1], largest = 0, i
        for i in range(first, stop):
            largest = max(largest, self.pieces[i].count)
        cdef Sorter sorter = Sorter(largest, False)
        with nogil:
            for i in range(first, stop):
                sorter.sort(self.events + self.pieces[i].first, self.pieces[i].count)
                measure_piece(self.events + self.pieces[i].first, self.pieces + i)

    def write(self, int64_t task):
        cdef int64_t first = self.tasks[task], stop = self.tasks[task + 1], at, i
        cdef double* points = <double*>address(self.curve[0])
        cdef double* sums = <double*>address(self.curve[1])
        cdef double* jumps = <double*>address(self.curve[2])
        cdef int64_t* ties = <int64_t*>address(self.curve[3])
        with nogil:
            for i in range(first, stop):
                at = self.pieces[i].written
                write_piece(self.events + self.pieces[i].first, self.pieces + i,
                            points + at, sums + at + 1, jumps + at, ties + at)

    cdef list partition(self, Tally tally, object run):
        """Move the tally's events into `memory`, piece after piece. Returns the pieces' sizes."""
        cdef int64_t count = tally.sealed_count + tally.filled
        self.bits = min(bit_length(count // PIECE_EVENTS), <int>MOST_PIECE_BITS)
        self.spans = tally.take_blocks()
        if self.bits == 0:
            self.memory = np.concatenate(self.spans) if count else new_events(0)
            self.events = <Event*>address(self.memory)
            return [count]
        self.splitters = choose_splitters(self.spans, count, self.bits)
        self.spans = [span[at:at + TASK_EVENTS] for span in self.spans for at in range(0, len(span), TASK_EVENTS)]
        self.homes = [None] * len(self.spans)
        self.places = zeros((len(self.spans), 1 << self.bits), INT64)
        run(self.count, len(self.spans))
        sizes = self.places.sum(0)
        self.places = self.places.cumsum(0) - self.places + (sizes.cumsum() - sizes)
        self.memory = new_events(count)
        self.events = <Event*>address(self.memory)
        run(self.scatter, len(self.spans))
        return sizes.tolist()


def merge(Tally tally not None, run):
    """Use up a tally of the widest window. `run(task, count)` calls task(0) to task(count - 1).

    Returns the distinct t, the sum of the losses before the first and after each, the drop and
    the number of samples at each, and the greatest of those numbers and of those drops.
    """
    require(tally.bins == NULL, "a tally that is not coarse")
    cdef Merger merger = Merger()
    cdef list sizes = merger.partition(tally, run)
    cdef int64_t count = len(sizes), at = 0, task_start = 0, most_ties = 0, i
    cdef Fixed left = tally.sums.start
    cdef double largest_jump = 0
    merger.piece_memory = zeros(count * sizeof(Piece) // 8, UINT64)
    cdef Piece* pieces = <Piece*>address(merger.piece_memory)
    merger.pieces, merger.tasks = pieces, [0]
    for i in range(count):
        pieces[i].first, pieces[i].count = at, sizes[i]
        at += pieces[i].count
        if at - task_start >= TASK_EVENTS // 4 or i == count - 1:
            merger.tasks.append(i + 1)
            task_start = at
    run(merger.sort, len(merger.tasks) - 1)
    at = 0
    for i in range(count):
        pieces[i].written, pieces[i].before = at, left
        at, left = at + pieces[i].distinct, minus(left, pieces[i].drops)
    merger.curve = empty(at), empty(at + 1), empty(at), empty(at, INT64)
    merger.curve[1][0] = to_double(tally.sums.start)
    run(merger.write, len(merger.tasks) - 1)
    for i in range(count):
        most_ties, largest_jump = max(most_ties, pieces[i].most_ties), max(largest_jump, pieces[i].largest_jump)
    return merger.curve + (most_ties, largest_jump)
