# Exact sums of doubles of any size, for means that do not depend on order or chunking.

cdef enum:
    EXPONENTS = 2048

MOMENT_SHIFT = 1075  # sums are in units of 2^-1075, and sums of squares in the square of that


cdef object as_integer(const Fixed* parts, int first, int last, int stride):
    cdef int exponent
    total = 0
    for exponent in range(first, last + 1):
        if parts[exponent].low or parts[exponent].high:
            total += (int(<int64_t>parts[exponent].high) << 64 | parts[exponent].low) << (stride * exponent)
    return total


def moments(values):
    """Of the values that are not NaN: how many, how many infinite, and the finite ones' sum and sum of squares."""
    cdef int64_t size = len(values), count = 0, infinite = 0, i
    cdef const double* x = <const double*>checked(values, FLOAT64, size)
    cdef uint64_t bits, mantissa
    cdef int exponent, first = EXPONENTS, last = 0
    table = zeros(6 * EXPONENTS, UINT64)
    cdef Fixed* sums = <Fixed*>address(table)
    cdef Fixed* square_lows = sums + EXPONENTS
    cdef Fixed* square_highs = square_lows + EXPONENTS
    with nogil:
        for i in range(size):
            count += x[i] == x[i]
            if not fabs(x[i]) <= DBL_MAX:
                infinite += x[i] == x[i]
                continue
            bits = bits_of(x[i])
            exponent = bits << 1 >> 53
            mantissa = bits << 12 >> 12 | <uint64_t>(exponent != 0) << 52
            exponent += exponent == 0
            first = min(first, exponent)
            last = max(last, exponent)
            if bits >> 63:
                sums[exponent] = minus(sums[exponent], fixed(mantissa, 0))
            else:
                sums[exponent] = plus(sums[exponent], fixed(mantissa, 0))
            square_lows[exponent] = plus(square_lows[exponent], fixed(mantissa * mantissa, 0))
            square_highs[exponent] = plus(square_highs[exponent], fixed(high_product(mantissa, mantissa), 0))
    squares = (as_integer(square_highs, first, last, 2) << 64) + as_integer(square_lows, first, last, 2)
    return count, infinite, as_integer(sums, first, last, 1), squares
