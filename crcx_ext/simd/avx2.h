/* The vocabulary of portable.h in AVX2. */
#include <immintrin.h>

#define CRCX_VECTOR_NAME "avx2"
#define CRCX_VECTOR(name) avx2_##name
#define PATH(name) avx2_##name
#define WIDTH 4

#if defined(__GNUC__) || defined(__clang__)
#include <cpuid.h>
#define TARGET __attribute__((target("avx2,f16c")))
static void crcx_cpuid(int leaf, int *words) { __cpuid_count(leaf, 0, words[0], words[1], words[2], words[3]); }
static uint64_t crcx_saved_state(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (uint64_t)high << 32 | low;
}
#else
#include <intrin.h>
#define TARGET
static void crcx_cpuid(int leaf, int *words) { __cpuidex(words, leaf, 0); }
static uint64_t crcx_saved_state(void) { return _xgetbv(0); }
#endif

/* The CPU is asked itself. __builtin_cpu_supports needs a runtime, which some linkers lack or leave unstarted. */
static int crcx_vector_runs(void) {
    const int popcnt_xsave_avx_f16c = 1 << 23 | 7 << 27, avx2 = 1 << 5, xmm_and_ymm = 6;
    int words[4];
    crcx_cpuid(0, words);
    if (words[0] < 7) return 0;
    crcx_cpuid(1, words);
    if ((words[2] & popcnt_xsave_avx_f16c) != popcnt_xsave_avx_f16c) return 0;
    if ((int)(crcx_saved_state() & xmm_and_ymm) != xmm_and_ymm) return 0;
    crcx_cpuid(7, words);
    return (words[1] & avx2) != 0;
}

typedef __m256d avx2_vec;

#define avx2_load _mm256_loadu_pd
#define avx2_store _mm256_storeu_pd
#define avx2_splat _mm256_set1_pd
#define avx2_add _mm256_add_pd
#define avx2_sub _mm256_sub_pd
#define avx2_mul _mm256_mul_pd
#define avx2_div _mm256_div_pd
#define avx2_min _mm256_min_pd
#define avx2_max _mm256_max_pd

TARGET static inline __m256d avx2_gather32(const char *const *rows, int64_t k) {
    return _mm256_cvtps_pd(_mm_setr_ps(*CRCX_FLOAT(rows[0], k), *CRCX_FLOAT(rows[1], k), *CRCX_FLOAT(rows[2], k),
                                       *CRCX_FLOAT(rows[3], k)));
}

TARGET static inline __m256d avx2_gather64(const char *const *rows, int64_t k) {
    return _mm256_setr_pd(*CRCX_DOUBLE(rows[0], k), *CRCX_DOUBLE(rows[1], k), *CRCX_DOUBLE(rows[2], k),
                          *CRCX_DOUBLE(rows[3], k));
}

TARGET static inline void avx2_gather_two32(const char *const *rows, int64_t k, __m256d *a, __m256d *b) {
    __m128 pairs[4];
    for (int i = 0; i < 4; i++) {
        double both;
        memcpy(&both, CRCX_FLOAT(rows[i], k), sizeof both);
        pairs[i] = _mm_castpd_ps(_mm_set_sd(both));
    }
    const __m128 upper = _mm_unpacklo_ps(pairs[0], pairs[1]), lower = _mm_unpacklo_ps(pairs[2], pairs[3]);
    *a = _mm256_cvtps_pd(_mm_movelh_ps(upper, lower)), *b = _mm256_cvtps_pd(_mm_movehl_ps(lower, upper));
}

TARGET static inline void avx2_gather_two64(const char *const *rows, int64_t k, __m256d *a, __m256d *b) {
    __m256d halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] = _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(CRCX_DOUBLE(rows[i], k))),
                                         _mm_loadu_pd(CRCX_DOUBLE(rows[i + 2], k)), 1);
    *a = _mm256_unpacklo_pd(halves[0], halves[1]), *b = _mm256_unpackhi_pd(halves[0], halves[1]);
}

TARGET static inline __m256d avx2_if_greater(__m256d a, __m256d b, __m256d yes, __m256d no) {
    return _mm256_blendv_pd(no, yes, _mm256_cmp_pd(a, b, _CMP_GT_OQ));
}

TARGET static inline __m256d avx2_only_if_greater(__m256d a, __m256d b, __m256d yes) {
    return _mm256_and_pd(_mm256_cmp_pd(a, b, _CMP_GT_OQ), yes);
}

TARGET static inline __m256d avx2_unless_greater(__m256d a, __m256d b, __m256d no) {
    return _mm256_andnot_pd(_mm256_cmp_pd(a, b, _CMP_GT_OQ), no);
}

TARGET static inline int avx2_any_above_zero(__m256d a) {
    return _mm256_movemask_pd(_mm256_cmp_pd(a, _mm256_setzero_pd(), _CMP_GT_OQ)) != 0;
}

/* The number becomes the mantissa of 2^52. */
TARGET static inline __m256d avx2_from_whole(const int64_t *from) {
    const __m256d power = _mm256_set1_pd(4503599627370496.0);
    return _mm256_sub_pd(_mm256_or_pd(_mm256_castsi256_pd(_mm256_loadu_si256((const __m256i *)from)), power), power);
}

TARGET static inline __m256d avx2_to_exponent(__m256d value) {
    return _mm256_castsi256_pd(_mm256_slli_epi64(_mm256_castpd_si256(value), 52));
}

TARGET static inline uint64_t avx2_nonzero(const uint8_t *bytes) {
    uint64_t zeros = 0;
    for (int i = 0; i < 64; i += 32) {
        __m256i part = _mm256_loadu_si256((const __m256i *)(bytes + i));
        zeros |= (uint64_t)(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(part, _mm256_setzero_si256())) << i;
    }
    return ~zeros;
}

/* A byte for each of 32 all-or-nothing lanes. */
TARGET static inline __m256i avx2_bytes(const __m256 *lanes) {
    const __m256i first = _mm256_packs_epi32(_mm256_castps_si256(lanes[0]), _mm256_castps_si256(lanes[1]));
    const __m256i second = _mm256_packs_epi32(_mm256_castps_si256(lanes[2]), _mm256_castps_si256(lanes[3]));
    return _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

TARGET static inline uint64_t avx2_below32(const float *x, float limit) {
    uint64_t word = 0;
    for (int i = 0; i < 64; i += 32) {
        __m256 less[4];
        for (int j = 0; j < 4; j++)
            less[j] = _mm256_cmp_ps(_mm256_loadu_ps(x + i + 8 * j), _mm256_set1_ps(limit), _CMP_LT_OQ);
        word |= (uint64_t)(uint32_t)_mm256_movemask_epi8(avx2_bytes(less)) << i;
    }
    return word;
}

TARGET static inline void avx2_mark32(const float *x, float factor, float limit, uint8_t *kept) {
    for (int i = 0; i < 64; i += 32) {
        __m256 enough[4];
        for (int j = 0; j < 4; j++) {
            const __m256 signed_x = _mm256_mul_ps(_mm256_loadu_ps(x + i + 8 * j), _mm256_set1_ps(factor));
            enough[j] = _mm256_cmp_ps(signed_x, _mm256_set1_ps(limit), _CMP_GE_OQ);
        }
        _mm256_storeu_si256((__m256i *)(kept + i), _mm256_and_si256(avx2_bytes(enough), _mm256_set1_epi8(1)));
    }
}

TARGET static inline void avx2_mark64(const double *x, double factor, double limit, uint8_t *kept) {
    for (int i = 0; i < 64; i += 32) {
        __m256 wide[8], enough[4];
        for (int j = 0; j < 8; j++) {
            const __m256d signed_x = _mm256_mul_pd(_mm256_loadu_pd(x + i + 4 * j), _mm256_set1_pd(factor));
            wide[j] = _mm256_castpd_ps(_mm256_cmp_pd(signed_x, _mm256_set1_pd(limit), _CMP_GE_OQ));
        }
        for (int j = 0; j < 4; j++) { /* half of each lane, and then the pairs back in order */
            const __m256 halves = _mm256_shuffle_ps(wide[2 * j], wide[2 * j + 1], 0x88);
            enough[j] = _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(halves), 0xD8));
        }
        _mm256_storeu_si256((__m256i *)(kept + i), _mm256_and_si256(avx2_bytes(enough), _mm256_set1_epi8(1)));
    }
}

TARGET static inline uint64_t avx2_below64(const double *x, double limit) {
    uint64_t word = 0;
    for (int i = 0; i < 64; i += 4)
        word |= (uint64_t)_mm256_movemask_pd(
                    _mm256_cmp_pd(_mm256_loadu_pd(x + i), _mm256_set1_pd(limit), _CMP_LT_OQ)) << i;
    return word;
}

/* x - x is 0 for a finite x and NaN otherwise. */
TARGET static inline int avx2_suspect32(const float *x) {
    __m256 found = _mm256_setzero_ps();
    for (int i = 0; i < 64; i += 8) {
        __m256 part = _mm256_loadu_ps(x + i);
        found = _mm256_or_ps(found, _mm256_sub_ps(part, part));
    }
    return _mm256_movemask_ps(_mm256_cmp_ps(found, found, _CMP_UNORD_Q));
}

TARGET static inline int avx2_suspect64(const double *x) {
    __m256d found = _mm256_setzero_pd();
    for (int i = 0; i < 64; i += 4) {
        __m256d part = _mm256_loadu_pd(x + i);
        found = _mm256_or_pd(found, _mm256_sub_pd(part, part));
    }
    return _mm256_movemask_pd(_mm256_cmp_pd(found, found, _CMP_UNORD_Q));
}

TARGET static inline void avx2_widen64(const uint16_t *halves, float *out) {
    for (int i = 0; i < 64; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(halves + i))));
}
