# An event is one sample's drop in loss at one breakpoint. Here they are put in order, in cache.

cdef struct Event:
    uint64_t key
    uint64_t low
    uint64_t tagged  # the sample's row number above the drop's 26 high bits

cdef enum:
    EVENT_WORDS = 3
    SORT_BITS = 14
    FEW_EVENTS = 24

EVENT_BYTES = sizeof(Event)


cdef inline Event event(uint64_t key, Fixed drop, uint64_t row) noexcept nogil:
    cdef Event made
    made.key, made.low, made.tagged = key, drop.low, row << 26 | drop.high & 0x3ffffff
    return made


cdef inline Fixed drop_of(const Event* e) noexcept nogil:
    return fixed(e.low, <uint64_t>(<int64_t>(e.tagged << 38) >> 38))


cdef inline uint64_t row_of(const Event* e) noexcept nogil:
    return e.tagged >> 26


cdef object new_events(int64_t count):
    return empty((count, EVENT_WORDS), UINT64)


cdef struct KeyRange:
    uint64_t least
    uint64_t most


cdef inline KeyRange key_range(const Event* events, int64_t count) noexcept nogil:
    cdef KeyRange keys
    cdef int64_t i
    keys.least = keys.most = events[0].key
    for i in range(count):
        keys.least, keys.most = min(keys.least, events[i].key), max(keys.most, events[i].key)
    return keys


cdef inline void insertion_sort(const Event* source, Event* target, int64_t count) noexcept nogil:
    """Source and target may be the same."""
    cdef int64_t i, j
    cdef Event moving
    for i in range(count):
        moving, j = source[i], i
        while j and target[j - 1].key > moving.key:
            target[j] = target[j - 1]
            j -= 1
        target[j] = moving


cdef void radix_sort(Event* events, Event* spare, int64_t count, int64_t* places) noexcept nogil:
    """Stable. Deals the keys' own range into about one bin an event, so skew costs only depth."""
    cdef KeyRange keys = key_range(events, count)
    cdef int shift = max(0, bit_length(keys.most - keys.least) - min(bit_length(count) + 1, <int>SORT_BITS))
    cdef int64_t bins = ((keys.most - keys.least) >> shift) + 1, at = 0, fullest = 0, i, size
    if bins == 1:
        return
    memset(places, 0, bins * 8)
    for i in range(count):
        places[(events[i].key - keys.least) >> shift] += 1
    for i in range(bins):
        size = places[i]
        places[i], at, fullest = at, at + size, max(fullest, size)
    for i in range(count):
        at = (events[i].key - keys.least) >> shift
        spare[places[at]] = events[i]
        places[at] += 1
    at = 0
    while fullest > FEW_EVENTS and at + FEW_EVENTS < count:
        size = FEW_EVENTS
        while at + size < count and (
            (spare[at + size].key - keys.least) >> shift == (spare[at].key - keys.least) >> shift
        ):
            size += 1
        if size > FEW_EVENTS:
            radix_sort(spare + at, events + at, size, places)
            at += size
        else:
            at += 1
    insertion_sort(spare, events, count)


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Sorter:
    """Room to sort up to `capacity` events, and as many more in `events` for callers to fill."""

    cdef object memory
    cdef Event* events
    cdef Event* spare
    cdef int64_t* places

    def __cinit__(self, int64_t capacity, bint with_events=True):
        cdef int64_t held = capacity * (2 if with_events else 1)
        self.memory = empty(held * EVENT_WORDS + min(4 * capacity, <int64_t>1 << SORT_BITS), UINT64)
        self.spare = <Event*>address(self.memory)
        self.events = self.spare + capacity
        self.places = <int64_t*>(self.spare + held)

    cdef inline void sort(self, Event* events, int64_t count) noexcept nogil:
        if count <= FEW_EVENTS:
            insertion_sort(events, events, count)
        else:
            radix_sort(events, self.spare, count, self.places)
