# A sample whose k drops are alike loses the share 1/k at each.

# One scan's words, whose sample numbers index `counts`: each sample's k.
Packet = namedtuple("Packet", "words counts first_row")

cdef int64_t MOST_PACKED = <int64_t>1 << 31  # samples, and drops of one

cdef enum:
    SMALL_SHARES = 256

cdef Fixed small_shares[SMALL_SHARES]


cdef void fill_small_shares() noexcept:
    cdef int k
    for k in range(1, SMALL_SHARES):
        small_shares[k] = reciprocal(k)


fill_small_shares()


cdef inline Fixed share_of(int64_t count) noexcept nogil:
    return small_shares[count] if count < SMALL_SHARES else reciprocal(count)


cdef tuple look_up_shares(Shares* shares, list counts):
    """Returns the arrays behind them. Each sample with a large count has a drop of its own, after the small ones."""
    of_sample = np.concatenate(counts)
    large = np.flatnonzero(of_sample >= SMALL_SHARES)
    drops = empty((SMALL_SHARES + len(large), 2), UINT64)
    cdef uint32_t* index = <uint32_t*>address(of_sample)
    cdef Fixed* drop = <Fixed*>address(drops)
    cdef const Py_ssize_t* sample = <const Py_ssize_t*>address(large)
    cdef int64_t i
    memcpy(drop, small_shares, sizeof(small_shares))
    for i in range(len(large)):
        drop[SMALL_SHARES + i] = reciprocal(index[sample[i]])
        index[sample[i]] = SMALL_SHARES + i
    shares.of_sample, shares.drops = index, drop
    return of_sample, drops
