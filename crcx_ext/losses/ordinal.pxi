# The ordinal rules. Each fills a block's entries with the t at which a class joins the interval.

cdef enum:
    HULL, WEIGHTED_GREEDY, QUANTILE, DIVERGENCE_GREEDY, COST

ORDINAL_RULES = {
    ("weighted", "hull"): HULL,
    ("unforced", "hull"): HULL,
    ("weighted", "greedy"): WEIGHTED_GREEDY,
    ("divergence", "quantile"): QUANTILE,
    ("divergence", "greedy"): DIVERGENCE_GREEDY,
    ("cost", "gain"): COST,
}


cdef struct Rule:
    int kind
    bint forces_start  # or else the start joins at its own entry point, like any other class
    const double* weights  # in a caller's array: one for each class, or for COST the table costs[true][said]
    double largest_step, largest_cost  # between neighbours in a row of that table, and in all of it


cdef Rule read_rule(object name, object weights, int64_t K) except *:
    cdef Rule rule = Rule(ORDINAL_RULES[name], name[0] != "unforced", NULL, 0, 0)
    cdef const double* costs
    cdef int64_t y, k
    require(K > 1, "two classes")
    rule.weights = <const double*>checked(weights, FLOAT64, K * K if rule.kind == COST else K)
    with nogil:
        for y in range(K if rule.kind == COST else 0):
            costs = rule.weights + y * K
            rule.largest_cost = max(rule.largest_cost, costs[0], costs[K - 1])
            for k in range(1, K):
                rule.largest_step = max(rule.largest_step, fabs(costs[k] - costs[k - 1]))
    return rule


cdef inline double loss_of_saying(Rule rule, int64_t K, int64_t y, int64_t said) noexcept nogil:
    """`said` is the interval's class that is nearest the true one."""
    if rule.kind == COST:
        return rule.weights[y * K + said]
    if rule.kind == HULL or rule.kind == WEIGHTED_GREEDY:
        return choose(y != said, rule.weights[y], 0)
    return <double>max(y - said, said - y) / (K - 1)


cdef struct Span:
    int64_t low, high


cdef inline Span weighted_greedy(const double* p, const double* weights, int64_t K, int64_t start, int64_t until,
                                 double limit, double* entries) noexcept nogil:
    """Grow from the start until class `until` has joined, with -1 for all, or the next entry is above the limit."""
    cdef int64_t low = start, high = start
    cdef double mass = weights[start] * p[start * LANES], left, right
    cdef bint leftwards
    while high - low < K - 1 and <uint64_t>(until - low) > <uint64_t>(high - low) and min(mass, 1.0) <= limit:
        left = choose(low > 0, weights[max(low - 1, 0)] * p[max(low - 1, 0) * LANES], -1)
        right = choose(high < K - 1, weights[min(high + 1, K - 1)] * p[min(high + 1, K - 1) * LANES], -1)
        leftwards = (high == K - 1) | ((low > 0) & (left >= right))
        low -= leftwards
        high = high + 1 - leftwards
        entries[(low if leftwards else high) * LANES] = min(mass, 1.0)
        mass += max(left, right)
    return Span(low, high)


cdef inline Span divergence_greedy(const double* tails, int64_t K, int64_t start, int64_t until, double limit,
                                   double* entries) noexcept nogil:
    """After crcx_tails. The expected distance outside [l, u] is the sum of F below l and of T above u."""
    cdef const double* distances = entries  # a class's own is last needed when it joins
    cdef double entry
    cdef int64_t low = start, high = start, left, right
    cdef bint leftwards
    while high - low < K - 1 and <uint64_t>(until - low) > <uint64_t>(high - low):
        left, right = max(low - 1, 0) * LANES, min(high + 1, K - 1) * LANES
        entry = choose(low > 0, distances[left], 0) + choose(high < K - 1, distances[right], 0)
        entry = max(1 - entry / (K - 1), 0.0)
        if entry > limit:
            break
        leftwards = (high == K - 1) | ((low > 0) & (tails[left] >= tails[right]))
        low -= leftwards
        high = high + 1 - leftwards
        entries[left if leftwards else right] = entry
    return Span(low, high)


cdef inline Span grow(Block* block, Rule rule, int64_t row, int64_t until, double limit) noexcept nogil:
    """After `begin_greedily`."""
    cdef int64_t place = crcx_place(row, block.K), start = <int64_t>block.top[row]
    if rule.kind == WEIGHTED_GREEDY:
        return weighted_greedy(block.scores + place, rule.weights, block.K, start, until, limit, block.entries + place)
    return divergence_greedy(block.spare + place, block.K, start, until, limit, block.entries + place)


cdef void begin_greedily(Block* block, Rule rule) noexcept nogil:
    crcx_find_tops(block, rule.weights if rule.kind == WEIGHTED_GREEDY else NULL)
    if rule.kind == DIVERGENCE_GREEDY:
        crcx_tails(block)


cdef void enter_greedily(Block* block, Rule rule, bint to_labels) noexcept nogil:
    cdef int64_t word, row
    cdef uint64_t growing
    begin_greedily(block, rule)
    for word in range(0, block.rows, 64):
        growing = 0
        for row in range(word, min(word + 64, block.rows)):  # as bits, since a branch on this could not be predicted
            growing |= <uint64_t>((not to_labels) | (block.labels[row] != <int64_t>block.top[row])) << (row - word)
        while growing:
            row = word + lowest_bit(growing)
            growing &= growing - 1
            grow(block, rule, row, block.labels[row] if to_labels else -1, INFINITY)


cdef void enter_ordinal(Block* block, Rule rule, bint to_labels) noexcept nogil:
    """Find each row's top, where its interval starts, and the other classes' entry points: all of them, or at least
    those up to its label. The top's own entry means nothing, but for the hull."""
    if rule.kind == HULL or rule.kind == QUANTILE:
        crcx_two_sided(block, rule.weights if rule.kind == HULL else NULL)
    elif rule.kind == COST:
        crcx_by_cost(block, rule.weights, rule.largest_step)
    else:
        enter_greedily(block, rule, to_labels)


@cython.final
@cython.auto_pickle(False)
cdef class OrdinalEntries(Entries):
    cdef object weight_memory
    cdef Rule rule  # into weight_memory

    def __cinit__(self, Tiles tiles not None, rule_name, class_weights):
        self.weight_memory = class_weights
        self.rule = read_rule(rule_name, class_weights, tiles.K)
        self.tiles = tiles

    cdef int64_t find(self, int64_t first, const int64_t* labels) except -1 nogil:
        cdef double[MOST_ROWS] distances
        cdef int64_t row, y
        cdef double height
        if self.rule.kind == HULL:
            self.tiles.load_labelled(first, labels, self.rule.weights, self.points)
            for row in range(0 if self.rule.forces_start else self.tiles.block.rows):
                y = self.tiles.block.labels[row]
                height = self.tiles.block.scores[self.tiles.place(row) + y * LANES] * self.rule.weights[y]
                self.points[row] = choose(self.points[row] == 0, max(1 - height, 0.0), self.points[row])
            return self.tiles.block.rows
        self.tiles.load_labelled(first, labels)
        enter_ordinal(&self.tiles.block, self.rule, True)
        crcx_own_entries(&self.tiles.block, distances, self.points)
        return self.tiles.block.rows


cdef void find_ends_by_class(const Block* block, int64_t first, Limits below, Limits above, bint forces_start,
                             double* lows, double* highs) noexcept nogil:
    cdef int64_t K = block.K, row, low, high, k
    cdef const double* entries
    for row in range(block.rows):
        entries = block.entries + crcx_place(row, K)
        low, high = K, 0
        for k in range(K):
            low = K - 1 - k if entries[(K - 1 - k) * LANES] <= limit_at(below, first + row, K - 1 - k) else low
            high = k if entries[k * LANES] <= limit_at(above, first + row, k) else high
        if forces_start or low == K:
            low, high = min(low, <int64_t>block.top[row]), max(high, <int64_t>block.top[row])
        lows[row], highs[row] = low, high


@cython.final
@cython.auto_pickle(False)
cdef class Intervals:
    """The lowest and highest position that joins. A class's threshold may depend on its side of the start."""

    cdef Tiles tiles
    cdef tuple input_memory
    cdef Rule rule  # these three point into input_memory
    cdef Limits below, above
    cdef double limits[MOST_ROWS]  # these three are for the rows of a block
    cdef double lows[MOST_ROWS]
    cdef double highs[MOST_ROWS]

    def __cinit__(self, Tiles tiles not None, rule_name, class_weights, below_start, above_start):
        self.tiles, self.input_memory = tiles, (class_weights, below_start, above_start)
        self.rule = read_rule(rule_name, class_weights, tiles.K)
        self.below = read_limits(below_start, tiles.rows, tiles.K)
        self.above = read_limits(above_start, tiles.rows, tiles.K)

    cdef void find(self, int64_t first) noexcept nogil:
        cdef Block* block = &self.tiles.block
        cdef int64_t row
        cdef bint by_class = self.below.class_step or self.below.values != self.above.values
        cdef Span span
        if not by_class and (self.rule.kind == WEIGHTED_GREEDY or self.rule.kind == DIVERGENCE_GREEDY):
            begin_greedily(block, self.rule)
            for row in range(block.rows):
                span = grow(block, self.rule, row, -1, limit_at(self.below, first + row, 0))
                self.lows[row], self.highs[row] = span.low, span.high
            return
        enter_ordinal(block, self.rule, False)
        if by_class:
            find_ends_by_class(block, first, self.below, self.above, self.rule.forces_start, self.lows, self.highs)
            return
        for row in range(block.rows if first == 0 or self.below.row_step else 0):
            self.limits[row] = limit_at(self.below, first + row, 0)
        crcx_find_ends(block, self.limits, self.lows, self.highs)

    def write(self, out):
        cdef int64_t* ends = <int64_t*>writable(out, INT64, 2 * self.tiles.rows)
        cdef int64_t first = 0, count, row
        with nogil:
            while first < self.tiles.rows:
                count = self.tiles.load(first)
                self.find(first)
                for row in range(count):
                    ends[2 * (first + row)] = <int64_t>self.lows[row]
                    ends[2 * (first + row) + 1] = <int64_t>self.highs[row]
                first += count

    def measure(self, positions, out_losses, out_sizes, out_outcomes):
        """An outcome is three times the true position, plus 1 if the interval lies above it and 2 if below."""
        cdef const int64_t* labels = <const int64_t*>checked(positions, INT64, self.tiles.rows)
        cdef double* losses = <double*>writable(out_losses, FLOAT64, self.tiles.rows)
        cdef double* widths = <double*>writable(out_sizes, FLOAT64, self.tiles.rows)
        cdef uint32_t* outcomes = <uint32_t*>writable(out_outcomes, UINT32, self.tiles.rows)
        cdef int64_t first = 0, K = self.tiles.K, count, row, y, said
        cdef Rule rule = self.rule
        with nogil:
            while first < self.tiles.rows:
                count = self.tiles.load_labelled(first, labels)
                self.find(first)
                for row in range(count):
                    y = self.tiles.block.labels[row]
                    said = min(max(y, <int64_t>self.lows[row]), <int64_t>self.highs[row])
                    losses[first + row] = loss_of_saying(rule, K, y, said)
                    widths[first + row] = self.highs[row] - self.lows[row] + 1
                    outcomes[first + row] = <uint32_t>(3 * y + (said > y) + 2 * (said < y))
                first += count
