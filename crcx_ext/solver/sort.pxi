# Putting events in order, in cache.

cdef enum:
    SORT_BITS = 15
    DIGIT_BITS = 14
    FEW_EVENTS = 24
    BATCH = 8  # Cython needs it as a literal in the step of a range


cdef object new_events(int64_t count):
    return empty((count, EVENT_WORDS), UINT64)


cdef inline KeyRange key_range(const Event* events, int64_t count) noexcept nogil:
    cdef KeyRange keys
    cdef int64_t i
    keys.least = keys.most = events[0].key
    for i in range(count):
        keys.least = min(keys.least, events[i].key)
        keys.most = max(keys.most, events[i].key)
    return keys


cdef inline void insertion_sort(const Event* source, Event* target, int64_t count) noexcept nogil:
    """Source and target may be the same."""
    cdef int64_t i, j
    cdef Event moving
    for i in range(count):
        moving = source[i]
        j = i
        while j and target[j - 1].key > moving.key:
            target[j] = target[j - 1]
            j -= 1
        target[j] = moving


cdef inline uint32_t deal(const Item* source, Item* target, int64_t count, const uint16_t* homes, int64_t bins,
                          uint32_t* ends) noexcept nogil:
    """Stable: move each event to its home bin. Gives where each bin ends, and returns the size of the fullest.

    Addresses are worked out a batch ahead of the stores, since a load may have to wait for them.
    """
    cdef uint64_t[BATCH] places
    cdef int64_t batched = count - count % BATCH, i, j
    cdef uint32_t at = 0, fullest = 0, size
    memset(ends, 0, bins * 4)
    for i in range(0, batched, 8):
        for j in range(BATCH):
            places[j] = homes[i + j]
        for j in range(BATCH):
            ends[places[j]] += 1
    for i in range(batched, count):
        ends[homes[i]] += 1
    for i in range(bins):
        size = ends[i]
        ends[i] = at
        at += size
        fullest = max(fullest, size)
    for i in range(0, batched, 8):
        for j in range(BATCH):
            places[j] = homes[i + j]
        for j in range(BATCH):
            at = ends[places[j]]
            ends[places[j]] = at + 1
            places[j] = at
        for j in range(BATCH):
            target[places[j]] = source[i + j]
    for i in range(batched, count):
        target[ends[homes[i]]] = source[i]
        ends[homes[i]] += 1
    return fullest


cdef void radix_sort(Event* source, Event* target, int64_t count, uint16_t* homes, uint32_t* ends) noexcept nogil:
    """Stable; overwrites the source. Deals the keys' own range into about one bin an event: skew costs only depth."""
    cdef uint64_t least = ~<uint64_t>0, most = 0, varying = 0
    cdef int64_t at = 0, fullest, i, size
    cdef int shift
    if count <= FEW_EVENTS:
        insertion_sort(source, target, count)
        return
    for i in range(count):
        least = min(least, source[i].key)
        most = max(most, source[i].key)
        varying |= source[i].key ^ source[0].key
    if not varying:
        memcpy(target, source, count * sizeof(Event))
        return
    shift = max(lowest_bit(varying), bit_length(most - least) - min(bit_length(count) + 1, <int>SORT_BITS))
    for i in range(count):
        homes[i] = <uint16_t>((source[i].key - least) >> shift)
    fullest = deal(source, target, count, homes, ((most - least) >> shift) + 1, ends)
    if shift == lowest_bit(varying):  # each bin holds one key, as is usual for many float32 scores
        return
    while fullest > FEW_EVENTS and at + FEW_EVENTS < count:
        size = FEW_EVENTS
        while at + size < count and (target[at + size].key - least) >> shift == (target[at].key - least) >> shift:
            size += 1
        if size > FEW_EVENTS:
            memcpy(source + at, target + at, size * sizeof(Event))
            radix_sort(source + at, target + at, size, homes, ends)
        at += size if size > FEW_EVENTS else 1
    insertion_sort(target, target, count)


cdef void sort_words(Word* source, Word* target, int64_t count, uint16_t* homes, uint32_t* ends) noexcept nogil:
    """By key, and stable; overwrites the source. The keys of a piece differ in few bits, so one or two passes do."""
    cdef uint64_t least = ~<uint64_t>0, most = 0, varying = 0
    cdef Word* result = target
    cdef int64_t i
    cdef int low, bits, passes, digit
    for i in range(count):
        least = min(least, key_of(source + i))
        most = max(most, key_of(source + i))
        varying |= key_of(source + i) ^ key_of(source)
    if varying:
        low = lowest_bit(varying)
        bits = bit_length(most - least) - low
        passes = 1 + (bits - 1) // min(bit_length(count), <int>DIGIT_BITS)
        digit = 1 + (bits - 1) // passes
        for _ in range(passes):
            for i in range(count):
                homes[i] = <uint16_t>((key_of(source + i) - least) >> low & ((1 << digit) - 1))
            deal(source, target, count, homes, 1 << digit, ends)
            source, target, low = target, source, low + digit
    if source != result:
        memcpy(result, source, count * sizeof(Word))


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Sorter:
    """Room for `capacity` events, which callers fill, and for sorting them."""

    cdef object memory
    cdef Event* events  # these four point into memory
    cdef Event* spare
    cdef uint32_t* ends
    cdef uint16_t* homes  # with room for a uint32 an event
    cdef int64_t capacity

    def __cinit__(self, int64_t capacity):
        cdef int64_t bins = min(4 * capacity, <int64_t>1 << SORT_BITS)
        if capacity >> 32:
            raise ValueError("a row or a cluster has more than 2**32 breakpoints, which is past crcx's limit")
        self.memory = empty(2 * capacity * EVENT_WORDS + bins // 2 + capacity // 2 + 1, UINT64)
        self.capacity = capacity
        self.events = <Event*>address(self.memory)
        self.spare = self.events + capacity
        self.ends = <uint32_t*>(self.spare + capacity)
        self.homes = <uint16_t*>(self.ends + bins)

    cdef inline void sort(self, int64_t count) noexcept nogil:
        if count <= FEW_EVENTS:
            insertion_sort(self.events, self.events, count)
        else:
            self.events, self.spare = self.spare, self.events
            radix_sort(self.spare, self.events, count, self.homes, self.ends)
