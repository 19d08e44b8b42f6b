# An event is one sample's drop in loss at one breakpoint. Scans make events, and the solver reads them.
#
# Events lie in NumPy arrays of shape (count, EVENT_WORDS), which a Tally or a Sorter owns. Whoever holds an
# Event* must hold a reference to that array. A tally never holds an event whose key is outside its window.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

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


# A word is an event in 8 bytes, for a sample whose drops are all alike and whose breakpoints are float32: the key of
# the breakpoint above the sample's number. The drop is looked up by that number.

ctypedef uint64_t Word

ctypedef fused Item:
    Event
    Word

cdef struct Shares:  # a Merger owns both arrays
    const uint32_t* of_sample  # indexes `drops`
    const Fixed* drops


cdef inline Word to_word(float t, uint32_t sample) noexcept nogil:
    cdef uint32_t bits = 0
    t += <float>0  # -0.0 and 0.0 are one point
    memcpy(&bits, &t, 4)
    return <uint64_t>(bits ^ (-(bits >> 31) | <uint32_t>1 << 31)) << 32 | sample  # as to_key does


cdef inline double word_point(uint64_t key) noexcept nogil:
    cdef uint32_t bits = <uint32_t>key ^ ((<uint32_t>(key >> 31) - 1) | <uint32_t>1 << 31)
    cdef float t = 0
    memcpy(&t, &bits, 4)
    return t


cdef inline uint64_t key_of(const Item* item) noexcept nogil:
    if Item is Event:
        return item.key
    else:
        return item[0] >> 32


cdef inline uint64_t sample_of(const Item* item) noexcept nogil:
    if Item is Event:
        return row_of(item)
    else:
        return <uint32_t>item[0]


cdef inline Fixed item_drop(const Item* item, Shares shares) noexcept nogil:
    if Item is Event:
        return drop_of(item)
    else:
        return shares.drops[shares.of_sample[<uint32_t>item[0]]]
