# An event is one sample's drop in loss at one breakpoint. Scans make events, and the solver reads them.
#
# Events lie in NumPy arrays of shape (count, EVENT_WORDS), which a Tally or a Sorter owns. Whoever holds an
# Event* must hold a reference to that array. A tally never holds an event whose key is outside its window.

from libc.stdint cimport int64_t, uint64_t

from crcx_ext.exact.fixed cimport Fixed, fixed


cdef enum:
    EVENT_WORDS = 3
    DROP_BITS = 26  # of a drop's high word: a drop lies in [-1, 1]

cdef struct Event:
    uint64_t key  # of the breakpoint, along t
    uint64_t low  # the drop's low word
    uint64_t tagged  # the sample's row, above the drop's high bits

cdef struct KeyRange:  # both ends belong to it
    uint64_t least
    uint64_t most


cdef inline Event event(uint64_t key, Fixed drop, uint64_t row) noexcept nogil:
    cdef Event made
    made.key, made.low = key, drop.low
    made.tagged = row << DROP_BITS | drop.high & ((<uint64_t>1 << DROP_BITS) - 1)
    return made


cdef inline Fixed drop_of(const Event* e) noexcept nogil:
    cdef int64_t at_the_top = e.tagged << (64 - DROP_BITS)  # so that shifting back repeats the sign
    return fixed(e.low, <uint64_t>(at_the_top >> (64 - DROP_BITS)))


cdef inline uint64_t row_of(const Event* e) noexcept nogil:
    return e.tagged >> DROP_BITS
