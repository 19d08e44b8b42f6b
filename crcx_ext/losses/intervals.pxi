# Regression intervals [lower - lambda * scale, upper + lambda * scale].

cdef struct Band:
    double lower, upper, scale


cdef inline Band read_band(Scores scores, int64_t output, bint quantiles, bint has_scale) noexcept nogil:
    cdef int64_t at = output * (1 + quantiles + has_scale)
    cdef Band band
    band.lower = score_at(scores, at)
    band.upper = score_at(scores, at + quantiles)
    band.scale = score_at(scores, at + quantiles + 1) if has_scale else 1
    return band


cdef inline int check_band(Band band, int64_t row) except -1 nogil:
    if not (fabs(band.lower) <= DBL_MAX and fabs(band.upper) <= DBL_MAX):
        refuse("scores", row, "a prediction is NaN or infinite. Mend it or remove the row.", 0)
    if not 0 < band.scale <= DBL_MAX:
        refuse("scores", row, "a scale must be finite and positive, not {!r}.", band.scale)
    return 0


cdef inline Band opened(Band band, int side) noexcept nogil:
    """For the side 1 or -1, only the upper or the lower end is finite."""
    band.lower = -INFINITY if side > 0 else band.lower
    band.upper = INFINITY if side < 0 else band.upper
    return band


cdef inline bint covers(Band band, double y, uint64_t key) noexcept nogil:
    cdef double margin = from_key(key) * band.scale
    return (band.lower - margin <= y) & (y <= band.upper + margin)


cdef inline uint64_t least_covering_key(Band band, double y) noexcept nogil:
    """Gallop from an estimate, then halve: the bit patterns are finite, so the result is exact."""
    cdef uint64_t at = to_key(y), bottom = to_key(-INFINITY), top = to_key(INFINITY), low, high, step = 1
    # A sum rounds to y from half an ulp away, which may be very many ulps of lambda.
    cdef double guess = max(y - band.upper - 0.5 * (y - from_key(at - 1)),
                            band.lower - y - 0.5 * (from_key(at + 1) - y)) / band.scale
    at = min(max(to_key(guess), bottom + 2), top - 2)
    if not covers(band, y, at - 2) and covers(band, y, at + 2):
        return at + 2 - covers(band, y, at + 1) - covers(band, y, at) - covers(band, y, at - 1)
    low = high = at
    while covers(band, y, low):
        high = low
        low = low - min(step, low - bottom)
        step = 2 * step
    while not covers(band, y, high):
        low = high
        high = high + min(step, top - high)
        step = 2 * step
    while high - low > 1:
        at = low + (high - low) // 2
        if covers(band, y, at):
            high = at
        else:
            low = at
    return high


def interval_steps(flat_scores, flat_targets, offsets, bint quantiles, bint has_scale, int side=0):
    """The share of a row's outputs that lie outside. Offsets count outputs."""
    cdef Scores scores = read_scores(flat_scores), targets = read_scores(flat_targets)
    cdef Ragged shape = read_offsets(offsets, targets.size)
    cdef Sorter sorter = Sorter(shape.longest)
    cdef int64_t row, count, i
    cdef double y
    cdef Band band
    cdef Writer out
    require(scores.size == targets.size * (1 + quantiles + has_scale), "one band a target")
    steps = allocate_steps(&out, shape.rows, targets.size, -INFINITY, INFINITY)
    with nogil:
        for row in range(shape.rows):
            count = shape.offsets[row + 1] - shape.offsets[row]
            if count == 0:
                refuse("labels", row, "the sample has no outputs. Remove the row.", 0)
            for i in range(count):
                band = read_band(scores, shape.offsets[row] + i, quantiles, has_scale)
                y = score_at(targets, shape.offsets[row] + i)
                check_band(band, row)
                if not fabs(y) <= DBL_MAX:
                    refuse("labels", row, "a target is NaN or infinite. Mend it or remove the row.", y)
                sorter.events[i] = event(least_covering_key(opened(band, side), y), whole(0), 0)
            sorter.sort(count)
            begin_row(&out, 1)
            for i in range(count):
                add_step(&out, from_key(sorter.events[i].key), <double>(count - 1 - i) / count)
            end_row(&out)
    return steps


def widen_intervals(flat_scores, offsets, bint quantiles, bint has_scale, thresholds, out, int side=0):
    cdef Scores scores = read_scores(flat_scores)
    cdef int64_t outputs = scores.size // (1 + quantiles + has_scale), row, i
    cdef Ragged shape = read_offsets(offsets, outputs)
    cdef Limits limits = read_limits(thresholds, shape.rows, 1)
    cdef double lam
    cdef double* ends = <double*>writable(out, FLOAT64, 2 * outputs)
    cdef Band band
    with nogil:
        for row in range(shape.rows):
            lam = limit_at(limits, row, 0)
            for i in range(shape.offsets[row], shape.offsets[row + 1]):
                band = read_band(scores, i, quantiles, has_scale)
                check_band(band, row)
                band.lower = band.lower - lam * band.scale
                band.upper = band.upper + lam * band.scale
                band = opened(band, side)
                ends[2 * i], ends[2 * i + 1] = band.lower, band.upper
