/* The passes that touch every score, written once in the vocabulary of portable.h.
 * Included once for each path. `single` says that the scores are float32, not float64. */
#define VEC PATH(vec)

/* For each 64 items, three words: the positives, those of them below `low`, and those in [low, past).
 * The limits must be exact in the scores' type. Returns the CRCX_SAW flags; infinities count only
 * beside a positive. */
TARGET static int PATH(classify)(const void *scores, int single, const uint8_t *truth, int64_t count,
                                 double low, double past, uint64_t *words) {
    union { float narrow[64]; double wide[64]; } last_scores;
    uint8_t last_truth[64];
    const size_t item = single ? sizeof(float) : sizeof(double);
    uint64_t before = 0;
    int saw = 0;
    for (int64_t at = 0; at < count; at += 64, words += 3) {
        const void *x = (const char *)scores + (size_t)at * item;
        const uint8_t *y = truth + at;
        uint64_t positive, missed = 0, inside = 0;
        if (count - at < 64) {
            memset(&last_scores, 0, sizeof last_scores);
            memset(last_truth, 0, sizeof last_truth);
            x = memcpy(&last_scores, x, (size_t)(count - at) * item);
            y = (const uint8_t *)memcpy(last_truth, y, (size_t)(count - at));
        }
        const float *narrow = (const float *)x;
        const double *wide = (const double *)x;
        for (size_t line = 0; line < 64 * item; line += 64) crcx_prefetch((uintptr_t)x + 2048 + line);
        crcx_prefetch((uintptr_t)y + 1024);
        positive = PATH(nonzero)(y);
        if (single ? PATH(suspect32)(narrow) : PATH(suspect64)(wide)) {
            int nan = 0;
            if (single) for (int i = 0; i < 64; i++) nan |= narrow[i] != narrow[i];
            else for (int i = 0; i < 64; i++) nan |= wide[i] != wide[i];
            saw |= (nan ? CRCX_SAW_NAN : 0) | (positive ? CRCX_SAW_INFINITY : 0);
        }
        if (positive | before) { /* only runs of empty words are skipped, which branches can predict */
            missed = single ? PATH(below32)(narrow, (float)low) : PATH(below64)(wide, low);
            inside = single ? PATH(below32)(narrow, (float)past) : PATH(below64)(wide, past);
        }
        words[0] = before = positive;
        words[1] = positive & missed;
        words[2] = positive & inside & ~missed;
    }
    return saw;
}

/* kept = sign * score >= limit, for a sign of 1 or -1. Returns whether a score is NaN. Compilers vectorise the loops. */
TARGET static int PATH(keep)(const void *scores, int single, int64_t count, double sign, double limit, uint8_t *kept) {
    int nan = 0;
    int64_t at = 0;
    if (single) {
        const float *x = (const float *)scores, narrow = (float)limit, factor = (float)sign;
        for (; at + 64 <= count && !PATH(suspect32)(x + at); at += 64) {
            for (int line = 0; line < 64; line += 16) crcx_prefetch((uintptr_t)(x + at + line) + CRCX_AHEAD);
            PATH(mark32)(x + at, factor, narrow, kept + at);
        }
        for (int64_t i = at; i < count; i++) nan |= x[i] != x[i], kept[i] = factor * x[i] >= narrow;
    } else {
        const double *x = (const double *)scores;
        for (; at + 64 <= count && !PATH(suspect64)(x + at); at += 64) {
            for (int line = 0; line < 64; line += 8) crcx_prefetch((uintptr_t)(x + at + line) + CRCX_AHEAD);
            PATH(mark64)(x + at, sign, limit, kept + at);
        }
        for (int64_t i = at; i < count; i++) nan |= x[i] != x[i], kept[i] = sign * x[i] >= limit;
    }
    return nan;
}

/* The same with a limit for each score, in the scores' type. */
TARGET static int PATH(keep_each)(const void *scores, int single, int64_t count, double sign, const void *limits,
                                  uint8_t *kept) {
    int nan = 0;
    if (single) {
        const float *x = (const float *)scores, *own = (const float *)limits, factor = (float)sign;
        for (int64_t i = 0; i < count; i++) nan |= x[i] != x[i], kept[i] = factor * x[i] >= own[i];
    } else {
        const double *x = (const double *)scores, *own = (const double *)limits;
        for (int64_t i = 0; i < count; i++) nan |= x[i] != x[i], kept[i] = sign * x[i] >= own[i];
    }
    return nan;
}

/* The sum of the scores, each rounded to a multiple of 2^-24, in those units; or -1 unless all lie in [+0, 1].
 * Adding 2^28 rounds a double so, and leaves the multiple in its last bits. */
TARGET static int64_t PATH(rounded_total)(const void *scores, int single, int64_t count) {
    const double shift = 268435456.0;
    uint64_t total = 0, of_shift, bits;
    memcpy(&of_shift, &shift, 8);
    if (single) {
        uint32_t most = 0, own;
        for (int64_t i = 0; i < count; i++) {
            const float x = ((const float *)scores)[i];
            const double shifted = x + shift;
            memcpy(&own, &x, 4), memcpy(&bits, &shifted, 8);
            most = own > most ? own : most, total += bits;
        }
        if (most > 0x3F800000) return -1; /* the bits of 1, above which lie those of NaN and of negative numbers */
    } else {
        uint64_t signs = 0, own;
        for (int64_t i = 0; i < count; i++) {
            const double x = ((const double *)scores)[i], shifted = x + shift;
            memcpy(&own, &x, 8), memcpy(&bits, &shifted, 8);
            signs |= own | (0x3FF0000000000000 - own), total += bits;
        }
        if (signs >> 63) return -1;
    }
    return (int64_t)(total - (uint64_t)count * of_shift);
}

TARGET static CRCX_INLINE const double *PATH(column)(const void *from, int single, int first, int stride, double *to) {
    if (!single && stride == 1) return (const double *)from;
    if (single) for (int i = 0; i < 64; i++) to[i] = ((const float *)from)[first + i * stride];
    else for (int i = 0; i < 64; i++) to[i] = ((const double *)from)[first + i * stride];
    return to;
}

/* Returns whether all are below 1e200 in size, with scales above 1e-100, so that a finite margin covers each. */
TARGET static int PATH(load_outputs)(crcx_outputs *to, const void *scores, int single, const void *targets,
                                     int single_targets, int quantiles, int has_scale) {
    const int stride = 1 + quantiles + has_scale;
    VEC sizes = PATH(splat)(0);
    double found[WIDTH], size = 0;
    for (int line = 0; line < 512; line += 64)
        crcx_prefetch((uintptr_t)scores + CRCX_AHEAD + line), crcx_prefetch((uintptr_t)targets + CRCX_AHEAD + line);
    const double *lower = PATH(column)(scores, single, 0, stride, to->copies[0]);
    const double *upper = quantiles ? PATH(column)(scores, single, 1, stride, to->copies[1]) : lower;
    const double *scale = has_scale ? PATH(column)(scores, single, quantiles + 1, stride, to->copies[2]) : crcx_ones;
    const double *y = PATH(column)(targets, single_targets, 0, 1, to->copies[3]);
    to->lower = lower, to->upper = upper, to->scale = scale, to->y = y;
    for (int i = 0; i < 64; i += WIDTH) {
        const VEC a = PATH(load)(lower + i), b = PATH(load)(upper + i), c = PATH(load)(y + i);
        const VEC squares = PATH(add)(PATH(add)(PATH(mul)(a, a), PATH(mul)(b, b)), PATH(mul)(c, c));
        sizes = PATH(add)(sizes, PATH(add)(squares, PATH(load)(scale + i)));
    }
    PATH(store)(found, sizes);
    for (int i = 0; i < WIDTH; i++) size += found[i];
    return size < 1e200 && !(has_scale && PATH(below64)(scale, 1e-100));
}

/* As bits, the targets outside their intervals. A difference of doubles has the sign that their comparison gives. */
TARGET static uint64_t PATH(uncovered)(const crcx_outputs *of, int side, double lam) {
    double room[64];
    for (int i = 0; i < 64; i += WIDTH) {
        const VEC margin = PATH(mul)(PATH(splat)(lam), PATH(load)(of->scale + i)), y = PATH(load)(of->y + i);
        const VEC above = PATH(sub)(y, PATH(sub)(PATH(load)(of->lower + i), margin));
        const VEC below = PATH(sub)(PATH(add)(PATH(load)(of->upper + i), margin), y);
        PATH(store)(room + i, side > 0 ? below : side < 0 ? above : PATH(min)(above, below));
    }
    return PATH(below64)(room, 0);
}

TARGET static void PATH(widen)(const uint16_t *halves, int64_t count, float *out) {
    int64_t at = 0;
    for (; at + 64 <= count; at += 64) PATH(widen64)(halves + at, out + at);
    for (; at < count; at++) out[at] = crcx_from_half(halves[at]);
}

#include "rough.h"
#include "tiles.h"

#undef VEC
#undef PATH
#undef TARGET
#undef WIDTH
