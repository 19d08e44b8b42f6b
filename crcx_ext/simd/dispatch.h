/* Compiles passes.h once for the portable path and once for this CPU family's vector path,
 * and chooses between them at run time. Both paths give the same bits. */
#ifndef CRCX_DISPATCH_H
#define CRCX_DISPATCH_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "../exact/bits.h"

#define CRCX_LANES 4 /* rows in a tile */
#define CRCX_MOST_ROWS 128 /* in a block; a multiple of 64 */
#define CRCX_SERIES 7 /* of exp, side by side: their sums and arguments fill the registers */
#define CRCX_FEW_CLASSES 24 /* as many as a float has bits for */
#define CRCX_AHEAD 2048 /* bytes, to prefetch */
#define CRCX_SAW_NAN 1
#define CRCX_SAW_INFINITY 2
#define CRCX_FLOAT(row, k) ((const float *)(row) + (k))
#define CRCX_DOUBLE(row, k) ((const double *)(row) + (k))

#ifdef _MSC_VER
#define CRCX_INLINE __forceinline
#define CRCX_NOT_UNROLLED
#else
#define CRCX_INLINE inline __attribute__((always_inline))
#define CRCX_NOT_UNROLLED _Pragma("GCC unroll 1")
#endif

/* Some rows of class scores, as tiles. In each table, class k of a row is at crcx_place(row, K) + k * CRCX_LANES. */
typedef struct {
    int64_t rows, K;
    int forces_start; /* or else the hull's point for the top is its entry, like any other class's */
    double *scores, *entries, *spare;
    double doubt[CRCX_MOST_ROWS], top[CRCX_MOST_ROWS];
    int64_t labels[CRCX_MOST_ROWS]; /* all below K, also those past the last row */
    uintptr_t fetched, pace; /* how far loading has prefetched, and a step by which a long pass goes on, at half speed */
} crcx_block;

/* No score may be below `floor`, and a row's sum, in some order, must lie in [low, high]. */
typedef struct { double floor, low, high; } crcx_checks;

/* The intervals of 64 rows, as positions: their ends, or their tops and the classes nearest their labels. */
typedef struct { int32_t lows[64], highs[64], tops[64], nearest[64], doubts[64]; } crcx_ends;

/* 64 outputs of a regression, each with its band and its target. */
typedef struct {
    const double *lower, *upper, *scale, *y; /* into the caller's arrays if those are plain doubles, or else `copies` */
    double copies[4][64];
} crcx_outputs;

#define CRCX_EIGHT_ONES 1, 1, 1, 1, 1, 1, 1, 1
static const double crcx_ones[64] = {CRCX_EIGHT_ONES, CRCX_EIGHT_ONES, CRCX_EIGHT_ONES, CRCX_EIGHT_ONES,
                                     CRCX_EIGHT_ONES, CRCX_EIGHT_ONES, CRCX_EIGHT_ONES, CRCX_EIGHT_ONES};

static inline int64_t crcx_place(int64_t row, int64_t K) {
    const int64_t lane = row & (CRCX_LANES - 1);
    return (row - lane) * K + lane;
}

static const uint8_t crcx_own_bit[8] = {1, 2, 4, 8, 16, 32, 64, 128};

/* From at most 64 bytes of 0 or 1 to as many bits. A product adds up eight bytes, of which each has kept its own. */
static inline uint64_t crcx_pack_bits(const uint8_t *bytes, int64_t count) {
    uint64_t mask, eight, bits = 0;
    int64_t at = 0;
    memcpy(&mask, crcx_own_bit, 8);
    for (; at + 8 <= count; at += 8) {
        memcpy(&eight, bytes + at, 8);
        bits |= (eight * 255 & mask) * 0x0101010101010101 >> 56 << at;
    }
    for (; at < count; at++) bits |= (uint64_t)(bytes[at] & 1) << at;
    return bits;
}

#include "portable.h"
#include "passes.h"

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#include "avx2.h"
#include "passes.h"
#elif defined(__aarch64__)
#include "neon.h"
#include "passes.h"
#else
#define CRCX_VECTOR_NAME "portable"
#define CRCX_VECTOR(name) portable_##name
static int crcx_vector_runs(void) { return 0; }
#endif

static int crcx_use_vector = 0;

/* Every CPU with AVX2 has popcnt, but the kernels are compiled for those without. */
static inline int crcx_count_bits(uint64_t word) {
#if defined(__x86_64__) && defined(__GNUC__)
    if (crcx_use_vector) {
        __asm__ volatile("popcnt %0, %0" : "+r"(word) : : "cc");
        return (int)word;
    }
#endif
    return crcx_popcount(word);
}

#define CRCX_PASS(name) (crcx_use_vector ? CRCX_VECTOR(name) : portable_##name)
#define crcx_classify CRCX_PASS(classify)
#define crcx_keep CRCX_PASS(keep)
#define crcx_keep_each CRCX_PASS(keep_each)
#define crcx_rounded_total CRCX_PASS(rounded_total)
#define crcx_rough_log_total CRCX_PASS(rough_log_total)
#define crcx_rough_ends CRCX_PASS(rough_ends)
#define crcx_load_outputs CRCX_PASS(load_outputs)
#define crcx_uncovered CRCX_PASS(uncovered)
#define crcx_widen CRCX_PASS(widen)
#define crcx_load_block CRCX_PASS(load_block)
#define crcx_find_tops CRCX_PASS(find_tops)
#define crcx_softmax CRCX_PASS(softmax)
#define crcx_two_sided CRCX_PASS(two_sided)
#define crcx_hull_points CRCX_PASS(hull_points)
#define crcx_own_entries CRCX_PASS(own_entries)
#define crcx_rows_from CRCX_PASS(rows_from)
#define crcx_tails CRCX_PASS(tails)
#define crcx_grow CRCX_PASS(grow)
#define crcx_by_cost CRCX_PASS(by_cost)
#define crcx_find_ends CRCX_PASS(find_ends)
#define crcx_find_ends_by_class CRCX_PASS(find_ends_by_class)

#endif
