# Ordinal losses that fall class by class, as the interval grows towards the true one: their steps, and their fused
# scan. Entry points never fall on the way from the top to the label, and none is above 1.

cdef Steps divergence_steps(Tiles tiles, positions, rule_name, class_weights):
    cdef Rule rule = read_rule(rule_name, class_weights, tiles.K)
    cdef const int64_t* labels = <const int64_t*>checked(positions, INT64, tiles.rows)
    cdef const double* entries
    cdef int64_t count, row, y, k, direction
    cdef Writer out
    steps = allocate_steps(&out, tiles.rows, tiles.rows * (tiles.K - 1), 0, 1)
    with nogil:
        while out.row < tiles.rows:
            count = tiles.load_labelled(out.row, labels)
            enter_ordinal(&tiles.block, rule, True)
            for row in range(count):
                entries, y, k = tiles.block.entries + tiles.place(row), tiles.block.labels[row], tiles.top(row)
                direction = 2 * (y > k) - 1
                begin_row(&out, loss_of_saying(rule, tiles.K, y, k))
                while k != y:
                    k += direction
                    add_step(&out, entries[k * LANES], loss_of_saying(rule, tiles.K, y, k))
                end_row(&out)
    return steps


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class DivergenceScan:
    """Most true classes join below the window. Such a row matters only for its loss at the smallest sets."""

    cdef Tally tally
    cdef Rule rule
    cdef Reach reach
    cdef int64_t K
    cdef object memory
    cdef Fixed* losses  # these two are by distance, and point into memory
    cdef int64_t* starts  # how many rows start with that loss
    cdef double distances[MOST_ROWS]  # these two are for the rows of a block
    cdef double points[MOST_ROWS]

    def __cinit__(self, rule_name, class_weights, int64_t K, Tally tally not None):
        cdef int64_t distance
        self.tally, self.K = tally, K
        self.rule, self.reach = read_rule(rule_name, class_weights, K), reach_of(tally, 0, 1)
        self.memory = zeros(K * (sizeof(Fixed) // 8 + 1), UINT64)
        self.losses = <Fixed*>address(self.memory)
        self.starts = <int64_t*>(self.losses + K)
        for distance in range(K):
            self.losses[distance] = to_fixed(<double>distance / (K - 1))

    cdef inline Fixed loss(self, int64_t y, int64_t said) noexcept nogil:
        if self.rule.kind == COST:
            return to_fixed(self.rule.weights[y * self.K + said] / self.rule.largest_cost)
        return self.losses[max(y - said, said - y)]

    cdef void count_starts(self, const Block* block) noexcept nogil:
        """Where the smallest set is the top alone, and the loss depends only on the distance. Most are 0 or 1."""
        cdef int64_t word, missed
        cdef uint64_t far
        for word in range(0, block.rows, 64):
            missed = popcount(crcx_rows_from(block, word, self.distances, 1))
            far = crcx_rows_from(block, word, self.distances, 2)
            self.starts[0] += min(block.rows - word, 64) - missed
            self.starts[1] += missed - popcount(far)
            while far:
                self.starts[<int64_t>self.distances[word + lowest_bit(far)]] += 1
                far &= far - 1

    cdef void add_starts(self, const Block* block, int64_t first) noexcept nogil:
        cdef const double* entries
        cdef int64_t row, y, k, direction
        cdef Sums* sums
        for row in range(block.rows):
            entries, y, k = block.entries + crcx_place(row, self.K), block.labels[row], <int64_t>block.top[row]
            direction = (y > k) - (y < k)
            while (k != y) & (entries[(k + direction * (k != y)) * LANES] <= 0):
                k += direction
            sums = self.tally.sums_of(first + row)
            add_sample(sums, whole(1), self.loss(y, k), whole(0))
            sums.lossless += self.rule.weights[y * self.K + k] == 0 if self.rule.kind == COST else k == y

    cdef inline int add_steps(self, const double* entries, int64_t top, int64_t y, int64_t row) except -1 nogil:
        """From the label inwards: first those above the window, and then those inside."""
        cdef int64_t direction = 2 * (y > top) - 1, k = y
        cdef Fixed after = whole(0), before
        cdef Sums* sums
        cdef double point
        if entries[k * LANES] > self.reach.high:
            while (k != top) & (entries[k * LANES] > self.reach.high):
                k -= direction
            after = self.loss(y, k)
            sums = self.tally.sums_of(row)
            sums.above = plus(sums.above, after)
        while (k != top) & (self.reach.low <= entries[k * LANES]) & (entries[k * LANES] <= self.reach.high):
            point = entries[k * LANES]
            k -= direction
            while (k != top) & (entries[k * LANES] == point):
                k -= direction
            before = self.loss(y, k)
            self.tally.push_if(is_above(before, after),
                               event(to_key(point), minus(before, after), self.tally.first_row + row))
            after = before
        return 0

    cdef int add_block(self, Tiles tiles, int64_t first) except -1 nogil:
        cdef Block* block = &tiles.block
        cdef int64_t word, row
        cdef uint64_t later
        enter_ordinal(block, self.rule, True)
        crcx_own_entries(block, self.distances, self.points)
        # A second class could have a quantile of 1, and so the entry 0, only in a row whose sum is 2, which is refused.
        if self.rule.kind == QUANTILE and self.tally.group_sums == NULL:
            self.count_starts(block)
        else:
            self.add_starts(block, first)
        for word in range(0, block.rows, 64):
            later = crcx_rows_from(block, word, self.points, self.reach.low)
            while later:
                row = word + lowest_bit(later)
                later &= later - 1
                self.add_steps(block.entries + tiles.place(row), tiles.top(row), block.labels[row], first + row)
        return 0

    cdef void finish(self) noexcept nogil:
        cdef int64_t distance
        for distance in range(self.K):
            add_alike(&self.tally.sums, self.starts[distance], self.losses[distance], distance == 0)


cdef int scan_divergence(Tiles tiles, positions, rule_name, class_weights, Tally tally) except -1:
    cdef DivergenceScan scan = DivergenceScan(rule_name, class_weights, tiles.K, tally)
    cdef const int64_t* labels = <const int64_t*>checked(positions, INT64, tiles.rows)
    cdef int64_t row = 0
    tally.expect(tiles.rows, tiles.rows)
    with nogil:
        while row < tiles.rows:
            tiles.load_labelled(row, labels)
            scan.add_block(tiles, row)
            row += tiles.block.rows
        scan.finish()
    return 0
