/* Integer operations that C leaves to each compiler. CRCX_PLAIN_C forces the code that MSVC gets. */
#ifndef CRCX_BITS_H
#define CRCX_BITS_H

#include <stdint.h>

static inline int crcx_popcount(uint64_t x) {
    x -= x >> 1 & 0x5555555555555555u;
    x = (x & 0x3333333333333333u) + (x >> 2 & 0x3333333333333333u);
    return (int)(((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0fu) * 0x0101010101010101u >> 56);
}

#if defined(__SIZEOF_INT128__) && !defined(CRCX_PLAIN_C)
#define CRCX_NATIVE_INT128 1
#define crcx_prefetch(address) __builtin_prefetch((const void *)(address))

static inline uint64_t crcx_high_product(uint64_t a, uint64_t b) {
    return (uint64_t)((unsigned __int128)a * b >> 64);
}
static inline int crcx_lowest_bit(uint64_t x) { return __builtin_ctzll(x); }
static inline int crcx_bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

#else
#define CRCX_NATIVE_INT128 0
#define crcx_prefetch(address) ((void)(address))

static inline uint64_t crcx_high_product(uint64_t a, uint64_t b) {
    uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (uint32_t)middle) >> 32);
}
static inline int crcx_lowest_bit(uint64_t x) { return crcx_popcount(~x & (x - 1)); }
static inline int crcx_bit_length(uint64_t x) {
    for (int shift = 1; shift < 64; shift *= 2) x |= x >> shift;
    return crcx_popcount(x);
}
#endif

#endif
