# From all the events to the whole curve. Splitters from a sample cut the range of t into even
# pieces. Each span of events is grouped by piece where it lies; then each piece is gathered,
# ordered in cache and written out, by any thread.

from threading import Lock

# Some neighbouring pieces, and the room that they need. A tie is one piece of one key.
Task = namedtuple("Task", "first stop room is_tie", defaults=[False])

cdef enum:
    SAMPLES_A_PIECE = 12
    CELL_BITS = 15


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


cdef struct Point:
    uint64_t key
    Fixed dropped  # here and at the task's earlier points


cdef int64_t coalesce(const Event* events, int64_t count, Point* points, uint32_t* samples) noexcept nogil:
    """One point for each key, with running totals of drops and of samples. Returns how many.

    The sort was stable, so the events of one sample at one key are neighbours, and count once.
    """
    cdef int64_t i, at = -1
    cdef uint64_t key = 0, row = 0
    cdef uint32_t seen = 0
    cdef Fixed dropped = whole(0)
    for i in range(count):  # no branch, since ties come unpredictably
        at += events[i].key != key
        seen += (events[i].key != key) | (row_of(events + i) != row)
        key, row, dropped = events[i].key, row_of(events + i), plus(dropped, drop_of(events + i))
        points[at].key, points[at].dropped, samples[at] = key, dropped, seen
    return at + 1


cdef struct Curve:
    double* points
    double* sums
    double* jumps
    uint32_t* ties
    int64_t written
    Fixed left  # the sum of the losses after the points written
    int64_t most_ties
    double largest_jump


cdef Curve write_points(Curve out, const Point* points, const uint32_t* samples, int64_t count) noexcept nogil:
    cdef int64_t i, at, tied
    cdef uint32_t seen = 0
    cdef Fixed dropped = whole(0)
    cdef double jump
    for i in range(count):
        jump, tied = to_signed_double(minus(points[i].dropped, dropped)), samples[i] - seen
        at, dropped, seen = out.written + i, points[i].dropped, samples[i]
        out.points[at], out.sums[at + 1] = from_key(points[i].key), to_double(minus(out.left, dropped))
        out.jumps[at], out.ties[at] = jump, tied
        out.most_ties, out.largest_jump = max(out.most_ties, tied), max(out.largest_jump, jump)
    return out


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Merger:
    """The two stages of a merge, each called once for every task. Tasks write to disjoint memory."""

    cdef list spans, tasks, turns, idle
    cdef object starts, addresses, splitter_memory, curve_memory  # what the pointers here point into
    cdef int64_t pieces, span_count, drawn
    cdef Event** sources  # each span's events
    cdef uint32_t* piece_starts  # for each span, where each piece begins and the last one ends
    cdef Splitters splitters
    cdef Curve curve

    cdef Sorter borrow(self, int64_t events):
        """Room that an earlier task left is still in cache, and costs no page faults."""
        cdef Sorter sorter = self.idle.pop() if self.idle else None
        return sorter if sorter is not None and sorter.capacity >= events else Sorter(events + min(events // 4, 16384))

    def group(self, int64_t task):
        cdef int64_t count = len(self.spans[task])
        cdef Sorter room = self.borrow(count)
        cdef Event* events = self.sources[task]
        with nogil:
            memcpy(room.spare, events, count * sizeof(Event))
            find_pieces(room.spare, count, self.splitters, room.homes)
            deal(room.spare, events, count, room.homes, self.pieces, self.piece_starts + task * (self.pieces + 1) + 1)
        self.idle.append(room)

    cdef void sort_pieces(self, int64_t first, int64_t stop, Sorter room) noexcept nogil:
        cdef int64_t piece, span, size, gathered, done = 0
        cdef const uint32_t* starts
        for piece in range(first, stop):
            gathered = 0
            for span in range(self.span_count):
                starts = self.piece_starts + span * (self.pieces + 1) + piece
                if span + 2 < self.span_count:
                    for size in range(starts[2 * self.pieces + 2], starts[2 * self.pieces + 3], 2):
                        prefetch(self.sources[span + 2] + size)
                size = starts[1] - starts[0]
                memcpy(room.spare + gathered, self.sources[span] + starts[0], size * sizeof(Event))
                gathered += size
            radix_sort(room.spare, room.events + done, gathered, room.homes, room.ends)
            done += gathered

    cdef void add_up_tie(self, int64_t piece, Point* point, uint32_t* samples) noexcept nogil:
        """A piece of one key is coalesced where it lies, however large it is."""
        cdef int64_t span, i
        cdef uint64_t row = ~<uint64_t>0
        cdef uint32_t seen = 0
        cdef Fixed dropped = whole(0)
        cdef const Event* events
        for span in range(self.span_count):
            events = self.sources[span]
            for i in range(self.piece_starts[span * (self.pieces + 1) + piece],
                           self.piece_starts[span * (self.pieces + 1) + piece + 1]):
                seen += row_of(events + i) != row
                row, dropped = row_of(events + i), plus(dropped, drop_of(events + i))
        point.key, point.dropped, samples[0] = self.splitters.keys[piece - 1], dropped, seen

    def write(self, _number):
        # Tasks are drawn here, where Ctrl-C cannot come between drawing one and releasing the next.
        cdef int64_t task = self.drawn, first, stop, count
        cdef bint is_tie
        cdef Curve curve
        cdef Sorter room
        cdef Point* points
        self.drawn += 1
        try:
            first, stop, count, is_tie = self.tasks[task]
            room = self.borrow(count)
            points = <Point*>room.spare
            with nogil:
                if is_tie:
                    self.add_up_tie(first, points, <uint32_t*>room.homes)
                else:
                    self.sort_pieces(first, stop, room)
                    count = coalesce(room.events, count, points, <uint32_t*>room.homes)
            # Where a task writes, and from what sum, is known once the task before it has come this far.
            self.turns[task].acquire()
            curve = self.curve
            if count:
                self.curve.written += count
                self.curve.left = minus(curve.left, points[count - 1].dropped)
        finally:
            self.turns[task + 1].release()
        with nogil:
            curve = write_points(curve, points, <uint32_t*>room.homes, count)
        self.curve.most_ties = max(self.curve.most_ties, curve.most_ties)
        self.curve.largest_jump = max(self.curve.largest_jump, curve.largest_jump)
        self.idle.append(room)

    cdef int partition(self, list blocks, int64_t count, object run) except -1:
        cdef int64_t i, first = 0, held = 0
        self.pieces = min(count // sizes.piece_events, sizes.most_pieces) if count > 2 * sizes.task_events else 1
        longest = max(sizes.task_events, sizes.run_events * self.pieces)
        self.spans = [block[at:at + longest] for block in blocks for at in range(0, len(block), longest)]
        self.span_count = len(self.spans)
        self.starts = zeros((self.span_count, self.pieces + 1), UINT32)
        self.addresses = empty(self.span_count, np.intp)
        self.piece_starts, self.sources = <uint32_t*>address(self.starts), <Event**>address(self.addresses)
        for i in range(self.span_count):
            self.sources[i] = <Event*>address(self.spans[i])
            self.piece_starts[(i + 1) * (self.pieces + 1) - 1] = len(self.spans[i])
        if self.pieces == 1:
            self.tasks = [Task(0, 1, count)]
            return 0
        self.splitter_memory = choose_splitters(&self.splitters, self.spans, count, self.pieces)
        run(self.group, self.span_count)
        self.tasks = []
        for i, size in enumerate(np.diff(self.starts.sum(0, INT64)).tolist()):
            if size > sizes.piece_events and i and self.splitters.keys[i] == self.splitters.keys[i - 1] + 1:
                require(size >> 32 == 0, "fewer than 2**32 breakpoints in one tie")
                if held:
                    self.tasks.append(Task(first, i, held))
                self.tasks.append(Task(i, i + 1, 1, is_tie=True))
                first, held = i + 1, 0
                continue
            held += size
            if held >= sizes.task_events or i == self.pieces - 1:
                self.tasks.append(Task(first, i + 1, held))
                first, held = i + 1, 0
        return 0


def in_turn(task, count):
    for index in range(count):
        task(index)


def merge(Tally tally not None, run):
    """Use up a tally of the widest window. `run(task, count)` calls task(0) to task(count - 1).

    Returns the distinct t, the sum of the losses before the first and after each, the drop and
    the number of samples at each, and the greatest of those numbers and of those drops.
    """
    require(tally.bins == NULL, "a tally that is not coarse")
    cdef int64_t count = tally.sealed_count + tally.filled
    cdef Merger merger = Merger()
    merger.idle, run = [], run if count > 8 * sizes.task_events else in_turn
    merger.partition(tally.take_blocks(), count, run)
    merger.turns = [Lock() for _ in range(len(merger.tasks) + 1)]
    for turn in merger.turns[1:]:
        turn.acquire()
    points, sums, jumps, ties = empty(count), empty(count + 1), empty(count), empty(count, UINT32)
    merger.curve_memory = points, sums, jumps, ties
    merger.curve.points, merger.curve.sums = <double*>address(points), <double*>address(sums)
    merger.curve.jumps, merger.curve.ties = <double*>address(jumps), <uint32_t*>address(ties)
    merger.curve.left, merger.curve.sums[0] = tally.sums.start, to_double(tally.sums.start)
    run(merger.write, len(merger.tasks))
    if merger.curve.written < count:
        for array in (points, sums, jumps, ties):
            array.resize(merger.curve.written + (array is sums), refcheck=False)
    return points, sums, jumps, ties, merger.curve.most_ties, merger.curve.largest_jump
