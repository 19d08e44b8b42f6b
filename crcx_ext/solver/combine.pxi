# New steps from old: the transformations that keep a guarantee.

def envelope(Steps steps not None):
    """Each row's least upper bound that never rises."""
    cdef int64_t row, j, first, stop
    cdef double most
    cdef Writer out
    result = allocate_steps(&out, steps.rows, steps.size(), -INFINITY, INFINITY)
    with nogil:
        for row in range(steps.rows):
            first = steps.offsets[row]
            stop = steps.offsets[row + 1]
            most = -INFINITY
            for j in range(stop - 1, first - 1, -1):  # parked where add_step reads before it writes
                most = max(most, steps.values[j])
                out.values[j - steps.offsets[0]] = most
            begin_row(&out, most if most > steps.firsts[row] else steps.firsts[row])
            for j in range(first, stop):
                add_step(&out, steps.points[j], out.values[j - steps.offsets[0]])
            end_row(&out)
    return result


cdef inline double next_up(double x) noexcept nogil:
    """The library's nextafter is a slow call."""
    return from_key(to_key(x) + (x < INFINITY))


def envelope_of_smaller_sets(Steps steps not None):
    """Each row's greatest loss up to t, as steps along -t. An item is out from the next double on."""
    cdef int64_t row, j, first, stop, parked
    cdef double most
    cdef Writer out
    result = allocate_steps(&out, steps.rows, steps.size(), -INFINITY, INFINITY)
    with nogil:
        for row in range(steps.rows):
            first, stop = steps.offsets[row], steps.offsets[row + 1]
            parked = first - steps.offsets[0] + stop - 1  # less j: where add_step reads before it writes
            most = steps.firsts[row]
            for j in range(first, stop):  # the points too, since reading them backwards would miss the cache
                out.points[parked - j], out.values[parked - j] = next_up(-steps.points[j]), most
                most = max(most, steps.values[j])
            begin_row(&out, most)
            for j in range(stop - 1, first - 1, -1):
                add_step(&out, out.points[parked - j], out.values[parked - j])
            end_row(&out)
    return result


def exceeds(Steps steps not None, double level):
    cdef int64_t row, j
    cdef Writer out
    result = allocate_steps(&out, steps.rows, steps.size(), -INFINITY, INFINITY)
    with nogil:
        for row in range(steps.rows):
            begin_row(&out, <double>(steps.firsts[row] > level) if steps.firsts[row] == steps.firsts[row] else NAN)
            for j in range(steps.offsets[row], steps.offsets[row + 1]):
                add_step(&out, steps.points[j], steps.values[j] > level)
            end_row(&out)
    return result


def maximum(Steps a not None, Steps b not None):
    """Row by row. Both must skip the same rows."""
    cdef int64_t row, i, j
    cdef double from_a, from_b, next_a, next_b
    cdef Writer out
    require(a.rows == b.rows, "steps of one length")
    result = allocate_steps(&out, a.rows, a.size() + b.size(), -INFINITY, INFINITY)
    with nogil:
        for row in range(a.rows):
            i = a.offsets[row]
            j = b.offsets[row]
            from_a = a.firsts[row]
            from_b = b.firsts[row]
            begin_row(&out, max(from_a, from_b))
            while i < a.offsets[row + 1] or j < b.offsets[row + 1]:
                next_a = a.points[i] if i < a.offsets[row + 1] else INFINITY
                next_b = b.points[j] if j < b.offsets[row + 1] else INFINITY
                if j == b.offsets[row + 1] or next_a < next_b:
                    from_a = a.values[i]
                    i += 1
                else:
                    from_b = b.values[j]
                    j += 1
                add_step(&out, min(next_a, next_b), max(from_a, from_b))
            end_row(&out)
    return result


cdef inline double mean_loss(Fixed total, int64_t count, Scale scale, double upper) noexcept nogil:
    cdef double share = to_double(total) / count
    return upper if share >= 1 else min(scale.lower + scale.span * share, upper)


cdef struct Step:  # a row begins with one whose point is NaN
    double point, value


cdef int deal_rows(Steps steps, const int64_t* codes, bint monotone, int64_t* places, Step* dealt) except -1 nogil:
    """Copy each counted row to the place of its code, which moves on. Gathering would miss the cache far more often."""
    cdef int64_t row, j
    cdef Step* own
    cdef bint rises
    for row in range(steps.rows):
        if row + 32 < steps.rows:
            prefetch(places + codes[row + 32])
            prefetch(dealt + places[codes[row + 16]])
        if steps.firsts[row] == steps.firsts[row]:
            own, rises = dealt + places[codes[row]], False
            own[0] = Step(NAN, steps.firsts[row])
            for j in range(steps.offsets[row], steps.offsets[row + 1]):
                rises |= steps.values[j] > own.value
                own += 1
                own[0] = Step(steps.points[j], steps.values[j])
            places[codes[row]] = own + 1 - dealt
            if rises and monotone:
                refuse_rise(row)
    return 0


def cluster_means(Steps steps not None, bounds, row_codes, int64_t clusters, bint monotone):
    """The exact mean of the counted rows of each code, rounded at the end. With `monotone`, no row's loss may rise."""
    cdef Indices codes = Indices(row_codes, steps.rows, clusters)
    cdef Scale scale = read_bounds(bounds)
    cdef double upper = bounds[1]
    cdef int64_t cluster, row, j, count, counted, largest = 0, first = 0
    cdef Fixed total, before = whole(0), after
    cdef bint begins
    cdef Writer out
    place_memory, dealt_memory = zeros(clusters + 1, INT64), empty((steps.rows + steps.size(), 2))
    cdef int64_t* places = <int64_t*>address(place_memory)
    cdef Step* dealt = <Step*>address(dealt_memory)
    with nogil:
        for row in range(steps.rows):
            prefetch(places + codes.at[min(row + 32, steps.rows - 1)] + 1)
            if steps.firsts[row] == steps.firsts[row]:
                places[codes.at[row] + 1] += 1 + steps.offsets[row + 1] - steps.offsets[row]
        for cluster in range(clusters):
            largest = max(largest, places[cluster + 1])
            places[cluster + 1] += places[cluster]
        deal_rows(steps, codes.at, monotone, places, dealt)
    codes = None
    cdef Sorter sorter = Sorter(min(largest, steps.size() + 1))
    result = allocate_steps(&out, clusters, steps.size(), -INFINITY, INFINITY)
    with nogil:
        for cluster in range(clusters):
            total, count, counted = whole(0), 0, 0
            for j in range(first, places[cluster]):
                begins, after = dealt[j].point != dealt[j].point, to_fixed(scaled(dealt[j].value, scale))
                sorter.events[count] = event(to_key(dealt[j].point), minus(before, after), 0)
                total, before = plus(total, only_if(begins, after)), after
                count += not begins
                counted += begins
            first = places[cluster]
            sorter.sort(count)
            begin_row(&out, mean_loss(total, counted, scale, upper) if counted else NAN)
            for j in range(count):
                total = minus(total, drop_of(sorter.events + j))
                add_step(&out, from_key(sorter.events[j].key), mean_loss(total, counted, scale, upper))
            end_row(&out)
    return result
