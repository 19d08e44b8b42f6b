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


cdef inline Band widened(Band band, double lam, int side) noexcept nogil:
    return opened(Band(band.lower - lam * band.scale, band.upper + lam * band.scale, 1), side)


cdef inline double width_of(Band band) noexcept nogil:
    cdef double width = band.upper - band.lower
    return width if width > 0 else 0.0


cdef inline bint covers_at(Band band, double y, double lam) noexcept nogil:
    cdef double margin = lam * band.scale
    return (band.lower - margin <= y) & (y <= band.upper + margin)


cdef inline bint covers(Band band, double y, uint64_t key) noexcept nogil:
    return covers_at(band, y, from_key(key))


cdef inline uint64_t least_covering_key(Band band, double y) noexcept nogil:
    """The search tells -0.0 from 0.0, which are one point to a tally."""
    return to_key(from_key(least_covering_bits(band, y)))


cdef inline uint64_t least_covering_bits(Band band, double y) noexcept nogil:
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


cdef struct Outputs:  # they point into a caller's arrays. The offsets count outputs.
    Scores scores, targets
    Ragged shape
    bint quantiles, has_scale
    int side


cdef Outputs read_outputs(flat_scores, flat_targets, offsets, bint quantiles, bint has_scale, int side) except *:
    cdef Scores scores = read_scores(flat_scores), targets = read_scores(flat_targets)
    require(scores.size == targets.size * (1 + quantiles + has_scale), "one band a target")
    return Outputs(scores, targets, read_offsets(offsets, targets.size), quantiles, has_scale, side)


cdef inline int64_t outputs_in(Outputs outputs, int64_t row) except -1 nogil:
    if outputs.shape.offsets[row + 1] == outputs.shape.offsets[row]:
        refuse("labels", row, "the sample has no outputs. Remove the row.", 0)
    return outputs.shape.offsets[row + 1] - outputs.shape.offsets[row]


cdef inline int read_output(Outputs outputs, int64_t row, int64_t output, Band* band, double* y) except -1 nogil:
    band[0] = read_band(outputs.scores, output, outputs.quantiles, outputs.has_scale)
    y[0] = score_at(outputs.targets, output)
    check_band(band[0], row)
    if not fabs(y[0]) <= DBL_MAX:
        refuse("labels", row, "a target is NaN or infinite. Mend it or remove the row.", y[0])
    band[0] = opened(band[0], outputs.side)
    return 0


def interval_steps(flat_scores, flat_targets, offsets, bint quantiles, bint has_scale, int side=0):
    """The share of a row's outputs that lie outside."""
    cdef Outputs outputs = read_outputs(flat_scores, flat_targets, offsets, quantiles, has_scale, side)
    cdef Sorter sorter = Sorter(outputs.shape.longest)
    cdef int64_t row, count, i
    cdef double y = 0
    cdef Band band
    cdef Writer out
    steps = allocate_steps(&out, outputs.shape.rows, outputs.targets.size, -INFINITY, INFINITY)
    with nogil:
        for row in range(outputs.shape.rows):
            count = outputs_in(outputs, row)
            for i in range(count):
                read_output(outputs, row, outputs.shape.offsets[row] + i, &band, &y)
                sorter.events[i] = event(least_covering_key(band, y), whole(0), 0)
            sorter.sort(count)
            begin_row(&out, 1)
            for i in range(count):
                add_step(&out, from_key(sorter.events[i].key), <double>(count - 1 - i) / count)
            end_row(&out)
    return steps


cdef int scan_interval_row(Outputs outputs, int64_t row, double before, Tally tally, Sorter sorter) except -1 nogil:
    """Only an output that is first covered inside the window needs the search for where."""
    cdef int64_t count = outputs_in(outputs, row), later = 0, never = 0, inside = 0, i
    cdef double y = 0
    cdef Band band
    cdef Fixed loss, less
    for i in range(count):
        read_output(outputs, row, outputs.shape.offsets[row] + i, &band, &y)
        later += not covers_at(band, y, tally.high)
        never += not covers_at(band, y, DBL_MAX)
        if covers_at(band, y, tally.high) > covers_at(band, y, before):
            sorter.events[inside] = event(least_covering_key(band, y), whole(0), 0)
            inside += 1
    sorter.sort(inside)
    loss = to_fixed(<double>(later + inside) / count)
    for i in range(inside):
        less = to_fixed(<double>(later + inside - 1 - i) / count)
        tally.push(event(sorter.events[i].key, minus(loss, less), tally.first_row + row))
        loss = less
    add_sample(tally.sums_of(row), whole(1), whole(1), loss)
    if never:
        add_ends(tally.sums_of(row), 1, to_fixed(<double>never / count), <double>never / count)
    return 0


cdef inline bint load_singles(Bands* bands, Outputs outputs, int64_t first) noexcept nogil:
    """Whether the next 64 rows are there, of one output each, and sound."""
    cdef int64_t width = 1 + outputs.quantiles + outputs.has_scale
    return outputs.shape.are_single and first + 64 <= outputs.shape.rows and crcx_load_outputs(
        bands, scores_from(outputs.scores, first * width), outputs.scores.single, scores_from(outputs.targets, first),
        outputs.targets.single, outputs.quantiles, outputs.has_scale)


def scan_intervals(flat_scores, flat_targets, offsets, bint quantiles, bint has_scale, int side, Tally tally not None):
    cdef Outputs outputs = read_outputs(flat_scores, flat_targets, offsets, quantiles, has_scale, side)
    cdef Sorter sorter = Sorter(outputs.shape.longest)
    cdef double before = nextafter(tally.low, -INFINITY)
    cdef int64_t plain = 0, later = 0, first, row
    cdef uint64_t inside, missed
    cdef double y = 0
    cdef Band band
    cdef Bands bands
    tally.expect(outputs.shape.rows, outputs.targets.size)
    with nogil:
        for first in range(0, outputs.shape.rows, 64):
            if tally.group_sums != NULL or not load_singles(&bands, outputs, first):
                for row in range(first, min(first + 64, outputs.shape.rows)):
                    scan_interval_row(outputs, row, before, tally, sorter)
                continue
            missed = crcx_uncovered(&bands, side, tally.high)
            inside = crcx_uncovered(&bands, side, before) & ~missed
            plain += 64
            later += popcount(missed)
            while inside:
                row = first + lowest_bit(inside)
                inside &= inside - 1
                read_output(outputs, row, row, &band, &y)
                if covers_at(band, y, tally.high) > covers_at(band, y, before):  # unless another thread has changed it
                    tally.push(event(least_covering_key(band, y), whole(1), tally.first_row + row))
    add_alike(&tally.sums, plain, whole(1), False)
    tally.sums.above = plus(tally.sums.above, whole(later))


def measure_intervals(flat_scores, flat_targets, offsets, bint quantiles, bint has_scale, int side, thresholds):
    """Each row's loss, and each output's width."""
    cdef Outputs outputs = read_outputs(flat_scores, flat_targets, offsets, quantiles, has_scale, side)
    cdef Limits limits = read_limits(thresholds, outputs.shape.rows, 1)
    found = empty(outputs.shape.rows), empty(outputs.targets.size)
    cdef double* losses = <double*>address(found[0])
    cdef double* widths = <double*>address(found[1])
    cdef int64_t row = 0, count, missed, i
    cdef double y = 0, lam
    cdef Band band
    cdef Bands bands
    with nogil:
        while row < outputs.shape.rows:
            lam = limit_at(limits, row, 0)
            if not limits.row_step and not side and load_singles(&bands, outputs, row):
                for i in range(64):  # which compilers vectorise
                    band = widened(Band(bands.lower[i], bands.upper[i], bands.scale[i]), lam, 0)
                    losses[row + i] = 1.0 if (bands.y[i] < band.lower) | (bands.y[i] > band.upper) else 0.0
                    widths[row + i] = width_of(band)
                row += 64
                continue
            count, missed = outputs_in(outputs, row), 0
            for i in range(outputs.shape.offsets[row], outputs.shape.offsets[row + 1]):
                read_output(outputs, row, i, &band, &y)
                band = widened(band, lam, side)
                missed += (y < band.lower) | (y > band.upper)
                widths[i] = width_of(band)
            losses[row] = <double>missed / count
            row += 1
    return found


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
                band = widened(band, lam, side)
                ends[2 * i], ends[2 * i + 1] = band.lower, band.upper
