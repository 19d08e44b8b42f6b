# The scan that serves every loss: from steps to a tally.

cdef struct Scale:
    double lower
    double span


cdef Scale read_bounds(object bounds) except *:
    cdef Scale scale
    scale.lower = bounds[0]
    scale.span = bounds[1] - bounds[0]
    return scale


cdef inline double scaled(double loss, Scale scale) noexcept nogil:
    return loss - scale.lower if scale.span == 1 else (loss - scale.lower) / scale.span


cdef inline Fixed weighted(double loss, double weight, Scale scale) noexcept nogil:
    return to_fixed(weight * scaled(loss, scale))


cdef int check_binary(Steps steps, int64_t row, Scale scale) except -1 nogil:
    cdef int64_t j
    cdef double loss
    for j in range(steps.offsets[row] - 1, steps.offsets[row + 1]):
        loss = steps.values[j] if j >= steps.offsets[row] else steps.firsts[row]
        if scaled(loss, scale) != 0 and scaled(loss, scale) != 1:
            refuse("losses", row, "the inequality 'binomial' needs losses of 0 or 1, and this one takes the "
                   "value {!r}. Use {inequality='hoeffding_bentkus'}.", loss)
    return 0


cdef int refuse_rise(int64_t row) except -1 nogil:
    return refuse("losses", row, "the loss rises as the sets grow, so this guarantee does not hold. Calibrate "
                  "steps.envelope(), or use learn_then_test. If larger values of lambda mean smaller sets, "
                  "pass cutoff=True to StepLosses.", 0)


def refuse_rises(Steps steps not None):
    cdef int64_t row, j
    cdef double loss
    with nogil:
        for row in range(steps.rows):
            loss = steps.firsts[row]
            for j in range(steps.offsets[row], steps.offsets[row + 1]):
                if steps.values[j] > loss:
                    refuse_rise(row)
                loss = steps.values[j]


cdef int64_t scan_ones(Steps steps, Tally tally) except -1 nogil:
    """Add the first rows, for as long as each is constant at 0 or 1, falls once from 1 to 0, or is skipped.
    Returns how many. No branch asks which of those a row is."""
    cdef int64_t last = steps.offsets[steps.rows] - 1, row, size, j
    cdef bint is_one, is_zero, falls
    cdef uint64_t key
    cdef double first
    cdef Sums* sums
    for row in range(steps.rows):
        first, size, j = steps.firsts[row], steps.offsets[row + 1] - steps.offsets[row], min(steps.offsets[row], last)
        is_one, is_zero, key, sums = first == 1, first == 0, to_key(steps.points[j]), tally.sums_of(row)
        falls = is_one & (size == 1) & (steps.values[j] == 0)
        if (size != falls) | (is_one + is_zero != (first == first)):
            return row
        add_alike(sums, is_one, whole(1), False)
        add_alike(sums, is_zero, whole(0), True)
        sums.above = plus(sums.above, whole(is_one - (falls & (key <= tally.keys.most))))
        if is_one != falls:
            add_ends(sums, 1, whole(1), 1)
        if tally.holds(key):
            tally.push_if(falls, event(key, whole(1), tally.first_row + row))
    return steps.rows


def scan_steps(Steps steps not None, bounds, row_weights, bint keeps_flat, Tally tally not None, bint pooled=False):
    """Add the rows to the tally. Weights lie in [0, 1]. With `keeps_flat`, a drop of zero is an event too.

    With `pooled`, a row's values hold a weight of its own already, which is the first of them.
    """
    cdef Scale scale = read_bounds(bounds)
    cdef const double* weights = <const double*>optional(row_weights, FLOAT64, steps.rows)
    cdef const double* firsts = steps.firsts
    cdef const double* points = steps.points
    cdef const double* values = steps.values
    cdef const int64_t* offsets = steps.offsets
    cdef KeyRange keys = tally.keys
    cdef double loss, at_high, weight = 1
    cdef int64_t row, j
    cdef uint64_t key, tag
    cdef bint rises
    cdef bint may_be_ones = weights == NULL and not pooled and scale.lower == 0 and scale.span == 1 and steps.size() > 0
    cdef Fixed drop, mass = whole(1)
    cdef Sums* sums
    tally.expect(steps.rows, steps.size())
    with nogil:
        for row in range(scan_ones(steps, tally) if may_be_ones else 0, steps.rows):
            loss = at_high = firsts[row]
            if loss != loss:
                continue
            tag = tally.first_row + row
            sums = tally.sums_of(row)
            rises = False
            if weights != NULL:
                weight = weights[row]
                mass = to_fixed(weights[row])
            if pooled:
                mass = weighted(firsts[row], weight, scale)
            for j in range(offsets[row], offsets[row + 1]):
                key = to_key(points[j])
                if key - keys.least <= keys.most - keys.least:
                    drop = minus(weighted(loss, weight, scale), weighted(values[j], weight, scale))
                    if drop.low | drop.high | keeps_flat:
                        tally.push(event(key, drop, tag))
                rises = rises | (values[j] > loss)
                loss = values[j]
                at_high = choose(key <= keys.most, loss, at_high)
            if rises and tally.monotone:
                refuse_rise(row)
            if tally.binary:
                check_binary(steps, row, scale)
            add_sample(sums, mass, weighted(firsts[row], weight, scale), weighted(at_high, weight, scale))
            sums.lossless += firsts[row] == scale.lower
            if loss != scale.lower:
                add_ends(sums, 1, weighted(loss, weight, scale), loss / firsts[row] if pooled else scaled(loss, scale))
