# Splitters from a sample cut the range of keys into pieces of about one size.

cdef enum:
    SAMPLES_A_PIECE = 12
    CELL_BITS = 15


cdef struct Splitters:
    const uint64_t* keys  # ascending, then padded with the greatest key
    const uint16_t* cells  # for each even cell of the keys' range, how many lie below it
    KeyRange range
    int shift, depth  # `depth` halvings find a key's place within any cell


cdef void find_pieces(const Item* items, int64_t count, Splitters splitters, uint16_t* homes) noexcept nogil:
    cdef uint64_t[BATCH] keys, pieces
    cdef uint64_t inner, step
    cdef int64_t i, j
    for i in range(0, count, 8):  # side by side, as each search waits on its own loads
        for j in range(BATCH):
            keys[j] = key_of(items + min(i + j, count - 1))
            inner = min(max(keys[j], splitters.range.least), splitters.range.most)
            pieces[j] = splitters.cells[(inner - splitters.range.least) >> splitters.shift]
        step = <uint64_t>1 << splitters.depth >> 1
        while step:
            for j in range(BATCH):
                pieces[j] += step & -<uint64_t>(splitters.keys[pieces[j] + step - 1] <= keys[j])
            step >>= 1
        for j in range(min(<int64_t>BATCH, count - i)):
            homes[i + j] = <uint16_t>pieces[j]


cdef object sample_keys(list spans, int64_t count, int64_t pieces, bint packed):
    cdef int64_t stride = max(1, count // (pieces * SAMPLES_A_PIECE)), taken = 0, at = 0, size, place
    cdef const void* items
    sample = empty(count // stride + 1, UINT64)
    cdef uint64_t* sampled = <uint64_t*>address(sample)
    for span in spans:
        items = address(span)
        size = len(span)
        while at < size:
            # A scrambled offset, so that the stride does not fall into step with rows of one length.
            place = min(at + <int64_t>((taken * 0x9e3779b1ULL >> 16) % stride), size - 1)
            sampled[taken] = key_of(<const Word*>items + place) if packed else key_of(<const Event*>items + place)
            taken += 1
            at += stride
        at -= size
    return np.sort(sample[:taken])


cdef tuple choose_splitters(Splitters* splitters, sample, int64_t pieces):
    """Returns the arrays behind them. A heavily tied key gets a piece to itself, which needs no sorting."""
    keys = sample[np.arange(1, pieces) * len(sample) // pieces]
    keys[1:][keys[1:] == keys[:pieces - 2]] += 1
    keys.sort()
    splitters.range.least, splitters.range.most = keys[0], keys[pieces - 2]
    splitters.shift = bin_shift(splitters.range, min(bit_length(pieces) + 4, <int>CELL_BITS))
    crowds = np.bincount(((keys - keys[0]) >> splitters.shift).astype(INT64))
    splitters.depth = bit_length(crowds.max())
    keys = np.append(keys, ~zeros(2 * pieces, UINT64))
    cells = (crowds.cumsum() - crowds).astype(np.uint16)
    splitters.keys, splitters.cells = <const uint64_t*>address(keys), <const uint16_t*>address(cells)
    return keys, cells
