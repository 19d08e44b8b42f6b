/* The softmax in float32, with a bound on its error, which settles all rows but those near a threshold.
 * The loops are for compilers to vectorise, so the bits may differ between them. No result depends on those.
 * Sums start from 0 * x, since compilers clear an array with an instruction that takes as long as a pass. */

/* For x <= 0, as a power of 2 that is at least -100. NaN stays. */
TARGET static inline float PATH(rough_exponent)(float x) {
    const float power = x * 1.44269504f;
    return -100 > power ? -100 : power;
}

/* With the roundings before it, the series is within 3e-5 of exp(x), relatively. */
TARGET static inline float PATH(rough_power)(float exponent) {
    static const float series[] = {0.00961813f, 0.05550411f, 0.24022651f, 0.69314718f, 1}; /* of 2^r */
    const float rounder = 12582912.0f + 127; /* as in exp */
    const float biased = exponent + rounder, r = exponent - (biased - rounder);
    float sum = 0.00133336f, power;
    uint32_t bits;
    for (int j = 0; j < 5; j++) sum = sum * r + series[j];
    memcpy(&bits, &biased, 4), bits <<= 23, memcpy(&power, &bits, 4);
    return sum * power;
}

/* log(sum(exp(x))) of at least 64 logits, to within 1e-4 + 1e-8 count, or NaN. */
TARGET static double PATH(rough_log_total)(const float *x, int64_t count) {
    float mosts[64], sums[64] = {0}, terms[64], most = -INFINITY, total = 0;
    for (int i = 0; i < 64; i++) mosts[i] = -INFINITY;
    for (int64_t at = 0; at < count; at += 64) {
        const float *part = x + (at + 64 <= count ? at : count - 64);
        for (int i = 0; i < 64; i++) mosts[i] = part[i] > mosts[i] ? part[i] : mosts[i];
    }
    for (int i = 0; i < 64; i++) most = mosts[i] > most ? mosts[i] : most;
    for (int64_t at = 0; at < count; at += 64) {
        const int64_t first = at + 64 <= count ? at : count - 64;
        for (int line = 0; line < 64; line += 16) crcx_prefetch((uintptr_t)(x + first) + 4 * (size_t)(count + line));
        for (int i = 0; i < 64; i++) terms[i] = PATH(rough_exponent)(x[first + i] - most);
        for (int64_t i = 0; i < at - first; i++) terms[i] = -100; /* these have counted */
        for (int i = 0; i < 64; i++) sums[i] += PATH(rough_power)(terms[i]);
    }
    for (int i = 0; i < 32; i++) sums[i] += sums[32 + i];
    for (int i = 0; i < 32; i++) total += sums[i];
    return fabs(most) < 1e6 ? most + log(total) : NAN;
}

TARGET static inline void PATH(column32)(const float *from, int64_t stride, float *to) {
    for (int at = 0; at < 64; at += 8, from += 8 * stride)
        for (int i = 0; i < 8; i++) memcpy(to + at + i, from + i * stride, 4);
}

/* Of 64 rows of few logits, in the order of `columns`: exp(x - max(x)) class by class, and each row's sum. */
TARGET static inline void PATH(rough_terms)(const float *logits, int64_t K, const int64_t *columns,
                                            float (*terms)[64], float *totals) {
    float mosts[64];
    for (int64_t k = 0; k < K; k++) PATH(column32)(logits + columns[k], K, terms[k]);
    for (int i = 0; i < 64; i++) mosts[i] = terms[0][i];
    for (int64_t k = 1; k < K; k++)
        for (int i = 0; i < 64; i++) mosts[i] = mosts[i] > terms[k][i] ? mosts[i] : terms[k][i];
    for (int i = 0; i < 64; i++) totals[i] = 0 * mosts[i];
    for (int64_t k = 0; k < K; k++) {
        const uintptr_t ahead = (uintptr_t)logits + 256 * (size_t)(2 * K + k);
        for (int line = 0; line < 256; line += 64) crcx_prefetch(ahead + line);
        for (int i = 0; i < 64; i++) terms[k][i] = PATH(rough_exponent)(terms[k][i] - mosts[i]);
        for (int i = 0; i < 64; i++) totals[i] += terms[k][i] = PATH(rough_power)(terms[k][i]);
    }
}

/* From those terms to heights: weight * p, or without weights the q of two_sided. Also each row's greatest. */
TARGET static inline void PATH(rough_heights)(float (*heights)[64], int64_t K, const double *weights,
                                              const float *totals, float *greatest) {
    float tails[CRCX_FEW_CLASSES][64], sums[64], scales[64];
    for (int i = 0; i < 64; i++) scales[i] = 1 / totals[i], sums[i] = greatest[i] = 0 * totals[i];
    for (int64_t k = K - 1; k >= 0 && !weights; k--)
        for (int i = 0; i < 64; i++) tails[k][i] = sums[i] += heights[k][i];
    for (int i = 0; i < 64; i++) sums[i] = greatest[i];
    for (int64_t k = 0; k < K; k++) {
        const float weight = weights ? (float)weights[k] : 1;
        for (int i = 0; i < 64 && !weights; i++) {
            sums[i] += heights[k][i];
            heights[k][i] = sums[i] < tails[k][i] ? sums[i] : tails[k][i];
        }
        for (int i = 0; i < 64; i++) {
            heights[k][i] *= weight * scales[i];
            greatest[i] = heights[k][i] > greatest[i] ? heights[k][i] : greatest[i];
        }
    }
}

/* Of a word that a float holds exactly. Vectors can convert, but not count bits. */
TARGET static inline int32_t PATH(highest_bit)(int32_t word) {
    const float value = (float)word;
    int32_t bits;
    memcpy(&bits, &value, 4);
    return (bits >> 23) - 127;
}

TARGET static inline int32_t PATH(nearest_within)(int32_t set, int32_t position) {
    const int32_t low = PATH(highest_bit)(set & -set), high = PATH(highest_bit)(set);
    position = position > low ? position : low;
    return position < high ? position : high;
}

/* The intervals of 64 rows, by the rules of two_sided. A row is in doubt unless its interval is surely the same from
 * just below t = low up to high. With `labels`, what must be sure is its top, and its interval's class that is nearest
 * the label. `error` is relative, in a probability. Returns whether all the rows have a softmax. */
TARGET static int PATH(rough_ends)(const float *logits, int64_t K, const int64_t *columns, const double *weights,
                                   double low, double high, double error, const int64_t *labels, crcx_ends *ends) {
    const double rounding = 1e-15; /* more than that of 1 - height, and than what the least exponent adds */
    const float may_join = (float)((1 - high) * (1 - error) - rounding);
    const float joins = (float)((1 - low) * (1 + error) + rounding);
    float heights[CRCX_FEW_CLASSES][64], totals[64], tops[64];
    int32_t near_top[64], maybe[64], surely[64], saw_nan = 0; /* the arrays have a bit for each class */
    PATH(rough_terms)(logits, K, columns, heights, totals);
    PATH(rough_heights)(heights, K, weights, totals, tops);
    for (int i = 0; i < 64; i++) {
        saw_nan |= near_top[i] = maybe[i] = surely[i] = totals[i] != totals[i];
        tops[i] = tops[i] * (float)(1 - error) - (float)rounding;
    }
    for (int64_t k = 0; k < K; k++) {
        const int32_t bit = (int32_t)1 << k;
        for (int i = 0; i < 64; i++) {
            near_top[i] |= bit & -(heights[k][i] >= tops[i]);
            maybe[i] |= bit & -(heights[k][i] >= may_join), surely[i] |= bit & -(heights[k][i] > joins);
        }
    }
    for (int i = 0; i < 64; i++) { /* the top is in, and is among any that surely join */
        const int32_t none_join = -(surely[i] == 0);
        maybe[i] |= near_top[i] & none_join, surely[i] |= near_top[i] & -near_top[i] & none_join;
    }
    for (int i = 0; i < 64 && !labels; i++) {
        ends->lows[i] = PATH(nearest_within)(surely[i], 0), ends->highs[i] = PATH(highest_bit)(surely[i]);
        ends->doubts[i] = maybe[i] != surely[i];
    }
    for (int i = 0; i < 64 && labels; i++) {
        const int32_t label = (int32_t)labels[i], nearest = PATH(nearest_within)(surely[i], label);
        ends->tops[i] = PATH(highest_bit)(near_top[i]), ends->nearest[i] = nearest;
        ends->doubts[i] = (nearest != PATH(nearest_within)(maybe[i], label)) | ((near_top[i] & (near_top[i] - 1)) != 0);
    }
    return !saw_nan;
}
