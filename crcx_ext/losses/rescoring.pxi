# Scores that depend on the other items of a row. Each kernel gives those of the marked items, and their offsets.

cdef enum:
    COUNTED_RANKS = 24  # marked items in a row: with more, sorting it is faster than counting for each


cdef double adaptive_divisor(Scores scores, int64_t first, int64_t stop, int64_t row) except -1 nogil:
    """1 + T. The units of T are 2^-24."""
    cdef int64_t total = crcx_rounded_total(scores_from(scores, first), scores.single, stop - first), i
    cdef double p
    if total < 0:
        total = 0
        for i in range(first, stop):
            p = score_at(scores, i)
            if not (0 <= p <= 1 or p == -INFINITY):
                refuse("scores", row, "{!r} is not a probability, which the rule 'adaptive' needs. For logits, pass "
                       "their sigmoid, 1 / (1 + np.exp(-scores)); for bytes, scores / 255.", p)
            total += <int64_t>rint(ldexp(max(p, 0.0), 24))
    return 1 + ldexp(<double>total, -24)


def adaptive_scores(flat_scores, flat_truth, offsets):
    """p / (1 + T)."""
    cdef Stretches rows = Stretches(flat_scores, flat_truth, offsets, 0, 0)
    cdef int64_t capacity = np.count_nonzero(flat_truth), count = 0, stop = 0, row, first, last, word, i
    cdef uint64_t bits
    cdef double divisor
    values = empty(capacity)
    starts = zeros(rows.shape.rows + 1, INT64)
    cdef double* out = <double*>address(values)
    cdef int64_t* ends = <int64_t*>address(starts) + 1
    with nogil:
        for row in range(rows.shape.rows):
            if row == stop:
                stop = rows.load(stop)
            first = rows.shape.offsets[row] - rows.base
            last = rows.shape.offsets[row + 1] - rows.base
            divisor = adaptive_divisor(rows.current, first, last, row)
            for word in range(first >> 6, (last + 63) >> 6 if last > first else 0):
                bits = bits_between(rows.words, word, first, last)
                while bits and count < capacity:  # another thread may have added positives
                    out[count] = score_at(rows.current, 64 * word + lowest_bit(bits))
                    count += 1
                    bits &= bits - 1
            ends[row] = count
            for i in range(ends[row - 1], count):
                out[i] /= divisor
    return values[:count], starts


def scan_adaptive(flat_scores, flat_truth, offsets, bint skip_empty, Tally tally not None, int64_t cap):
    """`scan_misses` on the adaptive scores. The window is multiplied for each row, so that few scores are divided."""
    cdef Stretches rows = Stretches(flat_scores, flat_truth, offsets, 0, 0)
    cdef const int64_t* starts = rows.shape.offsets
    # One step wider on each side than rounding could need.
    cdef double low = nextafter(-tally.high, -INFINITY), past = nextafter(-tally.low, INFINITY), divisor
    cdef int64_t row
    require(0 <= cap < MOST_PACKED, "a cap below 2**31")
    tally.expect(rows.shape.rows, rows.scores.size // 16)
    with nogil:
        for row in range(rows.shape.rows):
            divisor = adaptive_divisor(rows.scores, starts[row], starts[row + 1], row)
            rows.low = round_up(low * divisor, rows.scores.single)
            rows.past = round_up(nextafter(past * divisor, INFINITY), rows.scores.single)
            rows.classify(row, row + 1)
            scan_misses_row(rows.current, rows.words, 0, starts[row + 1] - starts[row], rows.infinities, skip_empty,
                            cap, row, tally, NULL, divisor)


cdef inline int64_t sort_falling(Scores scores, int64_t first, int64_t stop, Sorter sorter) noexcept nogil:
    """Leaves the items in the events' low words, ties by position. Returns how many."""
    cdef int64_t i
    for i in range(first, stop):
        sorter.events[i - first] = ranked(score_at(scores, i), i)
    sorter.sort(stop - first)
    return stop - first


def falling_order(flat_scores, offsets):
    """The items of each row by falling score, ties by position."""
    cdef Scores scores = read_scores(flat_scores)
    cdef Ragged shape = read_offsets(offsets, scores.size)
    cdef Sorter sorter = Sorter(shape.longest)
    cdef int64_t row, i
    result = empty(scores.size, INT64)
    cdef int64_t* order = <int64_t*>address(result)
    with nogil:
        for row in range(shape.rows):
            for i in range(sort_falling(scores, shape.offsets[row], shape.offsets[row + 1], sorter)):
                order[shape.offsets[row] + i] = sorter.events[i].low
    return result


cdef inline int64_t count_ahead(const cython.floating* row, int64_t size, int64_t item) noexcept nogil:
    cdef cython.floating own = row[item]
    cdef uint32_t ahead = 0
    cdef int64_t i
    for i in range(item):
        ahead += row[i] >= own
    for i in range(item, size):
        ahead += row[i] > own
    return ahead


def negated_ranks(flat_scores, flat_truth, offsets):
    """Minus the rank in the row, from 1 for the highest score, ties by position; -inf for a score of -inf."""
    cdef Stretches rows = Stretches(flat_scores, flat_truth, offsets, 0, 0)
    cdef Sorter sorter = Sorter(rows.shape.longest)
    cdef int64_t capacity = np.count_nonzero(flat_truth), count = 0, stop = 0, row, first, last, marked, word, item, i
    cdef int64_t ahead
    cdef uint64_t bits
    values = empty(capacity)
    starts = zeros(rows.shape.rows + 1, INT64)
    place_memory = empty(rows.shape.longest, INT64)
    cdef double* out = <double*>address(values)
    cdef int64_t* ends = <int64_t*>address(starts) + 1
    cdef int64_t* places = <int64_t*>address(place_memory)
    with nogil:
        for row in range(rows.shape.rows):
            if row == stop:
                stop = rows.load(stop)
            first = rows.shape.offsets[row] - rows.base
            last = rows.shape.offsets[row + 1] - rows.base
            marked = 0
            for word in range(first >> 6, (last + 63) >> 6 if last > first else 0):
                marked += popcount(bits_between(rows.words, word, first, last))
            if marked > COUNTED_RANKS:
                for i in range(sort_falling(rows.current, first, last, sorter)):
                    places[sorter.events[i].low - first] = i
            for word in range(first >> 6, (last + 63) >> 6 if marked else 0):
                bits = bits_between(rows.words, word, first, last)
                while bits and count < capacity:
                    item = 64 * word + lowest_bit(bits)
                    bits &= bits - 1
                    if marked > COUNTED_RANKS:
                        ahead = places[item - first]
                    elif rows.scores.single:
                        ahead = count_ahead(<const float*>rows.current.data + first, last - first, item - first)
                    else:
                        ahead = count_ahead(<const double*>rows.current.data + first, last - first, item - first)
                    out[count] = -INFINITY if score_at(rows.current, item) == -INFINITY else -1.0 - ahead
                    count += 1
            ends[row] = count
    return values[:count], starts


cdef inline double highest(const cython.floating* values, int64_t count, int64_t rank, Sorter sorter) noexcept nogil:
    """That of this rank, from 1."""
    cdef cython.floating found = INFINITY
    cdef uint32_t ahead
    cdef int64_t i, j
    if count > 2 * COUNTED_RANKS:
        for i in range(count):
            sorter.events[i] = ranked(values[i], 0)
        sorter.sort(count)
        return -from_key(sorter.events[rank - 1].key)
    for i in range(count):
        ahead = 0
        for j in range(count):
            ahead += values[j] > values[i]
        found = min(found, <cython.floating>choose(ahead < rank, values[i], INFINITY))
    return found


cdef inline bint keep_highest(const cython.floating* row, int64_t size, int64_t k, cython.floating* values,
                              int64_t* places, uint8_t* kept, Sorter sorter) noexcept nogil:
    """Returns whether a score is NaN. The k-th highest of some groups' maxima leaves few more than k to choose from."""
    cdef int64_t groups = (3 * k // 2 + 15) // 16 * 16, count = 0, i, j
    cdef double least = -DBL_MAX if k else INFINITY
    cdef uint64_t bits
    if 0 < 2 * groups <= size:
        memcpy(values, row, groups * sizeof(row[0]))
        for i in range(1, size // groups):
            for j in range(groups):
                values[j] = max(values[j], row[i * groups + j])
        least = max(highest(values, groups, k, sorter), -DBL_MAX)
    if keep_run(Scores(row, sizeof(row[0]) == 4, size), 0, size, least, kept):
        return True
    for i in range(0, size, 64):
        bits = crcx_pack_bits(kept + i, min(size - i, 64))
        while bits:
            j = i + lowest_bit(bits)
            places[count], values[count] = j, row[j]
            count += 1
            bits &= bits - 1
    if count <= k:
        return False
    least = highest(values, count, k, sorter) if k else INFINITY
    for i in range(count):
        k -= values[i] > least
    for i in range(count):  # k is now the room for ties
        kept[places[i]] = (values[i] > least) | ((values[i] == least) & (k > 0))
        k -= values[i] == least
    return False


def keep_top(flat_scores, offsets, thresholds, out):
    """Mark the scores whose rank in their row is at most its threshold, as `negated_ranks` has them."""
    cdef Scores scores = read_scores(flat_scores)
    cdef Ragged shape = read_offsets(offsets, scores.size)
    cdef Limits limits = read_limits(thresholds, shape.rows, 1)
    cdef Sorter sorter = Sorter(shape.longest)
    value_memory, place_memory = empty(shape.longest), empty(shape.longest, INT64)
    cdef uint8_t* kept = <uint8_t*>writable(out, BOOL, scores.size)
    cdef void* values = address(value_memory)
    cdef int64_t* places = <int64_t*>address(place_memory)
    cdef int64_t row, first, size, k
    cdef bint saw_nan
    with nogil:
        for row in range(shape.rows):
            first, size = shape.offsets[row], shape.offsets[row + 1] - shape.offsets[row]
            k = <int64_t>min(limit_at(limits, row, 0), <double>size) if limit_at(limits, row, 0) > 0 else 0
            if scores.single:
                saw_nan = keep_highest(<const float*>scores.data + first, size, k, <float*>values, places, kept + first,
                                       sorter)
            else:
                saw_nan = keep_highest(<const double*>scores.data + first, size, k, <double*>values, places,
                                       kept + first, sorter)
            if saw_nan:
                refuse_nan(row)


cdef inline uint64_t id_at(const void* ids, int width, int64_t item) noexcept nogil:
    if width == 1:
        return (<const uint8_t*>ids)[item]
    if width == 2:
        return (<const uint16_t*>ids)[item]
    return (<const uint32_t*>ids)[item] if width == 4 else (<const uint64_t*>ids)[item]


def find_instances(flat_scores, flat_truth, flat_ids, offsets):
    """A region is the true items of a row that share an id, which is compared by its bits.

    Returns each true item's region, counted through all rows; where the rows' regions start; and each region's first
    item and greatest score.
    """
    cdef Stretches rows = Stretches(flat_scores, flat_truth, offsets, 0, 0)
    cdef int64_t capacity = np.count_nonzero(flat_truth), stop = 0, count = 0, filled = 0, region = 0
    cdef int64_t row, first, last, word, item
    cdef int width = flat_ids.itemsize, table_bits = bit_length(min(rows.shape.longest, capacity)) + 1
    cdef uint64_t bits, own, previous = 0, at
    cdef double peak = 0
    require(flat_ids.dtype.kind in "fbiu" and width <= 8 and capacity >> 32 == 0, "fewer than 2**32 numeric ids")
    cdef const void* ids = checked(flat_ids, flat_ids.dtype, rows.scores.size)
    arrays = empty(capacity, INT64), zeros(rows.shape.rows + 1, INT64), empty(capacity, INT64), empty(capacity)
    table = zeros(1 << <object>table_bits, UINT32)
    cdef int64_t* regions = <int64_t*>address(arrays[0])
    cdef int64_t* starts = <int64_t*>address(arrays[1])
    cdef int64_t* firsts = <int64_t*>address(arrays[2])
    cdef double* peaks = <double*>address(arrays[3])
    cdef uint32_t* slots = <uint32_t*>address(table)  # regions from 1. Those of earlier rows count as free.
    with nogil:
        for row in range(rows.shape.rows):
            if row == stop:
                stop = rows.load(stop)
            first, last = rows.shape.offsets[row] - rows.base, rows.shape.offsets[row + 1] - rows.base
            for word in range(first >> 6, (last + 63) >> 6 if last > first else 0):
                bits = bits_between(rows.words, word, first, last)
                while bits and filled < capacity:  # another thread may have added true items
                    item = rows.base + 64 * word + lowest_bit(bits)
                    bits &= bits - 1
                    own = id_at(ids, width, item)
                    if own != previous or count == starts[row]:
                        previous, at = own, slot_of(own ^ own >> 32, table_bits)
                        while slots[at] > starts[row] and id_at(ids, width, firsts[slots[at] - 1]) != own:
                            at = (at + 1) & ((<uint64_t>1 << table_bits) - 1)
                        if slots[at] <= starts[row]:
                            firsts[count], peaks[count] = item, -INFINITY
                            count += 1
                            slots[at] = <uint32_t>count
                        region = slots[at] - 1
                        peak = peaks[region]
                    peak = max(peak, score_at(rows.scores, item))
                    peaks[region], regions[filled] = peak, region
                    filled += 1
            starts[row + 1] = count
    return arrays[0][:filled], arrays[1], arrays[2][:count], arrays[3][:count]
