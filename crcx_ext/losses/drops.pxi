# Losses that fall once, from the true class's weight to 0 at its entry point: their steps, and their fused scan.

cdef enum:
    ROWS_A_COUNT = 8  # at least, for counts of each class in each group to pay


@cython.auto_pickle(False)
cdef class Entries:
    """A subclass finds the t at which each row's true class joins its set."""

    cdef Tiles tiles
    cdef double points[MOST_ROWS]
    cdef double low, high  # a point outside this window need only lie on the right side of it

    def __cinit__(self, *arguments):
        self.low, self.high = -INFINITY, INFINITY

    cdef int64_t find(self, int64_t first, const int64_t* labels) except -1 nogil:
        """Load the next block, and fill `points` for it. Returns how many rows it holds."""
        return self.tiles.load_labelled(first, labels)


cdef const int64_t* labels_for(Entries entries, positions, class_weights) except NULL:
    require(entries.tiles is not None and len(class_weights) == entries.tiles.K, "a weight for each class of a rule")
    return <const int64_t*>checked(positions, INT64, entries.tiles.rows)


def drop_steps(Entries entries not None, positions, class_weights, ends):
    cdef const int64_t* labels = labels_for(entries, positions, class_weights)
    cdef Tiles tiles = entries.tiles
    cdef const double* weights = <const double*>checked(class_weights, FLOAT64, tiles.K)
    cdef int64_t row
    cdef Writer out
    steps = allocate_steps(&out, tiles.rows, tiles.rows, ends[0], ends[1])
    with nogil:
        while out.row < tiles.rows:
            for row in range(entries.find(out.row, labels)):
                one_drop_row(&out, entries.points[row], weights[tiles.block.labels[row]])
    return steps


cdef struct ClassCounts:
    Fixed drop
    double weight
    uint64_t started[LANES]  # how many of its rows have that loss at t_min: by lane, so that no count waits for another
    uint64_t above, never  # and how many at the window's top, and at t_max


cdef struct Reach:  # the domain, and the window within it. No event lies at t_min. If it is empty, low is next to high.
    double t_min, past_t_min, low, high, t_max


cdef Reach reach_of(Tally tally, double t_min, double t_max) noexcept:
    cdef Reach reach
    reach.t_min, reach.past_t_min, reach.t_max = t_min, nextafter(t_min, INFINITY), min(t_max, DBL_MAX)
    reach.high = min(max(tally.high, t_min), reach.t_max)
    reach.low = min(max(tally.low, reach.past_t_min), nextafter(reach.high, INFINITY))
    return reach


cdef int add_each_drop(const double* points, const Block* block, int64_t first, const ClassCounts* classes,
                       Reach reach, Tally tally) except -1 nogil:
    """For groups so many that counting would not pay."""
    cdef const ClassCounts* own
    cdef int64_t row
    cdef Sums* sums
    cdef double point
    cdef bint starts
    for row in range(block.rows):
        point = points[row]
        own = classes + block.labels[row]
        sums = tally.sums_of(first + row)
        starts = (point > reach.t_min) & (own.weight != 0)
        add_sample(sums, whole(1), only_if(starts, own.drop), only_if(point > reach.high, own.drop))
        sums.lossless += not starts
        if point > reach.t_max:
            add_ends(sums, 1, own.drop, own.weight)
        elif (reach.low <= point) & (point <= reach.high) & ((own.drop.low | own.drop.high) != 0):
            tally.push(event(to_key(point), own.drop, tally.first_row + first + row))
    return 0


cdef int count_drops(const double* points, const Block* block, int64_t first, ClassCounts* classes, Reach reach,
                     Tally tally) except -1 nogil:
    """Rows of one class have one drop, so the sums outside the window need only counts."""
    cdef ClassCounts* owns[LANES]
    cdef int64_t rows = block.rows, word, row, i
    cdef ClassCounts* own
    cdef uint64_t started, later
    for word in range(0, rows, 64):
        started = crcx_rows_from(block, word, points, reach.past_t_min)
        for row in range(word, min(word + 64, rows), 4):  # loads before stores, as in `deal`
            for i in range(LANES):
                owns[i] = classes + block.labels[row + i]
            for i in range(LANES):
                owns[i].started[i] += started >> i & 1
            started >>= LANES
        later = crcx_rows_from(block, word, points, reach.low)
        while later:
            row = word + lowest_bit(later)
            later &= later - 1
            own = classes + block.labels[row]
            if points[row] > reach.high:
                own.above += 1
                own.never += points[row] > reach.t_max
            elif points[row] >= reach.low and own.drop.low | own.drop.high:  # a key outside would index past the bins
                tally.push(event(to_key(points[row]), own.drop, tally.first_row + first + row))
    return 0


cdef void add_counts(Sums* sums, const ClassCounts* classes, int64_t K, int64_t rows) noexcept nogil:
    """Of the rows of one group, or of all."""
    cdef const ClassCounts* own
    cdef int64_t started, k, lane
    for k in range(K):
        own, started = classes + k, 0
        for lane in range(LANES):
            started += own.started[lane]
        add_alike(sums, started, own.drop, own.weight == 0)
        sums.above = plus(sums.above, times(own.drop, own.above))
        if own.never:
            add_ends(sums, own.never, own.drop, own.weight)
        rows -= started
    add_alike(sums, rows, whole(0), True)


cdef inline void label_by_group(Block* block, const int64_t* groups, int64_t* sizes) noexcept nogil:
    """Each class of each group counts as a class of its own."""
    cdef int64_t K = block.K, row, group
    for row in range(block.rows):
        group = groups[row]
        block.labels[row] += group * K
        sizes[group] += 1


def scan_drops(Entries entries not None, positions, class_weights, ends, Tally tally not None):
    cdef const int64_t* labels = labels_for(entries, positions, class_weights)
    cdef Tiles tiles = entries.tiles
    cdef const double* weights = <const double*>checked(class_weights, FLOAT64, tiles.K)
    cdef Reach reach = reach_of(tally, ends[0], ends[1])
    cdef int64_t K = tiles.K, row = 0, k, group
    cdef bint has_groups = tally.group_sums != NULL
    cdef bint counts = not has_groups or tally.group_count * K * ROWS_A_COUNT <= tiles.rows
    cdef int64_t groups = tally.group_count if has_groups and counts else 1
    memory = zeros(groups * K * sizeof(ClassCounts) // 8, UINT64), zeros(groups, INT64)
    cdef ClassCounts* classes = <ClassCounts*>address(memory[0])
    cdef int64_t* group_sizes = <int64_t*>address(memory[1])
    entries.low, entries.high = tally.low, tally.high
    tally.expect(tiles.rows, tiles.rows)
    with nogil:
        for group in range(groups):
            for k in range(K):
                classes[group * K + k].weight, classes[group * K + k].drop = weights[k], to_fixed(weights[k])
        while row < tiles.rows:
            entries.find(row, labels)
            if has_groups and counts:
                label_by_group(&tiles.block, tally.groups.at + row, group_sizes)
            if counts:
                count_drops(entries.points, &tiles.block, row, classes, reach, tally)
            else:
                add_each_drop(entries.points, &tiles.block, row, classes, reach, tally)
            row += tiles.block.rows
        if not has_groups:
            add_counts(&tally.sums, classes, K, tiles.rows)
        for group in range(groups if has_groups and counts else 0):
            add_counts(tally.group_sums + group, classes + group * K, K, group_sizes[group])
