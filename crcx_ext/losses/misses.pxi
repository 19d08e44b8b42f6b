# The fused scan of the false negative rate. One vector pass turns a stretch of rows into bits;
# counting bits gives the sums, and only the positives inside the window are touched again.

cdef enum:
    STRETCH = 8192  # items, unless one row is longer
    SMALL_SHARES = 256

cdef Fixed small_shares[SMALL_SHARES]


cdef void fill_small_shares() noexcept:
    cdef int k
    for k in range(1, SMALL_SHARES):
        small_shares[k] = reciprocal(k)


fill_small_shares()


cdef inline uint64_t bits_between(const uint64_t* words, int64_t word, int64_t first, int64_t stop) noexcept nogil:
    """One word of a bit set from crcx_classify, less the items outside [first, stop)."""
    cdef uint64_t bits = words[3 * word]
    bits &= ~<uint64_t>0 << max(first - 64 * word, 0)
    return bits & ~<uint64_t>0 >> max(64 * word + 64 - stop, 0)


cdef inline int scan_misses_row(Scores scores, const uint64_t* words, int64_t first, int64_t stop, bint infinities,
                                bint skip_empty, int64_t row, Tally tally) except -1 nogil:
    cdef int64_t positives = 0, missed = 0, never = 0, always = 0, word
    cdef int64_t last_word = (stop + 63) >> 6 if stop > first else 0
    cdef uint64_t bits, inside = 0
    cdef double score
    cdef Fixed share
    for word in range(first >> 6, last_word):
        bits = bits_between(words, word, first, stop)
        positives += popcount(bits)
        missed += popcount(bits & words[3 * word + 1])
        inside |= bits & words[3 * word + 2]
        while infinities and bits:
            score = score_at(scores, 64 * word + lowest_bit(bits))
            never, always, bits = never + (score == -INFINITY), always + (score == INFINITY), bits & (bits - 1)
    if positives == 0:
        if not skip_empty:
            add_sample(&tally.sums, whole(1), whole(0), whole(0))
        return 0
    share = small_shares[positives] if positives < SMALL_SHARES else reciprocal(positives)
    add_sample(&tally.sums, whole(1), times(share, positives - always), times(share, missed))
    if never:
        add_end(&tally.sums, times(share, never), <double>never / positives)
    for word in range(first >> 6, last_word if inside else 0):
        bits = bits_between(words + 2, word, first, stop)
        while bits:
            tally.push(event(to_key(-score_at(scores, 64 * word + lowest_bit(bits))), share, row))
            bits &= bits - 1
    return 0


def scan_misses(flat_scores, flat_truth, offsets, bint skip_empty, Tally tally not None):
    cdef Scores scores = read_scores(flat_scores), stretch = scores
    cdef Ragged shape = read_offsets(offsets, scores.size)
    cdef const uint8_t* truth = <const uint8_t*>checked(flat_truth, BOOL, scores.size)
    cdef double low = round_up(-tally.high, scores.single)
    cdef double past = round_up(nextafter(-tally.low, INFINITY), scores.single)
    cdef int64_t row = 0, stop, base
    cdef int saw
    memory = empty(3 * ((STRETCH + shape.longest) // 64 + 1), UINT64)
    cdef uint64_t* words = <uint64_t*>address(memory)
    tally.expect(scores.size // 16)
    with nogil:
        while row < shape.rows:
            base, stop = shape.offsets[row], row + 1
            while stop < shape.rows and shape.offsets[stop] - base < STRETCH:
                stop += 1
            stretch.data = scores_from(scores, base)
            saw = crcx_classify(stretch.data, scores.single, truth + base, shape.offsets[stop] - base, low, past, words)
            if saw & SAW_NAN:
                find_nan(scores, shape, row)
            while row < stop:
                scan_misses_row(stretch, words, shape.offsets[row] - base, shape.offsets[row + 1] - base,
                                saw & SAW_INFINITY, skip_empty, tally.next_row + row, tally)
                row += 1
