/* The vocabulary of portable.h in NEON, which every 64-bit Arm CPU has. */
#include <arm_neon.h>

#define CRCX_VECTOR_NAME "neon"
#define CRCX_VECTOR(name) neon_##name
#define PATH(name) neon_##name
#define TARGET
#define WIDTH 2

static int crcx_vector_runs(void) { return 1; }

typedef float64x2_t neon_vec;

#define neon_load vld1q_f64
#define neon_store vst1q_f64
#define neon_splat vdupq_n_f64
#define neon_add vaddq_f64
#define neon_sub vsubq_f64
#define neon_mul vmulq_f64
#define neon_div vdivq_f64

static inline neon_vec neon_if_greater(neon_vec a, neon_vec b, neon_vec yes, neon_vec no) {
    return vbslq_f64(vcgtq_f64(a, b), yes, no);
}

static inline neon_vec neon_only_if_greater(neon_vec a, neon_vec b, neon_vec yes) {
    return neon_if_greater(a, b, yes, neon_splat(0));
}

static inline neon_vec neon_unless_greater(neon_vec a, neon_vec b, neon_vec no) {
    return neon_if_greater(a, b, neon_splat(0), no);
}

static inline int neon_any_above_zero(neon_vec a) { return vmaxv_u32(vmovn_u64(vcgtzq_f64(a))) != 0; }
static inline neon_vec neon_from_whole(const int64_t *from) { return vcvtq_f64_s64(vld1q_s64(from)); }

/* Not vminq and vmaxq, which treat NaN and signed zeros unlike the other paths. */
static inline neon_vec neon_min(neon_vec a, neon_vec b) { return neon_if_greater(b, a, a, b); }
static inline neon_vec neon_max(neon_vec a, neon_vec b) { return neon_if_greater(a, b, a, b); }

static inline neon_vec neon_gather32(const char *const *rows, int64_t k) {
    return vcvt_f64_f32(vset_lane_f32(*CRCX_FLOAT(rows[1], k), vdup_n_f32(*CRCX_FLOAT(rows[0], k)), 1));
}

static inline neon_vec neon_gather64(const char *const *rows, int64_t k) {
    return vsetq_lane_f64(*CRCX_DOUBLE(rows[1], k), vdupq_n_f64(*CRCX_DOUBLE(rows[0], k)), 1);
}

static inline void neon_gather_two32(const char *const *rows, int64_t k, neon_vec *a, neon_vec *b) {
    const float32x2_t upper = vld1_f32(CRCX_FLOAT(rows[0], k)), lower = vld1_f32(CRCX_FLOAT(rows[1], k));
    *a = vcvt_f64_f32(vzip1_f32(upper, lower)), *b = vcvt_f64_f32(vzip2_f32(upper, lower));
}

static inline void neon_gather_two64(const char *const *rows, int64_t k, neon_vec *a, neon_vec *b) {
    const neon_vec upper = vld1q_f64(CRCX_DOUBLE(rows[0], k)), lower = vld1q_f64(CRCX_DOUBLE(rows[1], k));
    *a = vzip1q_f64(upper, lower), *b = vzip2q_f64(upper, lower);
}

static inline neon_vec neon_to_exponent(neon_vec value) {
    return vreinterpretq_f64_u64(vshlq_n_u64(vreinterpretq_u64_f64(value), 52));
}

/* One bit for each of eight all-or-nothing lanes. */
static inline uint64_t neon_bits(uint8x8_t lanes) {
    return vaddv_u8(vand_u8(lanes, vcreate_u8(0x8040201008040201u)));
}

static inline uint64_t neon_bits32(uint32x4_t first, uint32x4_t second) {
    return neon_bits(vmovn_u16(vcombine_u16(vmovn_u32(first), vmovn_u32(second))));
}

static inline uint64_t neon_nonzero(const uint8_t *bytes) {
    uint64_t word = 0;
    for (int i = 0; i < 64; i += 8) {
        uint8x8_t part = vld1_u8(bytes + i);
        word |= neon_bits(vtst_u8(part, part)) << i;
    }
    return word;
}

static inline uint64_t neon_below32(const float *x, float limit) {
    const float32x4_t limits = vdupq_n_f32(limit);
    uint64_t word = 0;
    for (int i = 0; i < 64; i += 8)
        word |= neon_bits32(vcltq_f32(vld1q_f32(x + i), limits), vcltq_f32(vld1q_f32(x + i + 4), limits)) << i;
    return word;
}

static inline uint64_t neon_below64(const double *x, double limit) {
    uint64_t word = 0;
    for (int i = 0; i < 64; i += 8) {
        uint32x2_t less[4];
        for (int j = 0; j < 4; j++) less[j] = vmovn_u64(vcltq_f64(vld1q_f64(x + i + 2 * j), vdupq_n_f64(limit)));
        word |= neon_bits32(vcombine_u32(less[0], less[1]), vcombine_u32(less[2], less[3])) << i;
    }
    return word;
}

#define neon_mark32 portable_mark32 /* which compilers vectorise as well */
#define neon_mark64 portable_mark64

static inline int neon_suspect32(const float *x) {
    uint32x4_t finite = vdupq_n_u32(1);
    for (int i = 0; i < 64; i += 4) finite = vandq_u32(finite, vcaltq_f32(vld1q_f32(x + i), vdupq_n_f32(INFINITY)));
    return !vminvq_u32(finite);
}

static inline int neon_suspect64(const double *x) {
    uint64x2_t finite = vdupq_n_u64(1);
    for (int i = 0; i < 64; i += 2) finite = vandq_u64(finite, vcaltq_f64(vld1q_f64(x + i), vdupq_n_f64(INFINITY)));
    return !vminv_u32(vmovn_u64(finite));
}

static inline void neon_widen64(const uint16_t *halves, float *out) {
    for (int i = 0; i < 64; i += 4) vst1q_f32(out + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves + i))));
}
