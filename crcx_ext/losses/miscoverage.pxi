# Sets of classes: by a cut-off on the score, the same with the top class always in, or adaptive (APS).

cdef enum:
    CUTOFF, NONEMPTY, APS

SET_RULES = {"cutoff": CUTOFF, "nonempty": NONEMPTY, "aps": APS}


cdef inline double cutoff_entry(Tiles tiles, int rule, int64_t lane, int64_t k) noexcept nogil:
    cdef double score = tiles.tile[k * LANES + lane]
    return choose((rule == NONEMPTY) & (k == tiles.top(lane)) & (score > -INFINITY), -INFINITY, -score)


cdef inline int64_t rank_classes(Tiles tiles, int64_t lane, double least, int64_t tied_before,
                                 Sorter sorter) noexcept nogil:
    """Order the classes above `least`, and those equal to it left of `tied_before`. Ties rank by column."""
    cdef int64_t count = 0, k
    cdef double p
    for k in range(tiles.K):
        p = tiles.tile[k * LANES + lane]
        sorter.events[count].low = k
        count += (p > least) | ((p == least) & (k < tied_before))
    for k in range(count):
        sorter.events[k] = ranked(tiles.tile[sorter.events[k].low * LANES + lane], sorter.events[k].low)
    sorter.sort(count)
    return count


def miscoverage_entries(Tiles tiles not None, positions, rule_name):
    """The entry point of each row's true class, in t."""
    cdef int rule = SET_RULES[rule_name]
    cdef Indices labels = Indices(positions, tiles.rows, tiles.K)
    cdef Sorter sorter = Sorter(tiles.K)
    cdef int64_t row = 0, lane, y, i
    cdef double mass
    entries = empty(tiles.rows)
    cdef double* points = <double*>address(entries)
    with nogil:
        while row < tiles.rows:
            for lane in range(tiles.load(row)):
                y = labels.at[row]
                mass = 0
                if rule == APS:
                    for i in range(rank_classes(tiles, lane, tiles.tile[y * LANES + lane], y, sorter)):
                        mass -= from_key(sorter.events[i].key)
                points[row] = min(mass, 1.0) if rule == APS else cutoff_entry(tiles, rule, lane, y)
                row += 1
    return entries


def miscoverage_sets(Tiles tiles not None, rule_name, thresholds, out):
    """Mark each class whose entry point is at or below its own limit, given in t."""
    cdef int rule = SET_RULES[rule_name]
    cdef Limits limits = read_limits(thresholds, tiles.rows, tiles.K)
    cdef uint8_t* kept = <uint8_t*>writable(out, BOOL, tiles.rows * tiles.K)
    cdef Sorter sorter = Sorter(tiles.K)
    cdef int64_t row = 0, K = tiles.K, lane, k, i
    cdef const double* scores
    cdef const double* own
    cdef double mass
    with nogil:
        while row < tiles.rows:
            for lane in range(tiles.load(row)):
                if rule == APS:
                    mass = 0
                    for i in range(rank_classes(tiles, lane, -1, 0, sorter)):
                        k = sorter.events[i].low
                        kept[k] = min(mass, 1.0) <= limit_at(limits, row, k)
                        mass -= from_key(sorter.events[i].key)
                else:
                    scores = tiles.tile + lane
                    own = limits.values + row * limits.row_step
                    for k in range(K):
                        kept[k] = -scores[k * LANES] <= min(own[k * limits.class_step], DBL_MAX)
                    k = tiles.top(lane)
                    kept[k] = cutoff_entry(tiles, rule, lane, k) <= min(own[k * limits.class_step], DBL_MAX)
                row += 1
                kept += tiles.K
