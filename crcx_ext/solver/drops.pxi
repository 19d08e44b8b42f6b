# Losses that fall once, from the true class's weight to 0 at its entry point: their steps, and their fused scan.

def drop_steps(entries, positions, class_weights, ends):
    cdef int64_t rows = len(entries), row
    cdef const double* points = <const double*>checked(entries, FLOAT64, rows)
    cdef const double* weights = <const double*>checked(class_weights, FLOAT64, len(class_weights))
    cdef Indices labels = Indices(positions, rows, len(class_weights))
    cdef Writer out
    steps = allocate_steps(&out, rows, rows, ends[0], ends[1])
    with nogil:
        for row in range(rows):
            one_drop_row(&out, points[row], weights[labels.at[row]])
    return steps


cdef struct ClassCounts:
    Fixed weight
    uint64_t started, above, never  # how many of its rows have that loss at t_min, at the window's top, and at t_max


cdef int scan_grouped_drops(const double* points, const int64_t* labels, int64_t rows, const double* weights,
                            const ClassCounts* classes, double t_min, double t_max, Tally tally) except -1 nogil:
    """Counts for each class in each group would outnumber the rows, so each row is added on its own."""
    cdef double low = max(tally.low, nextafter(t_min, INFINITY)), high = min(max(tally.high, t_min), t_max), point
    cdef int64_t row
    cdef Fixed weight
    cdef Sums* sums
    cdef bint starts
    for row in range(rows):
        point = points[row]
        weight = classes[labels[row]].weight
        sums = tally.sums_of(row)
        starts = (point > t_min) & (weights[labels[row]] != 0)
        add_sample(sums, whole(1), only_if(starts, weight), only_if(point > high, weight))
        sums.lossless += not starts
        if point > t_max:
            add_ends(sums, 1, weight, weights[labels[row]])
        elif (low <= point) & (point <= high) & ((weight.low | weight.high) != 0):
            tally.push(event(to_key(point), weight, tally.first_row + row))
    return 0


def scan_drops(entries, positions, class_weights, ends, Tally tally not None):
    """Rows of one class have one drop, so the sums outside the window need only counts."""
    cdef int64_t rows = len(entries), K = len(class_weights), row, k
    cdef const double* points = <const double*>checked(entries, FLOAT64, rows)
    cdef const double* weights = <const double*>checked(class_weights, FLOAT64, K)
    cdef Indices labels = Indices(positions, rows, K)
    cdef double t_min = ends[0], t_max = min(<double>ends[1], DBL_MAX), point
    cdef double low = max(tally.low, nextafter(t_min, INFINITY)), high = min(max(tally.high, t_min), t_max)
    memory = zeros(K * sizeof(ClassCounts) // 8, UINT64)
    cdef ClassCounts* classes = <ClassCounts*>address(memory)
    cdef ClassCounts* counts
    cdef bint widest = tally.low == -DBL_MAX and tally.high == DBL_MAX
    tally.expect(rows, rows)
    for k in range(K):
        classes[k].weight = to_fixed(weights[k])
    if tally.group_sums != NULL:
        with nogil:
            scan_grouped_drops(points, labels.at, rows, weights, classes, t_min, t_max, tally)
        return
    with nogil:
        for row in range(rows):
            point = points[row]
            counts = classes + labels.at[row]
            counts.started += point > t_min
            counts.above += point > high
            if point > t_max:
                counts.never += 1
            elif widest | ((low <= point) & (point <= high)):  # a branch only where few are inside
                tally.push_if((low <= point) & ((counts.weight.low | counts.weight.high) != 0),
                              event(to_key(point), counts.weight, tally.first_row + row))
        tally.sums.n += rows
        tally.sums.lossless += rows  # less those that start with a loss, below
        tally.sums.mass = plus(tally.sums.mass, whole(rows))
        for k in range(K):
            counts = classes + k
            tally.sums.start = plus(tally.sums.start, times(counts.weight, counts.started))
            tally.sums.squares = plus(tally.sums.squares, times(rough_square(counts.weight), counts.started))
            tally.sums.above = plus(tally.sums.above, times(counts.weight, counts.above))
            if weights[k]:
                tally.sums.lossless -= counts.started
            if counts.never:
                add_ends(&tally.sums, counts.never, counts.weight, weights[k])
