# Sets of classes: by a cut-off on the score, the same with the top class always in, or adaptive (APS).

cdef enum:
    CUTOFF, NONEMPTY, APS

cdef enum:
    BINADES = 24
    MANY_CLASSES = 64  # the fewest that crcx_rough_log_total takes

SET_RULES = {"cutoff": CUTOFF, "nonempty": NONEMPTY, "aps": APS}


cdef inline double cutoff_entry(Tiles tiles, int rule, int64_t row, int64_t k) noexcept nogil:
    cdef double score = tiles.block.scores[tiles.place(row) + k * LANES]
    return choose((rule == NONEMPTY) & (k == tiles.top(row)) & (score > -INFINITY), -INFINITY, -score)


cdef inline int64_t rank_classes(const double* scores, int64_t K, double least, int64_t tied_before,
                                 Sorter sorter) noexcept nogil:
    """Order the classes above `least`, and those equal to it left of `tied_before`. Ties rank by column."""
    cdef int64_t count = 0, k
    cdef double p
    for k in range(K):
        p = scores[k * LANES]
        sorter.events[count].low = k
        count += (p > least) | ((p == least) & (k < tied_before))
    for k in range(count):
        sorter.events[k] = ranked(scores[sorter.events[k].low * LANES], sorter.events[k].low)
    sorter.sort(count)
    return count


cdef inline double too_unlikely(const double* scores, int64_t K, double limit) noexcept nogil:
    """The classes above this probability have more mass than the limit, so no other joins. -1 if none is found."""
    cdef double masses[2][BINADES]  # by how many halvings below 2 a probability lies; twice, so that sums seldom wait
    cdef double mass = 0
    cdef int64_t k
    if K < BINADES or not limit < 1:
        return -1
    memset(masses, 0, sizeof(masses))
    for k in range(K):
        masses[k & 1][min(1023 - (bits_of(scores[k * LANES]) << 1 >> 53), <uint64_t>BINADES - 1)] += scores[k * LANES]
    for k in range(BINADES - 1):
        mass += masses[0][k] + masses[1][k]
        if mass > limit + ROUNDING:
            return nextafter(ldexp(1, -k), 0)
    return -1


cdef inline bint can_be_rough(Tiles tiles, int rule) noexcept nogil:
    """Then a softmax in float32 settles all rows but those near a threshold."""
    cdef bint are_plain_logits = tiles.kind == LOGITS and tiles.scores.single and tiles.are_in_order
    return rule == CUTOFF and are_plain_logits and MANY_CLASSES <= tiles.K <= 1 << 20


@cython.final
@cython.auto_pickle(False)
cdef class MiscoverageEntries(Entries):
    cdef int rule
    cdef Sorter sorter
    cdef Tiles near  # room for the rows that need the exact softmax, if the others can do without

    def __cinit__(self, Tiles tiles not None, rule_name):
        self.rule, self.sorter = SET_RULES[rule_name], Sorter(tiles.K)
        self.tiles = tiles
        if can_be_rough(tiles, self.rule):
            self.near = Tiles(zeros((tiles.rows_at_once, tiles.K), FLOAT32), np.arange(tiles.K, dtype=INT64), "logits")

    cdef int64_t find_roughly(self, int64_t first, const int64_t* labels) except -1 nogil:
        """As `find`, up to the first row that is unusual."""
        cdef Block* block = &self.tiles.block
        cdef int64_t[MOST_ROWS] places
        cdef int64_t K = block.K, count = 0, held = 0, y, i
        cdef const float* logits
        cdef double p, error = roughness(K)
        while count < min(self.tiles.rows - first, <int64_t>MOST_ROWS) and held < self.near.rows:
            logits, y = <const float*>self.tiles.scores.data + (first + count) * K, labels[first + count]
            p = exp(logits[y] - crcx_rough_log_total(logits, K)) if 0 <= y < K else NAN
            if not p > 1e-300:
                break
            if -p * (1 + error) <= self.high and self.low <= -p * (1 - error):
                memcpy(<float*>self.near.scores.data + held * K, logits, K * sizeof(float))
                places[held] = count
                held += 1
            self.points[count], block.labels[count] = -p, y
            count += 1
        if held:
            self.near.load(0)
        for i in range(held):
            self.points[places[i]] = cutoff_entry(self.near, CUTOFF, i, block.labels[places[i]])
        block.rows = count
        return count

    cdef int64_t find(self, int64_t first, const int64_t* labels) except -1 nogil:
        cdef Block* block = &self.tiles.block
        cdef const double* scores
        cdef int64_t row, y, i
        cdef double mass
        if self.near is not None and (self.low > -1 or self.high < 0) and self.find_roughly(first, labels):
            return block.rows
        Entries.find(self, first, labels)
        if self.rule == NONEMPTY:
            crcx_find_tops(block, NULL)
        if self.rule != APS:
            for row in range(block.rows):
                self.points[row] = cutoff_entry(self.tiles, self.rule, row, block.labels[row])
            return block.rows
        for row in range(block.rows):
            scores, y, mass = block.scores + self.tiles.place(row), block.labels[row], 0
            for i in range(rank_classes(scores, block.K, scores[y * LANES], y, self.sorter)):
                mass -= from_key(self.sorter.events[i].key)
            self.points[row] = min(mass, 1.0)
        return block.rows


cdef bint keep_roughly(const float* logits, int64_t K, double least, uint8_t* kept, uint8_t* spare) noexcept nogil:
    """Mark the classes with at least that probability. Returns False if that takes the exact softmax."""
    cdef Scores row = Scores(logits, True, K)
    cdef double cut = crcx_rough_log_total(logits, K) + log(least) if least > 1e-300 else NAN
    if cut != cut:
        return False
    keep_run(row, 0, K, cut + roughness(K), kept)
    keep_run(row, 0, K, cut - roughness(K), spare)
    return memcmp(kept, spare, K) == 0


def miscoverage_sets(Tiles tiles not None, rule_name, thresholds, out):
    """Mark each class whose entry point is at or below its own limit, given in t."""
    cdef int rule = SET_RULES[rule_name]
    cdef Limits limits = read_limits(thresholds, tiles.rows, tiles.K)
    cdef uint8_t* kept = <uint8_t*>writable(out, BOOL, tiles.rows * tiles.K)
    cdef Sorter sorter = Sorter(tiles.K)
    cdef int64_t first = 0, K = tiles.K, count, row, k, i
    cdef const double* scores
    cdef const double* own
    cdef double mass, limit
    cdef bint is_rough = can_be_rough(tiles, rule) and not limits.class_step
    spare_memory = empty(K, BOOL)
    cdef uint8_t* spare = <uint8_t*>address(spare_memory)
    with nogil:
        while first < tiles.rows:
            if is_rough and keep_roughly(<const float*>tiles.scores.data + first * K, K, -limit_at(limits, first, 0),
                                         kept, spare):
                first += 1
                kept += K
                continue
            count = tiles.load(first)
            if rule == NONEMPTY:
                crcx_find_tops(&tiles.block, NULL)
            for row in range(count):
                scores = tiles.block.scores + tiles.place(row)
                own = limits.values + (first + row) * limits.row_step
                if rule == APS:
                    mass, limit = 0, own[0]
                    for k in range(K * limits.class_step):
                        limit = max(limit, own[k])
                    memset(kept, 0, K)
                    for i in range(rank_classes(scores, K, too_unlikely(scores, K, limit), 0, sorter)):
                        k = sorter.events[i].low
                        kept[k] = min(mass, 1.0) <= own[k * limits.class_step]
                        mass -= from_key(sorter.events[i].key)
                else:
                    for k in range(K):
                        kept[k] = -scores[k * LANES] <= min(own[k * limits.class_step], DBL_MAX)
                if rule == NONEMPTY:
                    k = tiles.top(row)
                    kept[k] = cutoff_entry(tiles, rule, row, k) <= min(own[k * limits.class_step], DBL_MAX)
                kept += K
            first += count
