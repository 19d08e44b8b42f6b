/* The passes over class scores. Each works on all the rows of a block, one in each lane of a vector.
 * They copy the block's fields first, since a vector store might overwrite anything as far as a compiler knows. */
#define EACH_VECTOR for (int64_t row = 0, rows = block->rows; row < rows; row += WIDTH)
#define TILE(table) (block->table + crcx_place(row, K))
#define CELL(tile, k) ((tile) + (k) * CRCX_LANES)

/* The hull's entry for the true class, from s = weight * p class by class. It takes only the greatest s before the
 * label, the greatest up to it, and the greatest from it on. */
typedef struct { VEC label, position, before, upto, onwards; } PATH(hull);

TARGET static inline PATH(hull) PATH(begin_hull)(const int64_t *labels) {
    const VEC zero = PATH(splat)(0);
    const PATH(hull) begun = {PATH(from_whole)(labels), zero, zero, zero, zero};
    return begun;
}

TARGET static inline void PATH(add_to_hull)(PATH(hull) *hull, VEC p, double weight) {
    const VEC s = PATH(mul)(p, PATH(splat)(weight));
    hull->before = PATH(max)(PATH(only_if_greater)(hull->label, hull->position, s), hull->before);
    hull->onwards = PATH(max)(PATH(unless_greater)(hull->label, hull->position, s), hull->onwards);
    hull->upto = PATH(max)(PATH(unless_greater)(hull->position, hull->label, s), hull->upto);
    hull->position = PATH(add)(hull->position, PATH(splat)(1));
}

/* Or, if it `forces_start`, 0 for the top, whose s is above all before it and below none after it. */
TARGET static inline VEC PATH(hull_entry)(const PATH(hull) *hull, int forces_start) {
    const VEC zero = PATH(splat)(0), before = PATH(if_greater)(hull->label, zero, hull->before, PATH(splat)(-1));
    const VEC entry = PATH(max)(PATH(sub)(PATH(splat)(1), PATH(min)(hull->upto, hull->onwards)), zero);
    if (!forces_start) return entry;
    return PATH(if_greater)(hull->upto, before, PATH(only_if_greater)(hull->onwards, hull->upto, entry), entry);
}

/* Transposes rows into tiles, in the order of `columns` unless that is NULL. Spare lanes repeat the last row.
 * A row's doubt is 0 if it passes the checks. Returns whether there is any doubt.
 * With `weights`, it does the work of hull_points while it waits for memory. */
TARGET static CRCX_INLINE int PATH(load_rows)(crcx_block *block, const void *first, int single, const int64_t *columns,
                                              crcx_checks checks, const double *weights, double *points) {
    const int64_t K = block->K;
    const size_t item = single ? sizeof(float) : sizeof(double), bytes = (size_t)K * item;
    VEC doubts = PATH(splat)(0), a, b;
    double found[WIDTH];
    int doubted = 0;
    EACH_VECTOR {
        const char *starts[WIDTH];
        double *p = TILE(scores);
        VEC total = PATH(splat)(0), least = PATH(splat)(INFINITY);
        PATH(hull) hull = PATH(begin_hull)(block->labels + row);
        int64_t k = 0;
        for (int i = 0; i < WIDTH; i++) starts[i] = (const char *)first + (size_t)row * bytes + (size_t)i * bytes;
        if (row + WIDTH > rows)
            for (int i = (int)(rows - row); i < WIDTH; i++) starts[i] = starts[i - 1];
        const uintptr_t ahead = (uintptr_t)starts[0] + CRCX_LANES * bytes + CRCX_AHEAD;
        for (; !columns && k + 2 <= K; k += 2) {
            crcx_prefetch(ahead + (size_t)k * WIDTH * item);
            if (single) PATH(gather_two32)(starts, k, &a, &b);
            else PATH(gather_two64)(starts, k, &a, &b);
            PATH(store)(CELL(p, k), a), PATH(store)(CELL(p, k + 1), b);
            total = PATH(add)(total, PATH(add)(a, b)), least = PATH(min)(PATH(min)(a, b), least);
            if (weights) PATH(add_to_hull)(&hull, a, weights[k]), PATH(add_to_hull)(&hull, b, weights[k + 1]);
        }
        for (; k < K; k++) {
            const int64_t column = columns ? columns[k] : k;
            crcx_prefetch(ahead + (size_t)k * WIDTH * item);
            a = single ? PATH(gather32)(starts, column) : PATH(gather64)(starts, column);
            PATH(store)(CELL(p, k), a);
            total = PATH(add)(total, a), least = PATH(min)(a, least);
            if (weights) PATH(add_to_hull)(&hull, a, weights[k]);
        }
        if (weights) PATH(store)(points + row, PATH(hull_entry)(&hull, block->forces_start));
        VEC outside = PATH(sub)(total, PATH(min)(PATH(max)(total, PATH(splat)(checks.low)), PATH(splat)(checks.high)));
        VEC doubt = PATH(add)(outside, PATH(only_if_greater)(PATH(splat)(checks.floor), least, PATH(splat)(NAN)));
        PATH(store)(block->doubt + row, doubt);
        doubts = PATH(add)(doubts, PATH(max)(doubt, PATH(sub)(PATH(splat)(0), doubt))); /* NaN stays */
    }
    PATH(store)(found, doubts);
    for (int i = 0; i < WIDTH; i++) doubted |= found[i] != 0;
    return doubted;
}

/* A copy for each case, so that no loop tests for it. */
TARGET static int PATH(load_block)(crcx_block *block, const void *first, int single, const int64_t *columns,
                                   crcx_checks checks, const double *weights, double *points) {
    block->fetched = (uintptr_t)first + (size_t)((block->rows + CRCX_LANES) * block->K) * (single ? 4 : 8) + CRCX_AHEAD;
    block->pace = single ? WIDTH * 2 : WIDTH * 4;
    if (columns) return PATH(load_rows)(block, first, single, columns, checks, weights, points);
    if (weights && single) return PATH(load_rows)(block, first, 1, NULL, checks, weights, points);
    if (weights) return PATH(load_rows)(block, first, 0, NULL, checks, weights, points);
    return single ? PATH(load_rows)(block, first, 1, NULL, checks, NULL, NULL)
                  : PATH(load_rows)(block, first, 0, NULL, checks, NULL, NULL);
}

/* The first position of each row's greatest score, times its class's weight if there are any. */
TARGET static void PATH(find_tops)(crcx_block *block, const double *weights) {
    const int64_t K = block->K;
    EACH_VECTOR {
        const double *p = TILE(scores);
        VEC most = PATH(splat)(-INFINITY), top = PATH(splat)(0), position = top;
        for (int64_t k = 0; k < K; k++, position = PATH(add)(position, PATH(splat)(1))) {
            VEC x = PATH(load)(CELL(p, k));
            if (weights) x = PATH(mul)(x, PATH(splat)(weights[k]));
            top = PATH(max)(top, PATH(only_if_greater)(x, most, position));
            most = PATH(max)(x, most);
        }
        PATH(store)(block->top + row, top);
    }
}

/* exp(x) for x <= 0, as 2^n exp(r) with a Taylor series. Unlike libm's, its bits are the same everywhere.
 * Each step of a series waits for the last, so several go side by side. It overwrites a whole last batch. */
TARGET static inline void PATH(exp)(double *values, int64_t count) {
    static const double series[] = {1 / 479001600., 1 / 39916800., 1 / 3628800., 1 / 362880., 1 / 40320.,
                                    1 / 5040., 1 / 720., 1 / 120., 1 / 24., 1 / 6., 1 / 2., 1, 1};
    /* Adding 1.5 * 2^52 rounds to an integer; the offset of 64 keeps 2^n out of the subnormals. */
    const VEC rounder = PATH(splat)(6755399441055744.0 + 1023 + 64);
    for (double *at = values; at < values + count; at += CRCX_SERIES * WIDTH) {
        VEC r[CRCX_SERIES], sums[CRCX_SERIES];
        for (int j = 0; j < CRCX_SERIES; j++) {
            const VEC x = PATH(max)(PATH(load)(at + j * WIDTH), PATH(splat)(-746));
            const VEC biased = PATH(add)(PATH(mul)(x, PATH(splat)(1.4426950408889634)), rounder);
            const VEC n = PATH(sub)(biased, rounder);
            r[j] = PATH(sub)(x, PATH(mul)(n, PATH(splat)(0.6931471803691238)));
            r[j] = PATH(sub)(r[j], PATH(mul)(n, PATH(splat)(1.9082149292705877e-10)));
            sums[j] = PATH(splat)(1 / 6227020800.);
            PATH(store)(at + j * WIDTH, PATH(to_exponent)(biased));
        }
        CRCX_NOT_UNROLLED /* or compilers put the series one after another again */
        for (int i = 0; i < 13; i++)
            for (int j = 0; j < CRCX_SERIES; j++) sums[j] = PATH(add)(PATH(mul)(sums[j], r[j]), PATH(splat)(series[i]));
        for (int j = 0; j < CRCX_SERIES; j++) {
            const VEC scaled = PATH(mul)(sums[j], PATH(load)(at + j * WIDTH));
            PATH(store)(at + j * WIDTH, PATH(mul)(scaled, PATH(splat)(1 / 18446744073709551616.0)));
        }
    }
}

TARGET static void PATH(softmax)(crcx_block *block) {
    const int64_t K = block->K;
    EACH_VECTOR {
        double *p = TILE(scores);
        VEC most = PATH(splat)(-INFINITY);
        for (int64_t k = 0; k < K; k++) most = PATH(max)(PATH(load)(CELL(p, k)), most);
        for (int64_t k = 0; k < K; k++) PATH(store)(CELL(p, k), PATH(sub)(PATH(load)(CELL(p, k)), most));
    }
    PATH(exp)(block->scores, (block->rows + CRCX_LANES - 1) / CRCX_LANES * CRCX_LANES * K);
    EACH_VECTOR {
        double *p = TILE(scores);
        VEC total = PATH(splat)(0);
        for (int64_t k = 0; k < K; k++) total = PATH(add)(total, PATH(load)(CELL(p, k)));
        for (int64_t k = 0; k < K; k++) PATH(store)(CELL(p, k), PATH(div)(PATH(load)(CELL(p, k)), total));
    }
}

/* entry = max(0, 1 - q), where q is the lesser of two sweeps, one from each end: the running maxima of weight * p, or
 * without weights the running sums of p. The top is the first position of the greatest q. */
TARGET static void PATH(two_sided)(crcx_block *block, const double *weights) {
    const int64_t K = block->K;
    const uintptr_t pace = block->pace;
    uintptr_t fetched = block->fetched;
    const VEC zero = PATH(splat)(0), one = PATH(splat)(1);
    EACH_VECTOR {
        const double *p = TILE(scores);
        double *entries = TILE(entries);
        VEC sweep = zero, most = PATH(splat)(-1), top = zero, position = zero;
        for (int64_t k = K - 1; k >= 0; k--) {
            VEC x = PATH(load)(CELL(p, k));
            sweep = weights ? PATH(max)(PATH(mul)(x, PATH(splat)(weights[k])), sweep) : PATH(add)(sweep, x);
            PATH(store)(CELL(entries, k), sweep);
        }
        sweep = zero;
        for (int64_t k = 0; k < K; k++, position = PATH(add)(position, one)) {
            VEC x = PATH(load)(CELL(p, k));
            sweep = weights ? PATH(max)(PATH(mul)(x, PATH(splat)(weights[k])), sweep) : PATH(add)(sweep, x);
            crcx_prefetch(fetched += pace);
            VEC q = PATH(min)(sweep, PATH(load)(CELL(entries, k)));
            top = PATH(max)(top, PATH(only_if_greater)(q, most, position));
            most = PATH(max)(q, most);
            PATH(store)(CELL(entries, k), PATH(max)(PATH(sub)(one, q), zero));
        }
        PATH(store)(block->top + row, top);
    }
}

/* What two_sided gives for the true class alone, as hull_entry has it. Writes whole vectors to `points`. */
TARGET static void PATH(hull_points)(const crcx_block *block, const double *weights, double *points) {
    const int64_t K = block->K;
    EACH_VECTOR {
        const double *p = TILE(scores);
        PATH(hull) hull = PATH(begin_hull)(block->labels + row);
        for (int64_t k = 0; k < K; k++) PATH(add_to_hull)(&hull, PATH(load)(CELL(p, k)), weights[k]);
        PATH(store)(points + row, PATH(hull_entry)(&hull, block->forces_start));
    }
}

/* From the table of entries: each row's distance from its top to its label, and the label's entry, or 0 at the top. */
TARGET static void PATH(own_entries)(const crcx_block *block, double *distances, double *points) {
    const int64_t K = block->K;
    EACH_VECTOR {
        const double *entries = TILE(entries);
        const int64_t *y = block->labels + row;
        const VEC label = PATH(from_whole)(y), top = PATH(load)(block->top + row);
        const VEC distance = PATH(max)(PATH(sub)(label, top), PATH(sub)(top, label));
        double own[WIDTH];
        for (int i = 0; i < WIDTH; i++) own[i] = CELL(entries, y[i])[i];
        PATH(store)(distances + row, distance);
        PATH(store)(points + row, PATH(only_if_greater)(distance, PATH(splat)(0), PATH(load)(own)));
    }
}

/* For the 64 rows from `first` on: bit i says that there is such a row, whose point is not below the limit. */
TARGET static uint64_t PATH(rows_from)(const crcx_block *block, int64_t first, const double *points, double limit) {
    const int64_t rows = block->rows - first;
    return ~PATH(below64)(points + first, limit) & (rows < 64 ? ((uint64_t)1 << rows) - 1 : ~(uint64_t)0);
}

/* For each class on either side of the top: in `spare` the mass from it outwards, and in `entries` the sum of those
 * masses, which is the expected distance beyond its inner neighbour. */
TARGET static void PATH(tails)(crcx_block *block) {
    const int64_t K = block->K;
    const VEC zero = PATH(splat)(0), one = PATH(splat)(1);
    EACH_VECTOR {
        const double *p = TILE(scores);
        double *tails = TILE(spare), *distances = TILE(entries);
        VEC tail = zero, distance = zero, top = PATH(load)(block->top + row), position = PATH(splat)((double)(K - 1));
        for (int64_t k = 0; k < K; k++) {
            tail = PATH(add)(tail, PATH(load)(CELL(p, k))), distance = PATH(add)(distance, tail);
            PATH(store)(CELL(tails, k), tail), PATH(store)(CELL(distances, k), distance);
        }
        tail = distance = zero;
        for (int64_t k = K - 1; k > 0; k--, position = PATH(sub)(position, one)) {
            tail = PATH(add)(tail, PATH(load)(CELL(p, k))), distance = PATH(add)(distance, tail);
            PATH(store)(CELL(tails, k), PATH(if_greater)(position, top, tail, PATH(load)(CELL(tails, k))));
            PATH(store)(CELL(distances, k), PATH(if_greater)(position, top, distance, PATH(load)(CELL(distances, k))));
        }
    }
}

/* The last bits of each lane, which hold a small whole number once 2^52 is added. That is quicker than a conversion. */
TARGET static inline void PATH(to_whole)(VEC numbers, uint64_t *whole) {
    double each[WIDTH];
    PATH(store)(each, PATH(add)(numbers, PATH(splat)(4503599627370496.0)));
    for (int i = 0; i < WIDTH; i++) memcpy(whole + i, each + i, 8), whole[i] &= 0xFFFFFFFF;
}

/* Where each lane's own class lies in a tile. */
TARGET static inline void PATH(cells_of)(const double *tile, VEC positions, const char **cells) {
    uint64_t each[WIDTH];
    PATH(to_whole)(positions, each);
    for (int i = 0; i < WIDTH; i++) cells[i] = (const char *)(CELL(tile, each[i]) + i);
}

/* One step of the greedy rules for a vector of rows. Returns whether any has grown. `spare` says which neighbour joins.
 * For divergence, the expected distance outside [l, u] is that in the entries of l - 1 and u + 1, until they join. */
TARGET static CRCX_INLINE int PATH(add_neighbours)(crcx_block *block, int64_t row, const double *limits, int to_labels,
                                                   double *masses, double *lows, double *highs) {
    const int64_t K = block->K, to_entries = block->entries - block->spare;
    const VEC zero = PATH(splat)(0), one = PATH(splat)(1), none = PATH(splat)(-1), last = PATH(splat)((double)(K - 1));
    const VEC low = PATH(load)(lows + row), high = PATH(load)(highs + row);
    const VEC below = PATH(max)(PATH(sub)(low, one), zero), above = PATH(min)(PATH(add)(high, one), last);
    const char *lefts[WIDTH], *rights[WIDTH];
    double each[WIDTH];
    VEC entry;
    PATH(cells_of)(TILE(spare), below, lefts), PATH(cells_of)(TILE(spare), above, rights);
    const VEC left = PATH(if_greater)(low, zero, PATH(gather64)(lefts, 0), none);
    const VEC right = PATH(if_greater)(last, high, PATH(gather64)(rights, 0), none), pull = PATH(max)(left, right);
    if (masses) {
        entry = PATH(min)(PATH(load)(masses + row), one);
    } else {
        entry = PATH(add)(PATH(only_if_greater)(low, zero, PATH(gather64)(lefts, to_entries)),
                          PATH(only_if_greater)(last, high, PATH(gather64)(rights, to_entries)));
        entry = PATH(max)(PATH(sub)(one, PATH(div)(entry, last)), zero);
    }
    VEC step = PATH(only_if_greater)(pull, none, one);
    if (limits) step = PATH(unless_greater)(entry, PATH(load)(limits + row), step);
    if (to_labels) {
        const VEC label = PATH(from_whole)(block->labels + row);
        step = PATH(only_if_greater)(PATH(max)(PATH(sub)(low, label), PATH(sub)(label, high)), zero, step);
    }
    const VEC rightwards = PATH(only_if_greater)(right, left, step);
    PATH(store)(lows + row, PATH(sub)(low, PATH(sub)(step, rightwards)));
    PATH(store)(highs + row, PATH(add)(high, rightwards));
    if (masses) PATH(store)(masses + row, PATH(add)(PATH(load)(masses + row), PATH(mul)(pull, step)));
    if (!limits) { /* a row that has stopped writes to its top, whose entry means nothing */
        const VEC joining = PATH(if_greater)(right, left, above, below);
        PATH(cells_of)(TILE(entries), PATH(if_greater)(step, zero, joining, PATH(load)(block->top + row)), lefts);
        PATH(store)(each, entry);
        for (int i = 0; i < WIDTH; i++) *(double *)lefts[i] = each[i];
    }
    return PATH(any_above_zero)(step);
}

/* Grows each interval from its top while the next entry is within the row's limit. Without limits it writes the entries,
 * for all classes or `to_labels`. It needs the tops, and without weights the tails.
 * The vectors take a step in turn, so that no branch depends on when one of them stops. */
TARGET static void PATH(grow)(crcx_block *block, const double *weights, const double *limits, int to_labels,
                              double *lows, double *highs) {
    const int64_t K = block->K;
    int64_t growing[CRCX_MOST_ROWS], count = 0;
    double masses[CRCX_MOST_ROWS];
    EACH_VECTOR {
        const VEC top = PATH(load)(block->top + row);
        VEC most = PATH(splat)(0);
        for (int64_t k = 0; weights && k < K; k++) {
            const VEC s = PATH(mul)(PATH(load)(CELL(TILE(scores), k)), PATH(splat)(weights[k]));
            PATH(store)(CELL(TILE(spare), k), s), most = PATH(max)(s, most);
        }
        PATH(store)(masses + row, most), PATH(store)(lows + row, top), PATH(store)(highs + row, top);
        growing[count++] = row;
    }
    while (count) {
        const int64_t before = count;
        count = 0;
        for (int64_t i = 0; i < before; i++) {
            const int64_t row = growing[count] = growing[i];
            count += PATH(add_neighbours)(block, row, limits, to_labels, weights ? masses : NULL, lows, highs);
        }
    }
}

/* From the outer end: the most expected cost that a class, or one beyond it, saves over its inner neighbour. */
TARGET static inline void PATH(greatest_gains)(const double *p, const double *costs, int64_t K, int64_t outer,
                                               int64_t inwards, double *gains) {
    VEC greatest = PATH(splat)(0);
    int64_t k = outer;
    for (int64_t done = 0; done < K - 1; done++, k += inwards) {
        VEC gain = PATH(splat)(0);
        for (int64_t y = outer; y != k + inwards; y += inwards) {
            const double saved = costs[y * K + k + inwards] - costs[y * K + k];
            gain = PATH(add)(gain, PATH(mul)(PATH(load)(CELL(p, y)), PATH(splat)(saved)));
        }
        greatest = PATH(max)(gain, greatest);
        PATH(store)(CELL(gains, k), greatest);
    }
    PATH(store)(CELL(gains, k), PATH(splat)(0));
}

/* For a table costs[true][said]: entry = max(0, 1 - gain / step). The top is the first position of the least
 * expected cost. */
TARGET static void PATH(by_cost)(crcx_block *block, const double *costs, double step) {
    const int64_t K = block->K;
    const VEC zero = PATH(splat)(0), one = PATH(splat)(1);
    EACH_VECTOR {
        const double *p = TILE(scores);
        double *entries = TILE(entries), *spare = TILE(spare);
        VEC least = PATH(splat)(INFINITY), best = zero, position = zero;
        PATH(greatest_gains)(p, costs, K, 0, 1, entries);
        PATH(greatest_gains)(p, costs, K, K - 1, -1, spare);
        for (int64_t k = 0; k < K; k++) {
            VEC expected = zero;
            for (int64_t y = 0; y < K; y++)
                expected = PATH(add)(expected, PATH(mul)(PATH(load)(CELL(p, y)), PATH(splat)(costs[y * K + k])));
            best = PATH(if_greater)(least, expected, position, best);
            least = PATH(min)(expected, least), position = PATH(add)(position, one);
        }
        PATH(store)(block->top + row, best);
        position = zero;
        for (int64_t k = 0; k < K; k++, position = PATH(add)(position, one)) {
            VEC gain = PATH(if_greater)(best, position, PATH(load)(CELL(entries, k)), PATH(load)(CELL(spare, k)));
            PATH(store)(CELL(entries, k), PATH(max)(PATH(sub)(one, PATH(div)(gain, PATH(splat)(step))), zero));
        }
    }
}

/* The least interval that holds the top, and each class whose entry is at most its row's limit. */
TARGET static void PATH(find_ends)(const crcx_block *block, const double *limits, double *lows, double *highs) {
    const int64_t K = block->K;
    const VEC zero = PATH(splat)(0), one = PATH(splat)(1), last = PATH(splat)((double)(K - 1));
    EACH_VECTOR {
        const double *entries = TILE(entries);
        const VEC limit = PATH(load)(limits + row), top = PATH(load)(block->top + row);
        VEC high = top, from_last = PATH(sub)(last, top), position = zero;
        for (int64_t k = 0; k < K; k++, position = PATH(add)(position, one)) {
            VEC entry = PATH(load)(CELL(entries, k));
            high = PATH(max)(PATH(unless_greater)(entry, limit, position), high);
            from_last = PATH(max)(PATH(unless_greater)(entry, limit, PATH(sub)(last, position)), from_last);
        }
        PATH(store)(lows + row, PATH(sub)(last, from_last)), PATH(store)(highs + row, high);
    }
}

/* With a limit for each class and end. Rows lie `row_step` apart in those. Unless it `forces_start`, the top is in only
 * where no class joins. */
TARGET static void PATH(find_ends_by_class)(const crcx_block *block, const double *below, const double *above,
                                            int64_t row_step, int forces_start, double *lows, double *highs) {
    const int64_t K = block->K;
    const VEC zero = PATH(splat)(0), one = PATH(splat)(1), count = PATH(splat)((double)K);
    EACH_VECTOR {
        const double *entries = TILE(entries);
        const char *own_below[WIDTH], *own_above[WIDTH];
        VEC high = zero, from_end = zero, position = zero;
        for (int i = 0; i < WIDTH; i++) {
            const int64_t at = (row + i < rows ? row + i : row) * row_step;
            own_below[i] = (const char *)(below + at), own_above[i] = (const char *)(above + at);
        }
        for (int64_t k = 0; k < K; k++, position = PATH(add)(position, one)) {
            const VEC entry = PATH(load)(CELL(entries, k));
            const VEC to_low = row_step ? PATH(gather64)(own_below, k) : PATH(splat)(below[k]);
            const VEC to_high = row_step ? PATH(gather64)(own_above, k) : PATH(splat)(above[k]);
            from_end = PATH(max)(PATH(unless_greater)(entry, to_low, PATH(sub)(count, position)), from_end);
            high = PATH(max)(PATH(unless_greater)(entry, to_high, position), high);
        }
        const VEC top = PATH(load)(block->top + row), low = PATH(sub)(count, from_end);
        const VEC joined = forces_start ? zero : from_end;
        PATH(store)(lows + row, PATH(if_greater)(joined, zero, low, PATH(min)(low, top)));
        PATH(store)(highs + row, PATH(if_greater)(joined, zero, high, PATH(max)(high, top)));
    }
}

#undef CELL
#undef TILE
#undef EACH_VECTOR
