# Exact sums of doubles of any size, for means that do not depend on order or chunking.

cdef enum:
    EXPONENTS = 2048
    REPEAT_BITS = 10

MOMENT_SHIFT = 1075  # sums are in units of 2^-1075, and sums of squares in the square of that


cdef struct Binade:  # the values of one exponent
    Fixed total, square_lows, square_highs


cdef struct Moments:
    Binade* binades
    int first, last  # of the exponents seen. Only the binades between them have been cleared.
    int64_t count, infinite


cdef struct Repeat:
    uint64_t bits, count


cdef void clear_binades(Moments* found, int exponent) noexcept nogil:
    """Clearing all would take longer than adding up a small group."""
    if found.first > found.last:
        found.first, found.last = exponent + 1, exponent
    if exponent < found.first:
        memset(found.binades + exponent, 0, (found.first - exponent) * sizeof(Binade))
        found.first = exponent
    else:
        memset(found.binades + found.last + 1, 0, (exponent - found.last) * sizeof(Binade))
        found.last = exponent


cdef inline void add_moments(Moments* found, uint64_t bits, uint64_t count) noexcept nogil:
    cdef int exponent = bits << 1 >> 53
    cdef uint64_t mantissa = bits << 12 >> 12
    if exponent == EXPONENTS - 1:
        if mantissa == 0:
            found.count += count
            found.infinite += count
        return
    mantissa |= <uint64_t>(exponent != 0) << 52
    exponent += exponent == 0
    found.count += count
    if mantissa == 0:
        return
    if not found.first <= exponent <= found.last:
        clear_binades(found, exponent)
    cdef Binade* own = found.binades + exponent
    cdef Fixed total = times(fixed(mantissa, 0), count)
    own.total = minus(own.total, total) if bits >> 63 else plus(own.total, total)
    own.square_lows = plus(own.square_lows, times(fixed(mantissa * mantissa, 0), count))
    own.square_highs = plus(own.square_highs, times(fixed(high_product(mantissa, mantissa), 0), count))


cdef void add_repeats(Moments* found, const double* values, int64_t size) noexcept nogil:
    """Most losses and sizes take few values. The first to reach each slot of a hash table is only counted."""
    cdef Repeat[1 << REPEAT_BITS] repeats
    cdef Repeat* own
    cdef uint64_t bits
    cdef int64_t i
    memset(repeats, 0, sizeof(repeats))
    for i in range(size):
        bits = bits_of(values[i])
        # Four slots a value, so that a run of one does not wait on a single count.
        own = repeats + (slot_of(bits, REPEAT_BITS) ^ (i & 3))
        if own.bits == bits or own.count == 0:
            own.bits, own.count = bits, own.count + 1
        else:
            add_moments(found, bits, 1)
    for i in range(1 << REPEAT_BITS):
        add_moments(found, repeats[i].bits, repeats[i].count)


cdef object as_integer(Fixed x):
    return int(<int64_t>x.high) << 64 | x.low


def moments(values):
    """Of the values that are not NaN: how many, how many infinite, and the finite ones' sum and sum of squares."""
    cdef int64_t size = len(values), i
    cdef const double* x = <const double*>checked(values, FLOAT64, size)
    table = empty(EXPONENTS * sizeof(Binade) // 8, UINT64)
    cdef Moments found = Moments(<Binade*>address(table), EXPONENTS, 0, 0, 0)
    cdef Binade* own
    with nogil:
        if size > 4 << REPEAT_BITS:
            add_repeats(&found, x, size)
        else:
            for i in range(size):
                add_moments(&found, bits_of(x[i]), 1)
    total = squares = 0
    for i in range(found.first, found.last + 1):
        own = found.binades + i
        if own.square_lows.low | own.square_lows.high | own.square_highs.low | own.square_highs.high:
            total += as_integer(own.total) << i
            squares += ((as_integer(own.square_highs) << 64) + as_integer(own.square_lows)) << 2 * i
    return found.count, found.infinite, total, squares
