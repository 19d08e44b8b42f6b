# Losses as multiples of 2^-88 in 128-bit two's complement. Such sums are the same in any order.
# Also keys: integers that sort as doubles do. All are plain values, and nothing here owns memory.

from libc.math cimport ldexp, rint
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy


cdef extern from "exact/bits.h" nogil:
    const bint CRCX_NATIVE_INT128
    int lowest_bit "crcx_lowest_bit"(uint64_t)
    int bit_length "crcx_bit_length"(uint64_t)
    uint64_t high_product "crcx_high_product"(uint64_t, uint64_t)
    void prefetch "crcx_prefetch"(const void*)

cdef enum:
    FRACTION_BITS = 88
    HIGH_FRACTION_BITS = 24  # those of them in the high word
    # The biased exponent, 1023 + 52 - 88, of a double whose last bit is worth 2^-88. From 2^-36 up, none is lost.
    EXACT_EXPONENT = 987

cdef struct Fixed:
    uint64_t low  # the last 64 bits of the fraction
    uint64_t high  # the sign, 39 whole bits, and the rest of the fraction


cdef inline Fixed fixed(uint64_t low, uint64_t high) noexcept nogil:
    cdef Fixed x
    x.low, x.high = low, high
    return x


cdef inline Fixed whole(int64_t count) noexcept nogil:
    return fixed(0, <uint64_t>count << HIGH_FRACTION_BITS)


cdef inline Fixed plus(Fixed a, Fixed b) noexcept nogil:
    cdef uint64_t low = a.low + b.low
    return fixed(low, a.high + b.high + (low < a.low))


cdef inline Fixed minus(Fixed a, Fixed b) noexcept nogil:
    return fixed(a.low - b.low, a.high - b.high - (a.low < b.low))


cdef inline Fixed times(Fixed a, uint64_t count) noexcept nogil:
    return fixed(a.low * count, a.high * count + high_product(a.low, count))


cdef inline bint is_above(Fixed a, Fixed b) noexcept nogil:
    return <int64_t>minus(b, a).high < 0


cdef inline Fixed only_if(bint condition, Fixed a) noexcept nogil:
    """`a` or 0, without a branch."""
    cdef uint64_t mask = -<uint64_t>condition
    return fixed(a.low & mask, a.high & mask)


cdef inline uint64_t bits_of(double x) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &x, 8)
    return bits


cdef inline double choose(bint condition, double yes, double no) noexcept nogil:
    """Without the branch that compilers would make of it."""
    cdef uint64_t mask = -<uint64_t>condition, bits = bits_of(yes) & mask | bits_of(no) & ~mask
    memcpy(&yes, &bits, 8)
    return yes


cdef inline Fixed to_fixed(double x) noexcept nogil:
    """The multiple of 2^-88 nearest to x, which lies in [0, 1]."""
    cdef uint64_t bits = bits_of(x) << 1  # without the sign
    # The 52 stored bits, below a leading 1 unless x is 0. A test for 0 would become a branch.
    cdef uint64_t mantissa = bits << 11 >> 12 | (bits | -bits) >> 63 << 52
    cdef uint64_t shift = ((bits >> 53) - EXACT_EXPONENT) & 63
    if bits - 1 < (<uint64_t>EXACT_EXPONENT << 53) - 1:  # 0 < x < 2^-36
        return fixed(<uint64_t>rint(ldexp(x, FRACTION_BITS)), 0)
    return fixed(mantissa << shift, mantissa >> 1 >> (63 - shift))


cdef inline double to_double(Fixed x) noexcept nogil:
    """A sum that is not negative, as a double. Monotone, so every path compares with a budget alike."""
    cdef double low = <double><int64_t>(x.low >> 1 | x.low & 1)  # signed conversions are the fast ones
    return <double><int64_t>x.high * (1 / 16777216.0) + low * (1 / 154742504910672534362390528.0)  # 2^24, 2^87


cdef inline double to_signed_double(Fixed x) noexcept nogil:
    return -to_double(minus(whole(0), x)) if <int64_t>x.high < 0 else to_double(x)


cdef inline Fixed reciprocal(uint64_t k) noexcept nogil:
    """1/k rounded once, for 0 < k < 2^42, by long division in digits of 22 bits."""
    cdef Fixed quotient = fixed(1 // k, 0)
    cdef uint64_t rest = 1 % k
    cdef int _digit
    for _digit in range(4):
        rest <<= 22
        quotient = plus(times(quotient, 1 << 22), fixed(rest // k, 0))
        rest %= k
    return plus(quotient, fixed(2 * rest >= k, 0))


cdef inline uint64_t to_key(double x) noexcept nogil:
    """An integer that sorts as x does. Adding 0.0 makes -0.0 and 0.0 one point."""
    cdef uint64_t bits = bits_of(x + 0.0)
    return bits ^ (-(bits >> 63) | <uint64_t>1 << 63)  # flips all bits of a negative x, and the sign of another


cdef inline uint64_t slot_of(uint64_t key, int bits) noexcept nogil:
    """In a hash table of 2^bits."""
    return key * 0x9e3779b97f4a7c15ULL >> (64 - bits)


cdef inline double from_key(uint64_t key) noexcept nogil:
    cdef uint64_t bits = key ^ (((key >> 63) - 1) | <uint64_t>1 << 63)
    cdef double x = 0
    memcpy(&x, &bits, 8)
    return x
