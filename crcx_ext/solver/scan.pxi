# The scan that serves every loss: from steps to a tally.

cdef struct Scale:
    double lower
    double span


cdef Scale read_bounds(object bounds) except *:
    cdef Scale scale
    scale.lower, scale.span = bounds[0], bounds[1] - bounds[0]
    return scale


cdef inline double scaled(double loss, Scale scale) noexcept nogil:
    return loss - scale.lower if scale.span == 1 else (loss - scale.lower) / scale.span


cdef int check_binary(Steps steps, int64_t row, Scale scale) except -1 nogil:
    cdef int64_t j
    cdef double loss
    for j in range(steps.offsets[row] - 1, steps.offsets[row + 1]):
        loss = steps.values[j] if j >= steps.offsets[row] else steps.firsts[row]
        if scaled(loss, scale) != 0 and scaled(loss, scale) != 1:
            refuse("losses", row, "the inequality 'binomial' needs losses of 0 or 1, and this one takes the "
                   "value {!r}. Use inequality='hoeffding_bentkus'.", loss)
    return 0


cdef inline int scan_row(Steps steps, int64_t row, Scale scale, double weight, bint level, Sums* sums, int64_t tag,
                         Tally tally) except -1 nogil:
    cdef double loss = steps.firsts[row], at_high = loss, high = tally.high
    cdef int64_t j
    cdef uint64_t key
    cdef bint rises = False
    cdef Fixed drop
    if loss != loss:
        return 0
    for j in range(steps.offsets[row], steps.offsets[row + 1]):
        key = to_key(steps.points[j])
        if tally.holds(key):
            drop = minus(to_fixed(weight * scaled(loss, scale)), to_fixed(weight * scaled(steps.values[j], scale)))
            if drop.low | drop.high | level:
                tally.push(event(key, drop, tag))
        rises |= steps.values[j] > loss
        loss = steps.values[j]
        at_high = choose(steps.points[j] <= high, loss, at_high)
    if rises and tally.monotone:
        refuse("losses", row, "the loss rises as the sets grow, so this guarantee does not hold. Calibrate "
               "steps.envelope(), or use learn_then_test. If larger values of lambda mean smaller sets, "
               "pass cutoff=True to StepLosses.", 0)
    if tally.binary:
        check_binary(steps, row, scale)
    add_sample(sums, whole(1) if weight == 1 else to_fixed(weight),
               to_fixed(weight * scaled(steps.firsts[row], scale)), to_fixed(weight * scaled(at_high, scale)))
    if loss != scale.lower:
        add_end(sums, to_fixed(weight * scaled(loss, scale)), scaled(loss, scale))
    return 0


def scan_steps(Steps steps not None, bounds, weights, bint level, Tally tally not None):
    """Add the rows to the tally. Weights lie in [0, 1]. With `level`, a drop of zero is an event too."""
    cdef Scale scale = read_bounds(bounds)
    cdef const double* weight = <const double*>optional(weights, FLOAT64, steps.rows)
    cdef int64_t row
    tally.expect(steps.size())
    with nogil:
        if weight == NULL and scale.lower == 0 and scale.span == 1:  # lets the compiler drop the scaling
            for row in range(steps.rows):
                scan_row(steps, row, Scale(0, 1), 1, level, &tally.sums, tally.next_row + row, tally)
        else:
            for row in range(steps.rows):
                scan_row(steps, row, scale, 1 if weight == NULL else weight[row], level, &tally.sums,
                         tally.next_row + row, tally)
