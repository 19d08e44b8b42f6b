# From all the events to the whole curve. Splitters from a sample cut the range of t into even
# pieces. Each span of events is grouped by piece where it lies; then each piece is gathered,
# ordered in cache and written out, by any thread.

from threading import Lock

cdef enum:
    PIECE_EVENTS = 4096
    MOST_PIECES = 4096
    SAMPLES_A_PIECE = 12
    CELL_BITS = 15
    SPAN_EVENTS = 1 << 17
    TASK_EVENTS = 1 << 15


cdef struct Splitters:
    const uint64_t* keys  # ascending, then padded with the greatest key
    const uint16_t* cells  # for each even cell of the keys' range, how many lie below it
    KeyRange range
    int shift, depth  # `depth` halvings find a key's place within any cell


cdef void find_pieces(const Event* events, int64_t count, Splitters splitters, uint16_t* homes) noexcept nogil:
    cdef uint64_t[BATCH] keys, pieces
    cdef uint64_t inner, step
    cdef int64_t i, j
    for i in range(0, count, 8):  # side by side, as each search waits on its own loads
        for j in range(BATCH):
            keys[j] = events[min(i + j, count - 1)].key
            inner = min(max(keys[j], splitters.range.least), splitters.range.most)
            pieces[j] = splitters.cells[(inner - splitters.range.least) >> splitters.shift]
        step = <uint64_t>1 << splitters.depth >> 1
        while step:
            for j in range(BATCH):
                pieces[j] += step & -<uint64_t>(splitters.keys[pieces[j] + step - 1] <= keys[j])
            step >>= 1
        for j in range(min(<int64_t>BATCH, count - i)):
            homes[i + j] = <uint16_t>pieces[j]


cdef tuple choose_splitters(Splitters* splitters, list spans, int64_t count, int64_t pieces):
    """Returns the arrays behind them. A heavily tied key gets a piece to itself, which needs no sorting."""
    cdef int64_t stride = max(1, count // (pieces * SAMPLES_A_PIECE)), taken = 0, at = 0, size
    cdef const Event* events
    sample = empty(count // stride + 1, UINT64)
    cdef uint64_t* sampled = <uint64_t*>address(sample)
    for span in spans:
        events, size = <const Event*>address(span), len(span)
        while at < size:
            # A scrambled offset, so that the stride does not fall into step with rows of one length.
            sampled[taken] = events[min(at + <int64_t>((taken * 0x9e3779b1ULL >> 16) % stride), size - 1)].key
            taken, at = taken + 1, at + stride
        at -= size
    keys = np.sort(sample[:taken])[np.arange(1, pieces) * taken // pieces]
    keys[1:] += keys[1:] == keys[:pieces - 2]
    keys.sort()
    splitters.range.least, splitters.range.most = keys[0], keys[pieces - 2]
    splitters.shift = bin_shift(splitters.range, min(bit_length(pieces) + 4, <int>CELL_BITS))
    crowds = np.bincount(((keys - keys[0]) >> splitters.shift).astype(INT64))
    splitters.depth = bit_length(crowds.max())
    keys, cells = np.append(keys, ~zeros(2 * pieces, UINT64)), (crowds.cumsum() - crowds).astype(np.uint16)
    splitters.keys, splitters.cells = <const uint64_t*>address(keys), <const uint16_t*>address(cells)
    return keys, cells


cdef struct Progress:
    int64_t written  # breakpoints
    Fixed left  # the sum of the losses after them


cdef inline Progress progress(int64_t written, Fixed left) noexcept nogil:
    cdef Progress made
    made.written, made.left = written, left
    return made


cdef Progress advance(Progress before, const Event* events, int64_t count) noexcept nogil:
    cdef int64_t i, written = before.written
    cdef uint64_t last = 0
    cdef Fixed left = before.left
    for i in range(count):
        written += events[i].key != last
        left, last = minus(left, drop_of(events + i)), events[i].key
    return progress(written, left)


cdef struct Curve:
    double* points
    double* sums
    double* jumps
    int64_t* ties
    int64_t most_ties
    double largest_jump


cdef Curve write_curve(Curve out, Progress before, const Event* events, int64_t count) noexcept nogil:
    """The sort was stable, so the events of one sample at one key are neighbours, and count once."""
    cdef int64_t i, at = before.written - 1, tied = 0
    cdef uint64_t last = 0, row = 0, same
    cdef Fixed jump = whole(0), left = before.left, drop
    cdef double size
    for i in range(count):  # masks in place of branches, since ties come unpredictably
        same, drop = -<uint64_t>(events[i].key == last), drop_of(events + i)
        at += 1 + <int64_t>same
        tied = (tied & <int64_t>same) + ((same == 0) | (row_of(events + i) != row))
        jump, left = plus(fixed(jump.low & same, jump.high & same), drop), minus(left, drop)
        last, row, size = events[i].key, row_of(events + i), to_signed_double(jump)
        out.points[at], out.sums[at + 1], out.jumps[at], out.ties[at] = from_key(last), to_double(left), size, tied
        out.most_ties, out.largest_jump = max(out.most_ties, tied), max(out.largest_jump, size)
    return out


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Merger:
    """The two stages of a merge. Each takes a task's number, and tasks write to disjoint memory."""

    cdef list spans, tasks, turns, idle
    cdef object starts, sizes, addresses
    cdef int64_t pieces
    cdef Splitters splitters
    cdef Progress done
    cdef Curve curve

    cdef Sorter borrow(self, int64_t events):
        """Room that an earlier task left is still in cache, and costs no page faults."""
        cdef Sorter sorter = self.idle.pop() if self.idle else None
        return sorter if sorter is not None and sorter.capacity >= events else Sorter(events)

    def group(self, int64_t task):
        cdef int64_t count = len(self.spans[task])
        cdef Sorter room = self.borrow(count)
        cdef Event* events = <Event*>address(self.spans[task])
        cdef uint32_t* starts = <uint32_t*>address(self.starts[task])
        with nogil:
            memcpy(room.spare, events, count * sizeof(Event))
            find_pieces(room.spare, count, self.splitters, room.homes)
            deal(room.spare, events, count, room.homes, self.pieces, starts + 1)
        self.idle.append(room)

    def write(self, int64_t task):
        cdef int64_t first = self.tasks[task], stop = self.tasks[task + 1], count = 0, piece, span, size
        cdef int64_t spans = len(self.spans), stride = self.pieces + 1
        cdef const int64_t* sizes = <const int64_t*>address(self.sizes)
        cdef const uint32_t* starts = <const uint32_t*>address(self.starts)
        cdef const Event** sources = <const Event**>address(self.addresses)
        cdef Progress own = progress(0, whole(0)), before
        cdef Curve curve = self.curve
        cdef Sorter sorter
        cdef Event* events
        cdef int64_t ends[MOST_PIECES]
        try:
            for piece in range(first, stop):
                ends[piece], count = count, count + sizes[piece]
            sorter = self.borrow(count)
            events = sorter.events
            with nogil:
                for span in range(spans):
                    if span + 1 < spans:
                        for piece in range(starts[(span + 1) * stride + first], starts[(span + 1) * stride + stop], 2):
                            prefetch(sources[span + 1] + piece)
                    for piece in range(first, stop):
                        size = starts[span * stride + piece + 1] - starts[span * stride + piece]
                        memcpy(events + ends[piece], sources[span] + starts[span * stride + piece], size * sizeof(Event))
                        ends[piece] += size
                for piece in range(first, stop):
                    sorter.sort(events + ends[piece] - sizes[piece], sizes[piece])
                    own = advance(own, events + ends[piece] - sizes[piece], sizes[piece])
            # Where a task writes, and from what sum, is known once the task before it has sorted.
            self.turns[task].acquire()
            before = self.done
            self.done = progress(before.written + own.written, plus(before.left, own.left))
        finally:
            self.turns[task + 1].release()
        with nogil:
            curve = write_curve(curve, before, events, count)
        self.curve.most_ties = max(self.curve.most_ties, curve.most_ties)
        self.curve.largest_jump = max(self.curve.largest_jump, curve.largest_jump)
        self.idle.append(sorter)

    cdef int partition(self, list blocks, int64_t count, object run) except -1:
        self.spans = [block[at:at + SPAN_EVENTS] for block in blocks for at in range(0, len(block), SPAN_EVENTS)]
        self.pieces = min(count // PIECE_EVENTS, <int64_t>MOST_PIECES) if count > TASK_EVENTS else 1
        self.starts, self.addresses = zeros((len(self.spans), self.pieces + 1), np.uint32), empty(len(self.spans), np.intp)
        cdef void** addresses = <void**>address(self.addresses)
        cdef uint32_t* starts = <uint32_t*>address(self.starts)
        cdef int64_t i, held = 0
        for i in range(len(self.spans)):
            addresses[i] = address(self.spans[i])
        if self.pieces == 1:
            for i in range(len(self.spans)):
                starts[2 * i + 1] = len(self.spans[i])
            self.sizes, self.tasks = np.array([count], INT64), [0, 1]
            return 0
        _arrays = choose_splitters(&self.splitters, self.spans, count, self.pieces)
        run(self.group, len(self.spans))
        self.sizes, self.tasks = np.diff(self.starts.sum(0, INT64)), [0]
        for i, size in enumerate(self.sizes.tolist()):
            held += size
            if held >= TASK_EVENTS or i == self.pieces - 1:
                self.tasks.append(i + 1)
                held = 0
        return 0


def in_turn(task, count):
    for index in range(count):
        task(index)


def merge(Tally tally not None, run):
    """Use up a tally of the widest window. `run(task, count)` starts task(0) to task(count - 1) in order.

    Returns the distinct t, the sum of the losses before the first and after each, the drop and
    the number of samples at each, and the greatest of those numbers and of those drops.
    """
    require(tally.bins == NULL, "a tally that is not coarse")
    cdef int64_t count = tally.sealed_count + tally.filled
    cdef Merger merger = Merger()
    merger.idle, run = [], run if count > SPAN_EVENTS else in_turn
    merger.partition(tally.take_blocks(), count, run)
    merger.turns = [Lock() for _ in merger.tasks]
    for turn in merger.turns[1:]:
        turn.acquire()
    points, sums, jumps, ties = empty(count), empty(count + 1), empty(count), empty(count, INT64)
    merger.curve = Curve(<double*>address(points), <double*>address(sums), <double*>address(jumps),
                         <int64_t*>address(ties), 0, 0)
    merger.done, merger.curve.sums[0] = progress(0, tally.sums.start), to_double(tally.sums.start)
    run(merger.write, len(merger.tasks) - 1)
    if merger.done.written < count:
        for array in (points, sums, jumps, ties):
            array.resize(merger.done.written + (array is sums), refcheck=False)
    return points, sums, jumps, ties, merger.curve.most_ties, merger.curve.largest_jump
