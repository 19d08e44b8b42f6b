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


cdef inline bint falls_once(Rule rule) noexcept nogil:
    return rule.kind == HULL or rule.kind == WEIGHTED_GREEDY


cdef inline double loss_of_saying(Rule rule, int64_t K, int64_t y, int64_t said) noexcept nogil:
    """`said` is the interval's class that is nearest the true one."""
    if rule.kind == COST:
        return rule.weights[y * K + said]
    if falls_once(rule):
        return choose(y != said, rule.weights[y], 0)
    return <double>max(y - said, said - y) / (K - 1)


cdef void grow(Block* block, Rule rule, const double* limits, bint to_labels, double* lows,
               double* highs) noexcept nogil:
    """As crcx_grow."""
    cdef const double* weights = rule.weights if rule.kind == WEIGHTED_GREEDY else NULL
    crcx_find_tops(block, weights)
    if weights == NULL:
        crcx_tails(block)
    crcx_grow(block, weights, limits, to_labels, lows, highs)


cdef void enter_ordinal(Block* block, Rule rule, bint to_labels) noexcept nogil:
    """Find each row's top, where its interval starts, and the other classes' entry points: all of them, or at least
    those up to its label. The top's own entry means nothing, but for the hull."""
    cdef double[MOST_ROWS] lows, highs
    if rule.kind == HULL or rule.kind == QUANTILE:
        crcx_two_sided(block, rule.weights if rule.kind == HULL else NULL)
    elif rule.kind == COST:
        crcx_by_cost(block, rule.weights, rule.largest_step)
    else:
        grow(block, rule, NULL, to_labels, lows, highs)


cdef inline bint has_rough_ends(Tiles tiles, Rule rule) noexcept nogil:
    """Then a softmax in float32 settles all rows but those near a threshold or a tie."""
    cdef bint are_few_logits = tiles.kind == LOGITS and tiles.scores.single and tiles.K <= FEW_CLASSES
    return are_few_logits and rule.forces_start and (rule.kind == HULL or rule.kind == QUANTILE)


cdef inline bint rough_ends(Tiles tiles, Rule rule, int64_t first, double low, double high, const int64_t* labels,
                            Ends* ends) noexcept nogil:
    """As crcx_rough_ends, for the 64 rows from `first` on."""
    return crcx_rough_ends(<const float*>tiles.scores.data + first * tiles.K, tiles.K, tiles.columns.at,
                           rule.weights if rule.kind == HULL else NULL, low, high, roughness(tiles.K), labels, ends)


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
        if self.rule.kind == HULL:
            self.tiles.block.forces_start = self.rule.forces_start
            return self.tiles.load_labelled(first, labels, self.rule.weights, self.points)
        self.tiles.load_labelled(first, labels)
        enter_ordinal(&self.tiles.block, self.rule, True)
        crcx_own_entries(&self.tiles.block, distances, self.points)
        return self.tiles.block.rows


@cython.final
@cython.auto_pickle(False)
cdef class Intervals:
    """The lowest and highest position that joins. A class's threshold may depend on its side of the start."""

    cdef Tiles tiles
    cdef tuple input_memory
    cdef Rule rule  # these three point into input_memory
    cdef Limits below, above
    cdef bint is_rough
    cdef double limits[MOST_ROWS]  # these three are for the rows of a block
    cdef double lows[MOST_ROWS]
    cdef double highs[MOST_ROWS]

    def __cinit__(self, Tiles tiles not None, rule_name, class_weights, below_start, above_start):
        cdef int row
        self.tiles, self.input_memory = tiles, (class_weights, below_start, above_start)
        self.rule = read_rule(rule_name, class_weights, tiles.K)
        self.below = read_limits(below_start, tiles.rows, tiles.K)
        self.above = read_limits(above_start, tiles.rows, tiles.K)
        require(below_start.shape == above_start.shape, "thresholds of one shape")
        self.is_rough = has_rough_ends(tiles, self.rule) and below_start.size == 1 and 0 <= self.below.values[0] < 1
        for row in range(MOST_ROWS if below_start.size == 1 else 0):
            self.limits[row] = self.below.values[0]

    cdef int64_t find(self, int64_t first, const int64_t* labels) except -1 nogil:
        """Fill `lows` and `highs` for some rows from `first` on, and copy any labels. Returns how many rows."""
        if self.find_roughly(first) and (labels == NULL or self.tiles.copy_labels(first, 64, labels)):
            return 64
        if labels == NULL:
            self.tiles.load(first)
        else:
            self.tiles.load_labelled(first, labels)
        self.find_exactly(first)
        return self.tiles.block.rows

    cdef bint find_roughly(self, int64_t first) noexcept nogil:
        cdef Ends ends
        cdef int doubts = 0, row
        if not self.is_rough or first + 64 > self.tiles.rows:
            return False
        if not rough_ends(self.tiles, self.rule, first, self.limits[0], self.limits[0], NULL, &ends):
            return False
        for row in range(64):
            self.lows[row], self.highs[row] = ends.lows[row], ends.highs[row]
            doubts |= ends.doubts[row]
        return not doubts

    cdef void find_exactly(self, int64_t first) noexcept nogil:
        cdef Block* block = &self.tiles.block
        cdef int64_t row
        cdef int64_t skipped = first * self.below.row_step
        if self.below.class_step:
            enter_ordinal(block, self.rule, False)
            crcx_find_ends_by_class(block, self.below.values + skipped, self.above.values + skipped,
                                    self.below.row_step, self.rule.forces_start, self.lows, self.highs)
            return
        for row in range(block.rows if self.below.row_step else 0):
            self.limits[row] = limit_at(self.below, first + row, 0)
        if self.rule.kind == WEIGHTED_GREEDY or self.rule.kind == DIVERGENCE_GREEDY:
            grow(block, self.rule, self.limits, False, self.lows, self.highs)
        else:
            enter_ordinal(block, self.rule, False)
            crcx_find_ends(block, self.limits, self.lows, self.highs)

    def write(self, out):
        cdef int64_t* ends = <int64_t*>writable(out, INT64, 2 * self.tiles.rows)
        cdef int64_t first = 0, count, row
        with nogil:
            while first < self.tiles.rows:
                count = self.find(first, NULL)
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
                count = self.find(first, labels)
                for row in range(count):
                    y = self.tiles.block.labels[row]
                    said = min(max(y, <int64_t>self.lows[row]), <int64_t>self.highs[row])
                    losses[first + row] = loss_of_saying(rule, K, y, said)
                    widths[first + row] = self.highs[row] - self.lows[row] + 1
                    outcomes[first + row] = <uint32_t>(3 * y + (said > y) + 2 * (said < y))
                first += count
