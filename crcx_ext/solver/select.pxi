# Weighted selection by radix: add drops into bins of keys, find the bin where the sum
# first fits the budget, and look again inside that bin alone.

cdef struct Bin:
    Fixed drops
    uint64_t least_inverted  # so that a bin of zero bytes is empty
    uint64_t most

cdef enum:
    BIN_WORDS = 4
    SELECT_BITS = 7


cdef inline int bin_shift(KeyRange keys, int bits) noexcept nogil:
    return max(0, bit_length(keys.most - keys.least) - bits)


cdef inline void add_to_bin(Bin* target, Fixed drops, uint64_t least_inverted, uint64_t most) noexcept nogil:
    target.drops = plus(target.drops, drops)
    target.least_inverted = max(target.least_inverted, least_inverted)
    target.most = max(target.most, most)


cdef void fill_bins(Bin* bins, int bits, KeyRange keys, const Event* events, int64_t count) noexcept nogil:
    cdef int shift = bin_shift(keys, bits)
    cdef int64_t i = 0
    cdef uint64_t home, least, most
    cdef Fixed drops
    while i < count:  # a run in one bin, as sorted or tied scores give, is added up in registers
        least = most = events[i].key
        home = (least - keys.least) >> shift
        drops = drop_of(events + i)
        i += 1
        while i < count and (events[i].key - keys.least) >> shift == home:
            least = min(least, events[i].key)
            most = max(most, events[i].key)
            drops = plus(drops, drop_of(events + i))
            i += 1
        add_to_bin(bins + home, drops, ~least, most)


cdef bint find_bin(const Bin* bins, int bits, double budget, Fixed* above, KeyRange* keys) noexcept nogil:
    """Walk down from the top, adding to `above`, until a bin would break the budget. False if none does."""
    cdef int64_t i
    for i in range((<int64_t>1 << bits) - 1, -1, -1):
        if bins[i].most:
            if to_double(plus(above[0], bins[i].drops)) > budget:
                keys.least = ~bins[i].least_inverted
                keys.most = bins[i].most
                return True
            above[0] = plus(above[0], bins[i].drops)
    return False


cdef bint select(Event* events, int64_t count, double budget, Fixed* above, KeyRange* keys) noexcept nogil:
    """Narrow `keys` to the one key whose drops break the budget. Overwrites the events."""
    cdef Bin bins[1 << SELECT_BITS]
    cdef int64_t i, kept
    cdef uint64_t key
    if count == 0:
        return False
    keys[0] = key_range(events, count)
    while True:
        memset(bins, 0, sizeof(bins))
        fill_bins(bins, SELECT_BITS, keys[0], events, count)
        if not find_bin(bins, SELECT_BITS, budget, above, keys):
            return False
        if keys.least == keys.most:
            return True
        kept = 0
        for i in range(count):
            key = events[i].key
            events[kept] = events[i]
            kept += key - keys.least <= keys.most - keys.least
        count = kept
