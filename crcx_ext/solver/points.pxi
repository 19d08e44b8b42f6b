# From sorted items to the points of the curve, or to a survey of them.

cdef struct Point:
    uint64_t key
    Fixed dropped  # here and at the earlier points of its run


cdef struct Run:  # some neighbouring points, in a Sorter's memory
    Point* points
    uint32_t* samples  # that jump at each point and at the earlier ones
    int64_t count


cdef Run coalesce(const Item* items, int64_t count, Shares shares, Run run) noexcept nogil:
    """One point for each key. The items of one sample at one key must be neighbours, and count once."""
    cdef int64_t i, at = -1
    cdef uint64_t key = ~key_of(items) if count else 0, sample = 0
    cdef uint32_t seen = 0
    cdef Fixed dropped = whole(0)
    for i in range(count):  # no branch, since ties come unpredictably
        if Item is Word:
            prefetch(shares.of_sample + sample_of(items + min(i + 32, count - 1)))
        at += key_of(items + i) != key
        seen += <int>(key_of(items + i) != key) | <int>(sample_of(items + i) != sample)
        key = key_of(items + i)
        sample = sample_of(items + i)
        dropped = plus(dropped, item_drop(items + i, shares))
        run.points[at].key, run.points[at].dropped, run.samples[at] = key, dropped, seen
    run.count = at + 1
    return run


cdef struct Tie:
    Fixed dropped
    uint32_t samples
    uint64_t last  # sample


cdef Tie add_to_tie(Tie tie, const Item* items, int64_t first, int64_t stop, Shares shares) noexcept nogil:
    cdef int64_t i
    for i in range(first, stop):
        tie.samples += sample_of(items + i) != tie.last
        tie.last = sample_of(items + i)
        tie.dropped = plus(tie.dropped, item_drop(items + i, shares))
    return tie


cdef struct Survey:
    int64_t points, most_ties
    Fixed dropped, largest_drop


cdef void survey_run(Survey* total, Run run) noexcept nogil:
    cdef Survey found = total[0]
    cdef Fixed before = whole(0), drop
    cdef uint32_t seen = 0
    cdef int64_t i
    for i in range(run.count):
        drop = minus(run.points[i].dropped, before)
        found.most_ties = max(found.most_ties, run.samples[i] - seen)
        before = run.points[i].dropped
        seen = run.samples[i]
        if is_above(drop, found.largest_drop):
            found.largest_drop = drop
    found.points += run.count
    found.dropped = plus(found.dropped, before)
    total[0] = found


cdef int64_t survey_singles(Survey* total, Event* events, int64_t count, uint8_t* slots, int bits) noexcept nogil:
    """Survey the events that are alone in their slot of a hash table, since those tie with none and need no sort.

    The others move to the front, in their order. Returns how many they are.
    """
    cdef Survey found = total[0]
    cdef int64_t i, shared = 0
    cdef uint64_t slot
    cdef Fixed drop
    cdef bint alone
    memset(slots, 0, <size_t>1 << bits)
    for i in range(count):
        slot = slot_of(events[i].key, bits)
        slots[slot] = slots[slot] << 1 | 1  # 1 for one event, and more for several
    for i in range(count):
        alone = slots[slot_of(events[i].key, bits)] == 1
        drop = only_if(alone, drop_of(events + i))
        found.dropped = plus(found.dropped, drop)
        if is_above(drop, found.largest_drop):
            found.largest_drop = drop
        events[shared] = events[i]
        shared += not alone
    found.points, found.most_ties = found.points + count - shared, max(found.most_ties, <int64_t>(shared < count))
    total[0] = found
    return shared


# A slot of a table of keys counts words in its last byte. Above that it adds their drops, rounded up to 2^-40.
cdef enum:
    MOST_COUNTED = 127  # so that either field can be filled up until its top bit would be set

cdef uint64_t TOP_BITS = <uint64_t>1 << 63 | 1 << 7


cdef inline uint64_t rough_drop(Fixed drop) noexcept nogil:
    return drop.high << 16 | drop.low >> 48


cdef bint survey_lesser(Survey* total, Survey best, const Word* words, int64_t count, Shares shares, KeyRange keys,
                        uint64_t* slots) noexcept nogil:
    """Survey words without a sort, in a slot for each key, if none has more ties or a larger drop than the best so far.

    If one may have, this adds nothing and returns False.
    """
    cdef uint64_t blank, slot, key, over = 0
    cdef int64_t points = 0, i
    cdef Fixed dropped = whole(0), drop
    if not 0 < best.most_ties < MOST_COUNTED:  # then the largest drop is below that too
        return False
    blank = ((<uint64_t>1 << 55) - 1 - rough_drop(best.largest_drop)) << 8 | MOST_COUNTED - best.most_ties
    for key in range(keys.most - keys.least + 1):
        slots[key] = blank
    for i in range(count):
        drop = item_drop(words + i, shares)
        dropped = plus(dropped, drop)
        key = key_of(words + i) - keys.least
        slot = slots[key]
        points += slot == blank
        slot += (rough_drop(drop) + 1) << 8 | 1
        slots[key] = slot
        over |= slot
    if over & TOP_BITS:
        return False
    total.points += points
    total.dropped = plus(total.dropped, dropped)
    return True


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Curve:
    """Room for the arrays of some points, and what has been claimed of it."""

    cdef tuple arrays
    cdef double* points  # these four point into arrays
    cdef double* sums
    cdef double* drops
    cdef uint32_t* ties
    cdef int64_t claimed, most_ties
    cdef Fixed left  # the sum of the losses after the points claimed
    cdef double largest_drop

    cdef int begin(self, int64_t capacity, Fixed start) except -1:
        self.arrays = empty(capacity), empty(capacity + 1), empty(capacity), empty(capacity, UINT32)
        self.points, self.sums = <double*>address(self.arrays[0]), <double*>address(self.arrays[1])
        self.drops, self.ties = <double*>address(self.arrays[2]), <uint32_t*>address(self.arrays[3])
        self.left = start
        self.sums[0] = to_double(start)
        return 0

    cdef int append(self, Run run, bint packed, object claimed) except -1:
        """Claim room in the caller's turn, end that with `claimed` if it is given, and then write."""
        cdef int64_t first = self.claimed, most_ties = 0, i
        cdef Fixed left = self.left, before = whole(0)
        cdef uint32_t seen = 0
        cdef double largest = 0
        cdef double* points = self.points + first
        cdef double* sums = self.sums + first + 1
        cdef double* drops = self.drops + first
        cdef uint32_t* ties = self.ties + first
        if run.count:
            self.claimed = first + run.count
            self.left = minus(left, run.points[run.count - 1].dropped)
        if claimed is not None:
            claimed()
        with nogil:
            for i in range(run.count):
                drops[i] = to_signed_double(minus(run.points[i].dropped, before))
                ties[i] = run.samples[i] - seen
                before = run.points[i].dropped
                seen = run.samples[i]
                points[i] = word_point(run.points[i].key) if packed else from_key(run.points[i].key)
                sums[i] = to_double(minus(left, before))
                most_ties, largest = max(most_ties, ties[i]), max(largest, drops[i])
        with cython.critical_section(self):
            self.most_ties = max(self.most_ties, most_ties)
            self.largest_drop = max(self.largest_drop, largest)
        return 0

    cdef tuple finish(self):
        points, sums, drops, ties = self.arrays
        self.arrays = None  # resizing may move them
        if self.claimed < len(points):
            for array in (points, drops, ties):
                array.resize(self.claimed, refcheck=False)
            sums.resize(self.claimed + 1, refcheck=False)
        return points, sums, drops, ties, self.most_ties, self.largest_drop
