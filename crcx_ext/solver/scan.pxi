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


cdef int scan_rows(Steps steps, Scale scale, const double* weights, bint level, const int64_t* groups, Sums* sums,
                   Tally tally) except -1 nogil:
    """Without `groups`, all rows add to sums[0], and events carry their row. With them, they carry their group."""
    cdef const double* firsts = steps.firsts
    cdef const double* points = steps.points
    cdef const double* values = steps.values
    cdef const int64_t* offsets = steps.offsets
    cdef KeyRange keys = tally.keys
    cdef double loss, at_high, weight = 1
    cdef int64_t row, j, tag
    cdef uint64_t key
    cdef bint rises
    cdef Fixed drop, mass = whole(1)
    cdef Sums* own = sums
    for row in range(steps.rows):
        loss = at_high = firsts[row]
        if loss != loss:
            continue
        tag, rises = tally.next_row + row, False
        if groups != NULL:
            tag, own = groups[row], sums + groups[row]
        if weights != NULL:
            weight, mass = weights[row], to_fixed(weights[row])
        for j in range(offsets[row], offsets[row + 1]):
            key = to_key(points[j])
            if key - keys.least <= keys.most - keys.least:
                drop = minus(to_fixed(weight * scaled(loss, scale)), to_fixed(weight * scaled(values[j], scale)))
                if drop.low | drop.high | level:
                    tally.push(event(key, drop, tag))
            rises, loss = rises | (values[j] > loss), values[j]
            at_high = choose(key <= keys.most, loss, at_high)
        if rises and tally.monotone:
            refuse("losses", row, "the loss rises as the sets grow, so this guarantee does not hold. Calibrate "
                   "steps.envelope(), or use learn_then_test. If larger values of lambda mean smaller sets, "
                   "pass cutoff=True to StepLosses.", 0)
        if tally.binary:
            check_binary(steps, row, scale)
        add_sample(own, mass, to_fixed(weight * scaled(firsts[row], scale)), to_fixed(weight * scaled(at_high, scale)))
        own.lossless += firsts[row] == scale.lower
        if loss != scale.lower:
            add_ends(own, 1, to_fixed(weight * scaled(loss, scale)), scaled(loss, scale))
    return 0


def scan_steps(Steps steps not None, bounds, weights, bint level, Tally tally not None):
    """Add the rows to the tally. Weights lie in [0, 1]. With `level`, a drop of zero is an event too."""
    cdef Scale scale = read_bounds(bounds)
    cdef const double* weight = <const double*>optional(weights, FLOAT64, steps.rows)
    tally.expect(steps.size())
    with nogil:
        scan_rows(steps, scale, weight, level, NULL, &tally.sums, tally)
