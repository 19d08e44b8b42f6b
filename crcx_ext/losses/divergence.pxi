# Ordinal losses that fall class by class, as the interval grows towards the true one: their steps, and their fused
# scan. Entry points never fall on the way from the top to the label, and none is above 1.

def divergence_steps(Tiles tiles not None, positions, rule_name, class_weights):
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
    """Most true classes join below the window. Such a row only adds to the count for its distance from the top."""

    cdef Tally tally
    cdef Rule rule
    cdef Reach reach
    cdef int64_t K
    cdef object memory
    cdef ClassCounts* distances  # into memory; with a table of costs, only the first is of use

    def __cinit__(self, rule_name, class_weights, int64_t K, Tally tally not None):
        cdef int64_t distance
        self.tally, self.K = tally, K
        self.rule, self.reach = read_rule(rule_name, class_weights, K), reach_of(tally, 0, 1)
        self.memory = zeros(K * sizeof(ClassCounts) // 8, UINT64)
        self.distances = <ClassCounts*>address(self.memory)
        for distance in range(K):
            self.distances[distance].drop = to_fixed(<double>distance / (K - 1))

    cdef inline Fixed loss(self, int64_t y, int64_t said) noexcept nogil:
        if self.rule.kind == COST:
            return to_fixed(self.rule.weights[y * self.K + said] / self.rule.largest_cost)
        return self.distances[max(y - said, said - y)].drop

    cdef inline int add_row(self, double* entries, int64_t top, int64_t y, int64_t row) except -1 nogil:
        cdef Sums* sums = self.tally.sums_of(row)
        cdef int64_t direction = 2 * (y > top) - 1, first = top, k = y
        cdef Fixed after, drop
        cdef double point
        entries[top * LANES] = 0  # which ends the walks from the label inwards
        while (first != y) & (entries[(first + direction * (first != y)) * LANES] <= 0):
            first += direction
        while entries[k * LANES] > self.reach.high:
            k -= direction
        after = self.loss(y, k)
        add_sample(sums, whole(1), self.loss(y, first), after)
        sums.lossless += self.rule.weights[y * self.K + first] == 0 if self.rule.kind == COST else first == y
        while entries[k * LANES] >= self.reach.low:
            point = entries[k * LANES]
            k -= direction
            while entries[k * LANES] == point:
                k -= direction
            drop = minus(self.loss(y, k), after)
            after = plus(after, drop)
            if drop.low | drop.high:
                self.tally.push(event(to_key(point), drop, self.tally.first_row + row))
        return 0

    cdef int add_block(self, const Block* block, int64_t first) except -1 nogil:
        cdef uint8_t[MOST_ROWS] singly  # the rows that counts do not serve
        cdef ClassCounts* distances = self.distances
        cdef int64_t rows = block.rows, K = self.K, count = 0, row, y, top, i
        cdef double low = -INFINITY if self.rule.kind == COST else self.reach.low
        cdef bint grouped = self.tally.group_sums != NULL, counted
        cdef const double* entries
        for row in range(rows):
            entries, y, top = block.entries + crcx_place(row, K), block.labels[row], <int64_t>block.top[row]
            counted = (entries[y * LANES] < low) & (entries[(top + (y > top) - (y < top)) * LANES] > 0)
            counted = (counted | (y == top)) & (not grouped)
            distances[max(y - top, top - y)].started += counted
            singly[count] = row
            count += not counted
        for i in range(count):
            row = singly[i]
            self.add_row(block.entries + crcx_place(row, K), <int64_t>block.top[row], block.labels[row], first + row)
        return 0

    cdef void add_counts(self) noexcept nogil:
        cdef Sums* sums = &self.tally.sums
        cdef int64_t distance
        sums.lossless += self.distances[0].started
        for distance in range(self.K):
            sums.n += self.distances[distance].started
            sums.mass = plus(sums.mass, whole(self.distances[distance].started))
            add_alike(sums, self.distances[distance].drop, self.distances[distance].started, 0)


def scan_divergence(Tiles tiles not None, positions, rule_name, class_weights, Tally tally not None):
    cdef DivergenceScan scan = DivergenceScan(rule_name, class_weights, tiles.K, tally)
    cdef const int64_t* labels = <const int64_t*>checked(positions, INT64, tiles.rows)
    cdef int64_t row = 0
    tally.expect(tiles.rows, tiles.rows)
    with nogil:
        while row < tiles.rows:
            tiles.load_labelled(row, labels)
            enter_ordinal(&tiles.block, scan.rule, True)
            scan.add_block(&tiles.block, row)
            row += tiles.block.rows
        scan.add_counts()
