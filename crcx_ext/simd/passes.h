/* The passes that touch every score, written once in the vocabulary of portable.h.
 * Included once for each path. `single` says that the scores are float32, not float64. */
#define VEC PATH(vec)
#define EACH_VECTOR for (int lane = 0; lane < CRCX_LANES; lane += WIDTH)
#define CELL(tile, k) ((tile) + (k) * CRCX_LANES + lane)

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

/* kept = score >= limit. Returns whether a score is NaN. Compilers vectorise these loops. */
TARGET static int PATH(keep)(const void *scores, int single, int64_t count, double limit, uint8_t *kept) {
    int nan = 0;
    if (single) {
        const float *x = (const float *)scores, narrow = (float)limit;
        for (int64_t i = 0; i < count; i++) nan |= x[i] != x[i], kept[i] = x[i] >= narrow;
    } else {
        const double *x = (const double *)scores;
        for (int64_t i = 0; i < count; i++) nan |= x[i] != x[i], kept[i] = x[i] >= limit;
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

TARGET static void PATH(widen)(const uint16_t *halves, int64_t count, float *out) {
    int64_t at = 0;
    for (; at + 64 <= count; at += 64) PATH(widen64)(halves + at, out + at);
    for (; at < count; at++) out[at] = crcx_from_half(halves[at]);
}

/* Transposes rows into a tile, in the order of `columns`. Short tiles repeat their last row. */
TARGET static void PATH(load_tile)(const void *first, int single, int64_t rows, int64_t K,
                                   const int64_t *columns, double *tile) {
    const size_t bytes = CRCX_LANES * (size_t)K * (single ? sizeof(float) : sizeof(double));
    for (size_t line = 0; line < bytes; line += 64) crcx_prefetch((uintptr_t)first + bytes + 1024 + line);
    EACH_VECTOR {
        const float *narrow[WIDTH];
        const double *wide[WIDTH];
        for (int i = 0; i < WIDTH; i++) {
            int64_t start = (lane + i < rows ? lane + i : rows - 1) * K;
            if (single) narrow[i] = (const float *)first + start;
            else wide[i] = (const double *)first + start;
        }
        if (single) for (int64_t k = 0; k < K; k++) PATH(store)(CELL(tile, k), PATH(gather32)(narrow, columns[k]));
        else for (int64_t k = 0; k < K; k++) PATH(store)(CELL(tile, k), PATH(gather64)(wide, columns[k]));
    }
}

/* Four tile rows of facts: the sum from the left, the least, the greatest, and its first position. */
TARGET static void PATH(survey)(const double *tile, int64_t K, double *facts) {
    EACH_VECTOR {
        VEC total = PATH(load)(CELL(tile, 0)), least = total, most = total;
        VEC top = PATH(splat)(0), position = top;
        for (int64_t k = 1; k < K; k++) {
            VEC x = PATH(load)(CELL(tile, k));
            position = PATH(add)(position, PATH(splat)(1));
            top = PATH(if_greater)(x, most, position, top);
            total = PATH(add)(total, x), least = PATH(min)(x, least), most = PATH(max)(x, most);
        }
        PATH(store)(CELL(facts, 0), total), PATH(store)(CELL(facts, 1), least);
        PATH(store)(CELL(facts, 2), most), PATH(store)(CELL(facts, 3), top);
    }
}

/* exp(x) for x <= 0, as 2^n exp(r) with a Taylor series. Unlike libm's, its bits are the same everywhere. */
TARGET static inline VEC PATH(exp)(VEC x) {
    static const double series[] = {1 / 479001600., 1 / 39916800., 1 / 3628800., 1 / 362880., 1 / 40320.,
                                    1 / 5040., 1 / 720., 1 / 120., 1 / 24., 1 / 6., 1 / 2., 1, 1};
    /* Adding 1.5 * 2^52 rounds to an integer; the offset of 64 keeps 2^n out of the subnormals. */
    const VEC rounder = PATH(splat)(6755399441055744.0 + 1023 + 64);
    x = PATH(max)(x, PATH(splat)(-746));
    VEC biased = PATH(add)(PATH(mul)(x, PATH(splat)(1.4426950408889634)), rounder);
    VEC n = PATH(sub)(biased, rounder), sum = PATH(splat)(1 / 6227020800.);
    VEC r = PATH(sub)(x, PATH(mul)(n, PATH(splat)(0.6931471803691238)));
    r = PATH(sub)(r, PATH(mul)(n, PATH(splat)(1.9082149292705877e-10)));
    for (int i = 0; i < 13; i++) sum = PATH(add)(PATH(mul)(sum, r), PATH(splat)(series[i]));
    return PATH(mul)(PATH(mul)(sum, PATH(to_exponent)(biased)), PATH(splat)(1 / 18446744073709551616.0));
}

TARGET static void PATH(softmax)(double *tile, int64_t K, const double *greatest) {
    EACH_VECTOR {
        VEC most = PATH(load)(CELL(greatest, 0)), total = PATH(splat)(0);
        for (int64_t k = 0; k < K; k++) {
            VEC x = PATH(exp)(PATH(sub)(PATH(load)(CELL(tile, k)), most));
            PATH(store)(CELL(tile, k), x);
            total = PATH(add)(total, x);
        }
        for (int64_t k = 0; k < K; k++) PATH(store)(CELL(tile, k), PATH(div)(PATH(load)(CELL(tile, k)), total));
    }
}

/* entry = max(0, 1 - q), where q is the lesser of two sweeps over weight * p, one from each end:
 * running sums or running maxima. `start` receives the first position of the greatest q. */
TARGET static void PATH(two_sided)(const double *tile, const double *weights, int64_t K, int sums,
                                   double *entries, double *start) {
    const VEC zero = PATH(splat)(0), one = PATH(splat)(1);
    EACH_VECTOR {
        VEC sweep = zero, most = PATH(splat)(-1), top = zero, position = zero;
        for (int64_t k = K - 1; k >= 0; k--) {
            VEC x = PATH(mul)(PATH(load)(CELL(tile, k)), PATH(splat)(weights[k]));
            sweep = sums ? PATH(add)(sweep, x) : PATH(max)(x, sweep);
            PATH(store)(CELL(entries, k), sweep);
        }
        sweep = zero;
        for (int64_t k = 0; k < K; k++) {
            VEC x = PATH(mul)(PATH(load)(CELL(tile, k)), PATH(splat)(weights[k]));
            sweep = sums ? PATH(add)(sweep, x) : PATH(max)(x, sweep);
            VEC q = PATH(min)(sweep, PATH(load)(CELL(entries, k)));
            top = PATH(if_greater)(q, most, position, top);
            most = PATH(max)(q, most), position = PATH(add)(position, one);
            PATH(store)(CELL(entries, k), PATH(max)(PATH(sub)(one, q), zero));
        }
        PATH(store)(CELL(start, 0), top);
    }
}

/* From the outer end: the most expected cost that a class, or one beyond it, saves over its inner neighbour. */
TARGET static inline void PATH(greatest_gains)(const double *tile, const double *costs, int64_t K, int64_t outer,
                                               int64_t inwards, double *gains) {
    EACH_VECTOR {
        VEC greatest = PATH(splat)(0);
        int64_t k = outer;
        for (int64_t done = 0; done < K - 1; done++, k += inwards) {
            VEC gain = PATH(splat)(0);
            for (int64_t y = outer; y != k + inwards; y += inwards) {
                const double saved = costs[y * K + k + inwards] - costs[y * K + k];
                gain = PATH(add)(gain, PATH(mul)(PATH(load)(CELL(tile, y)), PATH(splat)(saved)));
            }
            greatest = PATH(max)(gain, greatest);
            PATH(store)(CELL(gains, k), greatest);
        }
        PATH(store)(CELL(gains, k), PATH(splat)(0));
    }
}

/* For a table costs[true][said]: entry = max(0, 1 - gain / step). `start` receives the first position of the least
 * expected cost. */
TARGET static void PATH(by_cost)(const double *tile, const double *costs, int64_t K, double step, double *entries,
                                 double *spare, double *start) {
    const VEC zero = PATH(splat)(0), one = PATH(splat)(1);
    PATH(greatest_gains)(tile, costs, K, 0, 1, entries);
    PATH(greatest_gains)(tile, costs, K, K - 1, -1, spare);
    EACH_VECTOR {
        VEC least = PATH(splat)(INFINITY), best = zero, position = zero;
        for (int64_t k = 0; k < K; k++) {
            VEC expected = zero;
            for (int64_t y = 0; y < K; y++)
                expected = PATH(add)(expected, PATH(mul)(PATH(load)(CELL(tile, y)), PATH(splat)(costs[y * K + k])));
            best = PATH(if_greater)(least, expected, position, best);
            least = PATH(min)(expected, least), position = PATH(add)(position, one);
        }
        PATH(store)(CELL(start, 0), best);
        position = zero;
        for (int64_t k = 0; k < K; k++, position = PATH(add)(position, one)) {
            VEC gain = PATH(if_greater)(best, position, PATH(load)(CELL(entries, k)), PATH(load)(CELL(spare, k)));
            PATH(store)(CELL(entries, k), PATH(max)(PATH(sub)(one, PATH(div)(gain, PATH(splat)(step))), zero));
        }
    }
}

#undef CELL
#undef EACH_VECTOR
#undef VEC
#undef PATH
#undef TARGET
#undef WIDTH
