# The ordinal rules. Each fills tiles.entries with the t at which a class joins the interval.

cdef enum:
    HULL, WEIGHTED_GREEDY, QUANTILE, DIVERGENCE_GREEDY, COST

ORDINAL_RULES = {
    ("weighted", "hull"): HULL,
    ("weighted", "greedy"): WEIGHTED_GREEDY,
    ("divergence", "quantile"): QUANTILE,
    ("divergence", "greedy"): DIVERGENCE_GREEDY,
    ("cost", "gain"): COST,
}


cdef struct Rule:
    int kind
    const double* weights  # in a caller's array: one for each class, or for COST the table costs[true][said]
    double largest_step  # between neighbours in a row of that table


cdef Rule read_rule(object name, object weights, int64_t K) except *:
    cdef Rule rule
    rule.kind = ORDINAL_RULES[name]
    rule.weights = <const double*>checked(weights, FLOAT64, K * K if rule.kind == COST else K)
    rule.largest_step = np.abs(np.diff(weights.reshape(K, K))).max(initial=0) if rule.kind == COST else 1
    return rule


cdef inline int64_t weighted_greedy(const double* p, const double* weights, int64_t K, int64_t until,
                                    double* entries) noexcept nogil:
    """Grow from the start, which is returned, until class `until` has joined; -1 stands for all."""
    cdef int64_t start = 0, low, high, k
    cdef double mass = -1, left, right
    cdef bint leftwards
    for k in range(K):
        left = weights[k] * p[k * LANES]
        start = k if left > mass else start
        mass = max(mass, left)
    low = high = start
    while high - low < K - 1 and <uint64_t>(until - low) > <uint64_t>(high - low):
        left = weights[low - 1] * p[(low - 1) * LANES] if low else -1
        right = weights[high + 1] * p[(high + 1) * LANES] if high < K - 1 else -1
        leftwards = (high == K - 1) | ((low > 0) & (left >= right))
        low -= leftwards
        high = high + 1 - leftwards
        entries[(low if leftwards else high) * LANES] = min(mass, 1.0)
        mass += max(left, right)
    return start


cdef inline void divergence_greedy(const double* p, int64_t K, int64_t start, int64_t until, double* entries,
                                   double* tails) noexcept nogil:
    """The expected distance outside [l, u] is the sum of F below l and of T above u."""
    cdef double* distances = entries  # a class's own is last needed when it joins
    cdef double tail = 0, distance = 0, left, right
    cdef int64_t low = start, high = start, k
    cdef bint leftwards
    for k in range(start):
        tail += p[k * LANES]
        distance += tail
        tails[k * LANES], distances[k * LANES] = tail, distance
    tail = distance = 0
    for k in range(K - 1, start, -1):
        tail += p[k * LANES]
        distance += tail
        tails[k * LANES], distances[k * LANES] = tail, distance
    while high - low < K - 1 and <uint64_t>(until - low) > <uint64_t>(high - low):
        left = distances[(low - 1) * LANES] if low else 0
        right = distances[(high + 1) * LANES] if high < K - 1 else 0
        leftwards = high == K - 1 or (low > 0 and tails[(low - 1) * LANES] >= tails[(high + 1) * LANES])
        low -= leftwards
        high = high + 1 - leftwards
        entries[(low if leftwards else high) * LANES] = max(1 - (left + right) / (K - 1), 0.0)


cdef inline int64_t enter_ordinal(Tiles tiles, Rule rule, int64_t row, const int64_t* labels,
                                  int64_t* starts) except -1 nogil:
    """Load a tile and find its entry points: all of them, or with `labels` at least those up to each label."""
    cdef int64_t count = tiles.load(row), lane, until
    if rule.kind == HULL or rule.kind == QUANTILE:
        crcx_two_sided(tiles.tile, rule.weights, tiles.K, rule.kind == QUANTILE, tiles.entries, tiles.facts + TOP)
    elif rule.kind == COST:
        crcx_by_cost(tiles.tile, rule.weights, tiles.K, rule.largest_step, tiles.entries, tiles.spare,
                     tiles.facts + TOP)
    for lane in range(LANES):
        starts[lane] = tiles.top(lane)
    for lane in range(count if rule.kind == WEIGHTED_GREEDY or rule.kind == DIVERGENCE_GREEDY else 0):
        until = -1 if labels == NULL else labels[row + lane]
        if rule.kind == WEIGHTED_GREEDY:
            starts[lane] = weighted_greedy(tiles.tile + lane, rule.weights, tiles.K, until, tiles.entries + lane)
        else:
            divergence_greedy(tiles.tile + lane, tiles.K, starts[lane], until, tiles.entries + lane, tiles.spare + lane)
    for lane in range(LANES):
        tiles.entries[starts[lane] * LANES + lane] = 0
    return count


def ordinal_entries(Tiles tiles not None, positions, rule_name, class_weights):
    """The entry point of each row's true class."""
    cdef Rule rule = read_rule(rule_name, class_weights, tiles.K)
    cdef Indices labels = Indices(positions, tiles.rows, tiles.K)
    cdef int64_t starts[LANES]
    cdef int64_t row = 0, lane
    entries = empty(tiles.rows)
    cdef double* points = <double*>address(entries)
    with nogil:
        while row < tiles.rows:
            for lane in range(enter_ordinal(tiles, rule, row, labels.at, starts)):
                points[row] = tiles.entries[labels.at[row] * LANES + lane]
                row += 1
    return entries


cdef inline double loss_at(Rule rule, int64_t K, int64_t y, int64_t said, int64_t distance) noexcept nogil:
    return rule.weights[y * K + said] if rule.kind == COST else <double>distance / (K - 1)


def divergence_steps(Tiles tiles not None, positions, rule_name, class_weights):
    cdef Rule rule = read_rule(rule_name, class_weights, tiles.K)
    cdef Indices labels = Indices(positions, tiles.rows, tiles.K)
    cdef int64_t starts[LANES]
    cdef int64_t lane, y, k, direction, distance
    cdef Writer out
    require(tiles.K > 1, "two classes")
    steps = allocate_steps(&out, tiles.rows, tiles.rows * (tiles.K - 1), 0, 1)
    with nogil:
        while out.row < tiles.rows:
            for lane in range(enter_ordinal(tiles, rule, out.row, labels.at, starts)):
                y = labels.at[out.row]
                direction = 2 * (y > starts[lane]) - 1
                distance = (y - starts[lane]) * direction
                begin_row(&out, loss_at(rule, tiles.K, y, starts[lane], distance))
                while distance:
                    distance -= 1
                    k = y - distance * direction
                    add_step(&out, tiles.entries[k * LANES + lane], loss_at(rule, tiles.K, y, k, distance))
                end_row(&out)
    return steps


def ordinal_intervals(Tiles tiles not None, rule_name, class_weights, below_start, above_start, out):
    """The lowest and highest position that joins. A class's threshold may depend on its side of the start."""
    cdef Rule rule = read_rule(rule_name, class_weights, tiles.K)
    cdef Limits below = read_limits(below_start, tiles.rows, tiles.K)
    cdef Limits above = read_limits(above_start, tiles.rows, tiles.K)
    cdef int64_t* ends = <int64_t*>writable(out, INT64, 2 * tiles.rows)
    cdef int64_t starts[LANES]
    cdef int64_t row = 0, K = tiles.K, count, lane, low, high, k
    cdef const double* entries
    memory = empty(2 * K)
    cdef double* lower = <double*>address(memory)
    cdef double* upper = lower + K
    require(K > 1, "two classes")
    with nogil:
        while row < tiles.rows:
            count = enter_ordinal(tiles, rule, row, NULL, starts)
            for lane in range(count):
                entries = tiles.entries + lane
                low = K
                high = 0
                if row == 0 or below.row_step | above.row_step:
                    for k in range(K):
                        lower[k], upper[k] = limit_at(below, row, k), limit_at(above, row, k)
                for k in range(K):
                    low = K - 1 - k if entries[(K - 1 - k) * LANES] <= lower[K - 1 - k] else low
                    high = k if entries[k * LANES] <= upper[k] else high
                ends[2 * row] = min(low, starts[lane])
                ends[2 * row + 1] = max(high, starts[lane])
                row += 1
