/* The vocabulary of passes.h in plain C. The vector paths restate each name with intrinsics. */
#define PATH(name) portable_##name
#define TARGET
#define WIDTH 1

typedef double portable_vec;

static inline double portable_load(const double *from) { return *from; }
static inline void portable_store(double *to, double value) { *to = value; }
static inline double portable_splat(double value) { return value; }
static inline double portable_add(double a, double b) { return a + b; }
static inline double portable_sub(double a, double b) { return a - b; }
static inline double portable_mul(double a, double b) { return a * b; }
static inline double portable_div(double a, double b) { return a / b; }
static inline double portable_min(double a, double b) { return a < b ? a : b; }
static inline double portable_max(double a, double b) { return a > b ? a : b; }

/* Column k of the rows, one in each lane; or that column and the next. */
static inline double portable_gather32(const char *const *rows, int64_t k) { return *CRCX_FLOAT(rows[0], k); }
static inline double portable_gather64(const char *const *rows, int64_t k) { return *CRCX_DOUBLE(rows[0], k); }

static inline void portable_gather_two32(const char *const *rows, int64_t k, double *a, double *b) {
    *a = portable_gather32(rows, k), *b = portable_gather32(rows, k + 1);
}

static inline void portable_gather_two64(const char *const *rows, int64_t k, double *a, double *b) {
    *a = portable_gather64(rows, k), *b = portable_gather64(rows, k + 1);
}

static inline double portable_if_greater(double a, double b, double yes, double no) {
    return a > b ? yes : no;
}

static inline double portable_only_if_greater(double a, double b, double yes) { return a > b ? yes : 0; }
static inline double portable_unless_greater(double a, double b, double no) { return a > b ? 0 : no; }
static inline int portable_any_above_zero(double a) { return a > 0; }
static inline double portable_from_whole(const int64_t *from) { return (double)*from; } /* from 0 to 2^52 */

/* Moves the low bits of the mantissa into the exponent. */
static inline double portable_to_exponent(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits <<= 52;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

/* The rest look at 64 items; bit i of a result stands for item i. */
static inline uint64_t portable_nonzero(const uint8_t *bytes) {
    uint64_t word = 0;
    for (int i = 0; i < 64; i++) word |= (uint64_t)(bytes[i] != 0) << i;
    return word;
}

static inline uint64_t portable_below32(const float *x, float limit) {
    uint64_t word = 0;
    for (int i = 0; i < 64; i++) word |= (uint64_t)(x[i] < limit) << i;
    return word;
}

static inline uint64_t portable_below64(const double *x, double limit) {
    uint64_t word = 0;
    for (int i = 0; i < 64; i++) word |= (uint64_t)(x[i] < limit) << i;
    return word;
}

static inline void portable_mark32(const float *x, float factor, float limit, uint8_t *kept) {
    for (int i = 0; i < 64; i++) kept[i] = factor * x[i] >= limit;
}

static inline void portable_mark64(const double *x, double factor, double limit, uint8_t *kept) {
    for (int i = 0; i < 64; i++) kept[i] = factor * x[i] >= limit;
}

/* False only if every item is finite. */
static inline int portable_suspect32(const float *x) {
    int found = 0;
    for (int i = 0; i < 64; i++) found |= x[i] - x[i] != 0;
    return found;
}

static inline int portable_suspect64(const double *x) {
    int found = 0;
    for (int i = 0; i < 64; i++) found |= x[i] - x[i] != 0;
    return found;
}

static inline float crcx_from_half(uint16_t half) {
    uint32_t size = half & 0x7fffu, bits = (size << 13) + (size >= 0x7c00u ? 0x70000000u : 0x38000000u);
    float value;
    memcpy(&value, &bits, sizeof bits);
    if (size < 0x400u) value = (float)size / 16777216.0f;
    return half >> 15 ? -value : value;
}

static inline void portable_widen64(const uint16_t *halves, float *out) {
    for (int i = 0; i < 64; i++) out[i] = crcx_from_half(halves[i]);
}
