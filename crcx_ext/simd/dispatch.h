/* Compiles passes.h once for the portable path and once for this CPU family's vector path,
 * and chooses between them at run time. Both paths give the same bits. */
#ifndef CRCX_DISPATCH_H
#define CRCX_DISPATCH_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "../exact/bits.h"

#define CRCX_LANES 4 /* rows in a tile; class k of row r is tile[k * CRCX_LANES + r] */
#define CRCX_SAW_NAN 1
#define CRCX_SAW_INFINITY 2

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
#define crcx_rounded_total CRCX_PASS(rounded_total)
#define crcx_widen CRCX_PASS(widen)
#define crcx_load_tile CRCX_PASS(load_tile)
#define crcx_survey CRCX_PASS(survey)
#define crcx_softmax CRCX_PASS(softmax)
#define crcx_two_sided CRCX_PASS(two_sided)
#define crcx_by_cost CRCX_PASS(by_cost)

#endif
