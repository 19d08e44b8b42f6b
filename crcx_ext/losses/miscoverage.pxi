# Sets of classes: by a cut-off on the score, the same with the top class always in, or adaptive (APS).

cdef enum:
    CUTOFF, NONEMPTY, APS

SET_RULES = {"cutoff": CUTOFF, "nonempty": NONEMPTY, "aps": APS}


cdef inline double cutoff_entry(Tiles tiles, int rule, int64_t lane, int64_t k) noexcept nogil:
    cdef double score = tiles.tile[k * LANES + lane]
    cdef double[2] entry = [-score, -INFINITY]
    return entry[(rule == NONEMPTY) & (k == tiles.top(lane)) & (score > -INFINITY)]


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
    sorter.sort(sorter.events, count)
    return count


def miscoverage_steps(Tiles tiles not None, positions, rule_name, class_weights):
    cdef int rule = SET_RULES[rule_name]
    cdef const double* weights = <const double*>checked(class_weights, FLOAT64, tiles.K)
    cdef const int64_t* labels = read_indices(positions, tiles.rows, tiles.K)
    cdef Sorter sorter = Sorter(tiles.K)
    cdef int64_t lane, y, i
    cdef double mass
    cdef Writer out
    steps = allocate_steps(&out, tiles.rows, tiles.rows, 0 if rule == APS else -INFINITY, INFINITY)
    with nogil:
        while out.row < tiles.rows:
            for lane in range(tiles.load(out.row)):
                y, mass = labels[out.row], 0
                if rule != APS:
                    one_drop_row(&out, cutoff_entry(tiles, rule, lane, y), weights[y])
                    continue
                for i in range(rank_classes(tiles, lane, tiles.tile[y * LANES + lane], y, sorter)):
                    mass -= from_key(sorter.events[i].key)
                one_drop_row(&out, min(mass, 1.0), weights[y])
    return steps


def miscoverage_sets(Tiles tiles not None, rule_name, class_limits, out):
    """Mark each class whose entry point is at or below its own limit, given in t."""
    cdef int rule = SET_RULES[rule_name]
    cdef const double* limits = <const double*>checked(class_limits, FLOAT64, tiles.K)
    cdef uint8_t* kept = <uint8_t*>writable(out, BOOL, tiles.rows * tiles.K)
    cdef Sorter sorter = Sorter(tiles.K)
    cdef int64_t row = 0, lane, k, i
    cdef double mass
    with nogil:
        while row < tiles.rows:
            for lane in range(tiles.load(row)):
                if rule == APS:
                    mass = 0
                    for i in range(rank_classes(tiles, lane, -1, 0, sorter)):
                        k = sorter.events[i].low
                        kept[k] = min(mass, 1.0) <= limits[k]
                        mass -= from_key(sorter.events[i].key)
                else:
                    for k in range(tiles.K):
                        kept[k] = cutoff_entry(tiles, rule, lane, k) <= min(limits[k], DBL_MAX)
                row, kept = row + 1, kept + tiles.K
