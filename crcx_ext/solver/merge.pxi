# From all of a tally's items to the curve. Each span of items is grouped by piece where it lies. After that, any
# thread can gather some pieces and order them in cache: to survey them, or to write their points.

from threading import Lock

cdef struct Task:  # some neighbouring pieces
    int64_t first, stop, items
    bint is_tie  # one piece of one key
    Survey survey
    Fixed start  # the sum of the losses before it, once all are surveyed


@cython.final
@cython.auto_pickle(False)
cdef class Merger:
    """Uses up a tally of the widest window. `run(task, count)` must call task(0) to task(count - 1)."""

    cdef readonly int64_t items, task_count
    cdef bint packed, surveyed
    cdef Fixed start
    cdef int64_t pieces, span_count, item_bytes
    cdef list spans
    cdef list idle  # threads share it, so it is never replaced
    cdef list first_samples  # of words: what each span's sample numbers count from
    cdef object source_memory, start_memory, splitter_memory, share_memory, task_memory
    cdef char** sources  # in source_memory: each span's items
    cdef uint32_t* piece_starts  # in start_memory: for each span, where each piece begins and the last one ends
    cdef Splitters splitters  # in splitter_memory
    cdef Shares shares  # in share_memory
    cdef Task* tasks  # in task_memory
    cdef Survey best  # the most ties and the largest drop of the tasks surveyed so far; used in a critical section

    def __cinit__(self, Tally tally not None, run):
        require(tally.bins == NULL, "a tally that is not coarse")
        cdef int64_t first_sample = 0
        if tally.sealed_count or tally.filled:
            tally.unpack()
        self.start = tally.sums.start
        self.packed = len(tally.packets) > 0
        self.idle = []
        self.item_bytes = sizeof(Word) if self.packed else sizeof(Event)
        blocks = [(packet.words, len(packet.counts)) for packet in tally.packets]
        if self.packed:
            self.share_memory = look_up_shares(&self.shares, [packet.counts for packet in tally.packets])
            tally.packets, tally.word_room = [], None
        else:
            blocks = [(block, 0) for block in tally.take_blocks()]
        self.items = sum([len(block) for block, _ in blocks])
        self.pieces = self.count_pieces() if self.items > 2 * sizes.task_events else 1
        longest = max(self.scaled(sizes.task_events), self.scaled(sizes.run_events) * self.pieces)
        self.spans, self.first_samples = [], []
        for block, samples in blocks:
            for at in range(0, len(block), longest):
                self.spans.append(block[at:at + longest])
                self.first_samples.append(first_sample)
            first_sample += samples
        self.partition(run)

    cdef int64_t scaled(self, int64_t events) noexcept:
        """As many items as take the bytes of so many events."""
        return events * sizeof(Event) // self.item_bytes

    cdef int64_t count_pieces(self) noexcept:
        """Dealing into very many pieces misses the cache, so past a quarter of the most they first grow eightfold."""
        cdef int64_t wanted = self.items // self.scaled(sizes.piece_events)
        return max(2, min(wanted, sizes.most_pieces // 4), min(wanted // 8, sizes.most_pieces))

    cdef object spread(self, run, task, int64_t count):
        return (run if self.items > 8 * sizes.task_events else in_turn)(task, count)

    cdef Sorter borrow(self, int64_t events):
        """Room that an earlier task left is still in cache, and costs no page faults."""
        cdef Sorter sorter
        try:
            sorter = self.idle.pop()
        except IndexError:
            sorter = None
        return sorter if sorter is not None and sorter.capacity >= events else Sorter(events + min(events // 4, 16384))

    cdef int partition(self, run) except -1:
        cdef int64_t i, size, first = 0, held = 0
        self.span_count = len(self.spans)
        self.start_memory = zeros((self.span_count, self.pieces + 1), UINT32)
        self.source_memory = empty(self.span_count, np.intp)
        self.task_memory = zeros(self.pieces * sizeof(Task) // 8, UINT64)
        self.piece_starts, self.sources = <uint32_t*>address(self.start_memory), <char**>address(self.source_memory)
        self.tasks = <Task*>address(self.task_memory)
        for i in range(self.span_count):
            self.sources[i] = <char*>address(self.spans[i])
            self.piece_starts[(i + 1) * (self.pieces + 1) - 1] = len(self.spans[i])
        if self.pieces > 1:
            sample = sample_keys(self.spans, self.items, self.pieces, self.packed)
            self.splitter_memory = choose_splitters(&self.splitters, sample, self.pieces)
        if self.pieces > 1 or self.packed:
            self.spread(run, self._group, self.span_count)
            self.idle.clear()
        if self.pieces == 1:
            return self.add_task(0, 1, self.items, False)
        for i, size in enumerate(np.diff(self.start_memory.sum(0, INT64)).tolist()):
            if size > sizes.piece_events and i and self.splitters.keys[i] == self.splitters.keys[i - 1] + 1:
                require(size >> 32 == 0, "fewer than 2**32 breakpoints in one tie")
                self.add_task(first, i, held, False)
                self.add_task(i, i + 1, 1, True)
                first = i + 1
                held = 0
                continue
            held += size
            if held >= sizes.task_events or i == self.pieces - 1:
                self.add_task(first, i + 1, held, False)
                first = i + 1
                held = 0
        return 0

    cdef int add_task(self, int64_t first, int64_t stop, int64_t items, bint is_tie) except -1:
        cdef Task* task = self.tasks + self.task_count
        if first < stop:
            task.first, task.stop, task.items, task.is_tie = first, stop, items, is_tie
            self.task_count += 1
        return 0

    def _group(self, int64_t span):
        cdef int64_t count = len(self.spans[span]), first_sample = self.first_samples[span], i
        cdef Sorter room = self.borrow(count)
        cdef uint32_t* ends = self.piece_starts + span * (self.pieces + 1) + 1
        cdef Word* words = <Word*>self.sources[span]
        cdef Word* copied = <Word*>room.spare if self.pieces > 1 else words
        with nogil:
            if not self.packed:
                memcpy(room.spare, self.sources[span], count * sizeof(Event))
                find_pieces(room.spare, count, self.splitters, room.homes)
                deal(room.spare, <Event*>self.sources[span], count, room.homes, self.pieces, ends)
            else:
                for i in range(count):
                    copied[i] = words[i] + first_sample
                if self.pieces > 1:
                    find_pieces(copied, count, self.splitters, room.homes)
                    deal(copied, words, count, room.homes, self.pieces, ends)
        self.idle.append(room)

    cdef int64_t gather(self, int64_t piece, void* target) noexcept nogil:
        cdef int64_t span, at, size, gathered = 0, width = self.item_bytes, row = self.pieces + 1
        cdef const uint32_t* starts
        for span in range(self.span_count):
            starts = self.piece_starts + span * row + piece
            if span + 2 < self.span_count:
                for at in range(starts[2 * row] * width, starts[2 * row + 1] * width, 64):
                    prefetch(self.sources[span + 2] + at)
            size = starts[1] - starts[0]
            memcpy(<char*>target + gathered * width, self.sources[span] + starts[0] * width, size * width)
            gathered += size
        return gathered

    cdef Run add_up_tie(self, int64_t piece, Run run) noexcept nogil:
        """A piece of one key is coalesced where it lies, however large it is."""
        cdef const uint32_t* starts
        cdef int64_t span
        cdef Tie tie
        tie.dropped, tie.samples, tie.last = whole(0), 0, ~<uint64_t>0
        for span in range(self.span_count):
            starts = self.piece_starts + span * (self.pieces + 1) + piece
            if self.packed:
                tie = add_to_tie(tie, <const Word*>self.sources[span], starts[0], starts[1], self.shares)
            else:
                tie = add_to_tie(tie, <const Event*>self.sources[span], starts[0], starts[1], self.shares)
        run.points.key = self.splitters.keys[piece - 1]
        run.points.dropped = tie.dropped
        run.samples[0], run.count = tie.samples, 1
        return run

    cdef bint survey_unsorted(self, Survey* total, Survey best, int64_t piece, int64_t count, Sorter room,
                              int64_t done) noexcept nogil:
        """A piece of words that was just gathered, if it has few possible keys. `done` words of the room are in use."""
        cdef KeyRange keys
        if not 0 < piece < self.pieces - 1 or count == 0:  # the outer two have no bounds
            return False
        keys.least, keys.most = self.splitters.keys[piece - 1], self.splitters.keys[piece] - 1
        if keys.most - keys.least >= <uint64_t>(room.capacity * EVENT_WORDS - done):
            return False
        return survey_lesser(total, best, <Word*>room.spare, count, self.shares, keys, <uint64_t*>room.events + done)

    cdef Run order(self, const Task* task, Sorter room, Survey* singles) noexcept:
        """A task's points, in `room`. Events that are added to `singles`, if it is given, are left out."""
        cdef Run run = Run(points=<Point*>room.spare, samples=<uint32_t*>room.homes, count=0)
        cdef int64_t piece, count, done = 0
        cdef Word* words = <Word*>room.events
        cdef Survey best
        with cython.critical_section(self):
            best = self.best
        with nogil:
            if task.is_tie:
                return self.add_up_tie(task.first, run)
            for piece in range(task.first, task.stop):
                count = self.gather(piece, room.spare)
                if self.packed:
                    if singles != NULL and self.survey_unsorted(singles, best, piece, count, room, done):
                        continue
                    sort_words(<Word*>room.spare, words + done, count, room.homes, room.ends)
                else:
                    if singles != NULL and count:
                        count = survey_singles(singles, room.spare, count, <uint8_t*>room.ends,
                                               min(bit_length(count) + 3, <int>SORT_BITS + 2))
                    radix_sort(room.spare, room.events + done, count, room.homes, room.ends)
                done += count
            if self.packed:
                return coalesce(words, done, self.shares, run)
            return coalesce(room.events, done, self.shares, run)

    def _survey(self, int64_t index):
        cdef Task* task = self.tasks + index
        cdef Sorter room = self.borrow(task.items)
        cdef Survey found
        memset(&found, 0, sizeof(Survey))
        cdef Run run = self.order(task, room, &found)
        with nogil:
            survey_run(&found, run)
        task.survey = found
        with cython.critical_section(self):
            self.best.most_ties = max(self.best.most_ties, found.most_ties)
            if is_above(found.largest_drop, self.best.largest_drop):
                self.best.largest_drop = found.largest_drop
        self.idle.append(room)

    def survey(self, run):
        """How many points, the most samples and the largest drop at one, and the sum of the losses after each task."""
        cdef int64_t index, points = 0
        cdef Fixed left = self.start
        cdef Task* task
        self.spread(run, self._survey, self.task_count)
        sums = empty(self.task_count)
        for index in range(self.task_count):
            task = self.tasks + index
            task.start = left
            left = minus(left, task.survey.dropped)
            points += task.survey.points
            sums[index] = to_double(left)
        self.surveyed = True
        self.idle.clear()
        return points, self.best.most_ties, to_double(self.best.largest_drop), sums

    def part(self, int64_t index):
        """What `whole` gives, for one task."""
        require(self.surveyed and 0 <= index < self.task_count, "a task that was surveyed")
        return self.write_one(self.tasks + index, self.tasks[index].start)

    cdef tuple write_one(self, const Task* task, Fixed start):
        cdef Sorter room = Sorter(task.items)
        cdef Run run = self.order(task, room, NULL)
        cdef Curve curve = Curve()
        curve.begin(run.count, start)
        curve.append(run, self.packed, None)
        return curve.finish()

    def whole(self, run):
        """The distinct t, the sum of the losses before the first and after each, the drop and the number of samples
        at each, and the greatest of those numbers and of those drops."""
        cdef int64_t index, capacity = 0
        if self.task_count == 1:
            return self.write_one(self.tasks, self.start)
        cdef Relay relay = Relay(self)
        for index in range(self.task_count):
            capacity += self.tasks[index].survey.points if self.surveyed else self.tasks[index].items
        relay.curve.begin(capacity, self.start)
        self.spread(run, relay.write, self.task_count)
        self.idle.clear()
        return relay.curve.finish()


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Relay:
    """Tasks sort at the same time, and then claim their room in the curve in turn."""

    cdef Merger merger
    cdef Curve curve
    cdef list turns
    cdef int64_t drawn

    def __cinit__(self, Merger merger):
        self.merger = merger
        self.curve = Curve()
        self.turns = [Lock() for _ in range(merger.task_count + 1)]
        for turn in self.turns[1:]:
            turn.acquire()

    def write(self, _number):
        # Tasks are drawn here, where Ctrl-C cannot come between drawing one and releasing the next.
        cdef int64_t index
        with cython.critical_section(self):
            index = self.drawn
            self.drawn += 1
        cdef const Task* task = self.merger.tasks + index
        cdef Sorter room
        cdef Run run
        try:
            room = self.merger.borrow(task.items)
            run = self.merger.order(task, room, NULL)
            self.turns[index].acquire()
        except BaseException:
            self.turns[index + 1].release()
            raise
        self.curve.append(run, self.merger.packed, self.turns[index + 1].release)
        self.merger.idle.append(room)


def in_turn(task, count):
    for index in range(count):
        task(index)
