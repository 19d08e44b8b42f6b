# The steps and the fused scan of any ordinal rule. With logits, most rows need no exact softmax: all that a tally
# takes from one that has no breakpoint in its window is its label, its top, and the nearest class of its interval.

cdef void add_pairs(Sums* sums, Rule rule, int64_t K, const int64_t* by_top, const int64_t* by_nearest) noexcept nogil:
    """From how many rows there are of each label and class."""
    cdef int64_t pair
    cdef double loss
    for pair in range(K * K):
        loss = loss_of_saying(rule, K, pair // K, pair % K)
        add_alike(sums, by_top[pair], to_fixed(loss), loss == 0)
        sums.above = plus(sums.above, times(to_fixed(loss), by_nearest[pair]))


cdef object add_settled_rows(Tiles tiles, const int64_t* labels, Rule rule, Reach reach, Tally tally):
    """Returns the others' indices. If a row is bad it adds none, and returns None for the exact scan to name it."""
    cdef int64_t K = tiles.K, first = 0, left = 0, row, at
    cdef Ends ends
    counts, rest = zeros((2, K * K), INT64), empty(tiles.rows, INT64)
    cdef int64_t* by_top = <int64_t*>address(counts)
    cdef int64_t* by_nearest = by_top + K * K
    cdef int64_t* unsettled = <int64_t*>address(rest)
    with nogil:
        while first + 64 <= tiles.rows and tiles.copy_labels(first, 64, labels):
            if not rough_ends(tiles, rule, first, reach.low, reach.high, tiles.block.labels, &ends):
                break
            for row in range(64):
                if ends.doubts[row]:
                    unsettled[left] = first + row
                    left += 1
                    continue
                at = tiles.block.labels[row] * K
                by_top[at + ends.tops[row]] += 1
                by_nearest[at + ends.nearest[row]] += 1
            first += 64
    if first + 64 <= tiles.rows:
        return None
    add_pairs(&tally.sums, rule, K, by_top, by_nearest)
    return np.append(rest[:left], np.arange(first, tiles.rows))


def ordinal_steps(Tiles tiles not None, positions, rule_name, class_weights):
    if falls_once(read_rule(rule_name, class_weights, tiles.K)):
        return drop_steps(OrdinalEntries(tiles, rule_name, class_weights), positions, class_weights, (0, 1))
    return divergence_steps(tiles, positions, rule_name, class_weights)


cdef scan_exactly(Tiles tiles, positions, rule_name, class_weights, Tally tally):
    if falls_once(read_rule(rule_name, class_weights, tiles.K)):
        scan_drops(OrdinalEntries(tiles, rule_name, class_weights), positions, class_weights, (0, 1), tally)
    else:
        scan_divergence(tiles, positions, rule_name, class_weights, tally)


def scan_ordinal(Tiles tiles not None, positions, rule_name, class_weights, Tally tally not None):
    cdef Rule rule = read_rule(rule_name, class_weights, tiles.K)
    cdef const int64_t* labels = <const int64_t*>checked(positions, INT64, tiles.rows)
    cdef Reach reach = reach_of(tally, 0, 1)
    cdef bint is_narrow = reach.past_t_min < reach.low or reach.high < 1
    rest = None
    # The rows that are left get other numbers. They stay apart, but would not find their groups.
    if has_rough_ends(tiles, rule) and is_narrow and tally.group_sums == NULL:
        rest = add_settled_rows(tiles, labels, rule, reach, tally)
    if rest is None:
        return scan_exactly(tiles, positions, rule_name, class_weights, tally)
    tiles = Tiles(tiles.score_memory.take(rest, 0), tiles.columns.memory, "logits")
    try:
        scan_exactly(tiles, positions.take(rest), rule_name, class_weights, tally)
    except RowError as error:  # among the last rows, which fill no block
        error.row = int(rest[error.row])
        raise
