# The share of a row's kept items that are false. Outside a window, its envelope needs only the greatest share on each
# side. So items are first counted in ranges of t, and only the ranges that may hold one of those two are sorted.

cdef enum:
    RANGE_ITEMS = 4  # at least, on average
    MOST_RANGES = 4096


cdef struct Ruler:  # even in the logarithm of the distance from the least score, where probabilities of about 0 crowd
    double least
    float nearest, furthest
    int shift, ranges


cdef struct Range:
    int64_t counts[2]  # of its false and true items; and then of those in earlier ranges that are not sorted


cdef inline uint32_t float_bits(float x) noexcept nogil:
    cdef uint32_t bits = 0
    memcpy(&bits, &x, 4)
    return bits


cdef inline uint32_t range_of(Ruler ruler, cython.floating score) noexcept nogil:
    """It never rises with the score. Items that are never kept have a range of their own, after the others."""
    cdef float distance = <float>(score - <cython.floating>ruler.least)
    distance = distance if distance > ruler.nearest else ruler.nearest
    distance = distance if distance < ruler.furthest else ruler.furthest
    return ((float_bits(ruler.furthest) - float_bits(distance)) >> ruler.shift) + (score == <cython.floating>-INFINITY)


cdef inline bint find_ranges(Ruler ruler, const cython.floating* scores, const uint8_t* truth, int64_t size,
                             uint32_t* homes) noexcept nogil:
    """Twice each item's range, plus 1 if it is true. Returns whether a score is NaN or as great as can be."""
    cdef cython.floating most = <cython.floating>(INFINITY if sizeof(scores[0]) == 4 else DBL_MAX)
    cdef uint32_t usual = 1
    cdef int64_t i
    for i in range(size):  # compilers vectorise these two
        homes[i] = range_of(ruler, scores[i])
        usual &= scores[i] < most
    for i in range(size):
        homes[i] = 2 * homes[i] + (truth[i] != 0)
    return not usual


cdef Ruler ruler_for(Scores scores, int64_t first, int64_t stop, int64_t most_ranges) noexcept nogil:
    """From a sample, since the outer ranges take all that lies beyond."""
    cdef double least = FLT_MAX, greatest = -FLT_MAX, score
    cdef int64_t stride = 1 + (stop - first) // (most_ranges + 8), i
    cdef Ruler ruler
    for i in range((stop - first) // stride):
        score = score_at(scores, first + i * stride)
        least, greatest = min(least, choose(score >= -FLT_MAX, score, FLT_MAX)), max(greatest, score)
    ruler.least, ruler.furthest = least, <float>min(max(2 * (greatest - least), 1e-30), 1e30)
    ruler.nearest = ruler.furthest / (4 + most_ranges * most_ranges // 16)
    cdef uint32_t span = float_bits(ruler.furthest) - float_bits(ruler.nearest)
    ruler.shift = bit_length(span // most_ranges)
    ruler.ranges = (span >> ruler.shift) + 1
    return ruler


cdef void count_items(const uint32_t* homes, int64_t size, int64_t* counts) noexcept nogil:
    cdef uint64_t[BATCH] places
    cdef int64_t i, j
    for i in range(0, size - size % BATCH, 8):  # loads before stores, as in `deal`
        for j in range(BATCH):
            places[j] = homes[i + j]
        for j in range(BATCH):
            counts[places[j]] += 1
    for i in range(size - size % BATCH, size):
        counts[homes[i]] += 1


cdef inline double false_share(int64_t wrong, int64_t right) noexcept nogil:
    return <double>wrong / max(wrong + right, 1)


cdef void choose_ranges(Range* ranges, Ruler ruler, double low, double high, uint8_t* chosen,
                        double* greatest) noexcept nogil:
    """Also gives the greatest share at a range's end: before the window, and anywhere."""
    cdef int64_t first = range_of(ruler, -low), last = range_of(ruler, -high), wrong = 0, right = 0, i
    cdef double[MOST_RANGES] bounds  # on the share inside each range
    cdef double most = 0
    cdef Range own
    for i in range(ruler.ranges):
        if i == first:
            greatest[0] = most
        wrong += ranges[i].counts[0]
        bounds[i] = false_share(wrong, right)
        right += ranges[i].counts[1]
        most = max(most, false_share(wrong, right))
    greatest[1], wrong, right = most, 0, 0
    for i in range(ruler.ranges):
        chosen[i] = ((first <= i) & (i <= last)) | (bounds[i] > greatest[i > last])
        own = ranges[i]
        ranges[i].counts[0], ranges[i].counts[1] = wrong, right
        wrong += own.counts[0] & (<int64_t>chosen[i] - 1)
        right += own.counts[1] & (<int64_t>chosen[i] - 1)
    chosen[ruler.ranges] = False


cdef void write_shares(Writer* out, const Event* items, int64_t count, const Range* ranges, double low, double high,
                       double* greatest) noexcept nogil:
    """From the sorted items, each with twice its range, plus 1 if it is true."""
    cdef int64_t right = 0, i
    cdef const Range* own
    cdef double t, share
    cdef bint entered = False
    begin_row(out, 0)
    for i in range(count):
        right += items[i].low & 1
        if i + 1 < count and items[i + 1].key == items[i].key:
            continue
        t, own = from_key(items[i].key), ranges + (items[i].low >> 1)
        share = false_share(own.counts[0] + i + 1 - right, own.counts[1] + right)
        if low <= t <= high:
            if not entered:
                add_step(out, -next_up(-low), greatest[0])
            entered = True
            add_step(out, t, share)
        else:
            greatest[t > high] = max(greatest[t > high], share)
    if not entered:
        add_step(out, -next_up(-low), greatest[0])
    add_step(out, next_up(high), greatest[1])
    end_row(out)


def discovery_steps(flat_scores, flat_truth, offsets, double low=-DBL_MAX, double high=DBL_MAX):
    """With a window, only their envelope is exact: from t = low to high, and at both ends."""
    cdef Scores scores = read_scores(flat_scores)
    cdef Ragged shape = read_offsets(offsets, scores.size)
    cdef const uint8_t* truth = <const uint8_t*>checked(flat_truth, BOOL, scores.size)
    require(-DBL_MAX <= low <= high <= DBL_MAX, "a finite window")
    cdef bint is_widest = low == -DBL_MAX and high == DBL_MAX, unusual
    cdef int64_t most = 1 if is_widest else min(1 + shape.longest // RANGE_ITEMS, <int64_t>MOST_RANGES)
    cdef int64_t row, first, size, count, word, i
    cdef Sorter sorter = Sorter(shape.longest)
    memory = empty((most + 1) * sizeof(Range) // 8, UINT64), empty(most + 1, BOOL), empty(shape.longest, UINT32)
    cdef Range* ranges = <Range*>address(memory[0])
    cdef uint8_t* chosen = <uint8_t*>address(memory[1])
    cdef uint32_t* homes = <uint32_t*>address(memory[2])
    cdef uint64_t bits
    cdef double[2] greatest
    cdef Ruler ruler
    cdef Writer out
    steps = allocate_steps(&out, shape.rows, scores.size + 2 * shape.rows, -INFINITY, INFINITY)
    with nogil:
        for row in range(shape.rows):
            first, size = shape.offsets[row], shape.offsets[row + 1] - shape.offsets[row]
            ruler = ruler_for(scores, first, first + size, min(1 + size // RANGE_ITEMS, most))
            if scores.single:
                unusual = find_ranges(ruler, <const float*>scores.data + first, truth + first, size, homes)
            else:
                unusual = find_ranges(ruler, <const double*>scores.data + first, truth + first, size, homes)
            for i in range(first, first + size if unusual else 0):
                if score_at(scores, i) != score_at(scores, i):
                    refuse_nan(row)
            memset(ranges, 0, (ruler.ranges + 1) * sizeof(Range))
            count_items(homes, size, <int64_t*>ranges)
            # An item that is always kept belongs to the envelope's end, so all before the window must then be exact.
            choose_ranges(ranges, ruler, -DBL_MAX if unusual else low, high, chosen, greatest)
            count = 0
            for word in range(0, size, 64):
                bits = 0
                for i in range(min(word + 64, size) - 1, word - 1, -1):
                    bits = 2 * bits + chosen[homes[i] >> 1]
                while bits:
                    i = word + lowest_bit(bits)
                    bits &= bits - 1
                    sorter.events[count] = ranked(score_at(scores, first + i), homes[i])
                    count += 1
            sorter.sort(count)
            write_shares(&out, sorter.events, count, ranges, -DBL_MAX if unusual else low, high, greatest)
    return steps
