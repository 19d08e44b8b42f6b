# The share of a row's kept items that are false. Outside a window, its envelope needs only the greatest share on each
# side. So items are first counted in ranges of t, and only the ranges that may hold one of those two are sorted.

cdef enum:
    RANGE_ITEMS = 6  # on average, until the ranges are the most
    MOST_RANGES = 4096


cdef struct Ruler:  # even in the logarithm of the distance from the greatest t, where probabilities of about 0 crowd
    double greatest, least_distance, most_distance, scale
    int64_t ranges


cdef struct Range:
    int64_t counts[2]  # of its false and true items; and then of those in earlier ranges that are not sorted
    double most  # that the share can be inside it


cdef inline int64_t range_of(Ruler ruler, double t) noexcept nogil:
    """It never falls as t rises. Items that are never kept have a range of their own, after the others."""
    cdef double distance = min(max(ruler.greatest - t, ruler.least_distance), ruler.most_distance)
    return <int64_t>(<int64_t>(bits_of(ruler.most_distance) - bits_of(distance)) * ruler.scale) + (t > DBL_MAX)


cdef Ruler ruler_for(Scores scores, int64_t first, int64_t stop, int64_t ranges) noexcept nogil:
    """From a sample, since the outer ranges take all that lies beyond."""
    cdef double least = DBL_MAX, greatest = -DBL_MAX, t, width
    cdef int64_t stride = 1 + (stop - first) // (2 * ranges + 32), i
    cdef Ruler ruler
    for i in range((stop - first) // stride):
        t = -score_at(scores, first + i * stride)
        least, greatest = min(least, t), max(greatest, choose(t <= DBL_MAX, t, -DBL_MAX))
    width = min(max(greatest - least, 1e-290), 1e290)
    ruler.greatest, ruler.ranges = greatest, ranges
    ruler.most_distance, ruler.least_distance = width, width / (2 + ranges * ranges // 16)
    ruler.scale = (ranges - 0.5) / <int64_t>(bits_of(width) - bits_of(ruler.least_distance))
    return ruler


cdef inline double false_share(int64_t wrong, int64_t right) noexcept nogil:
    return <double>wrong / max(wrong + right, 1)


cdef void choose_ranges(Range* ranges, Ruler ruler, double low, double high, uint8_t* chosen,
                        double* greatest) noexcept nogil:
    """Also gives the greatest share at a range's end: before the window, and anywhere."""
    cdef int64_t first = range_of(ruler, low), last = range_of(ruler, high), wrong = 0, right = 0, own_wrong, own_right, i
    cdef double most = 0
    for i in range(ruler.ranges):
        if i == first:
            greatest[0] = most
        wrong += ranges[i].counts[0]
        ranges[i].most = false_share(wrong, right)
        right += ranges[i].counts[1]
        most = max(most, false_share(wrong, right))
    greatest[1], wrong, right = most, 0, 0
    for i in range(ruler.ranges):
        chosen[i] = ((first <= i) & (i <= last)) | (ranges[i].most > greatest[i > last])
        own_wrong, own_right = ranges[i].counts[0], ranges[i].counts[1]
        ranges[i].counts[0], ranges[i].counts[1] = wrong, right
        wrong += own_wrong & (<int64_t>chosen[i] - 1)
        right += own_right & (<int64_t>chosen[i] - 1)
    chosen[ruler.ranges] = False


cdef void write_shares(Writer* out, const Event* items, int64_t count, const Range* ranges, double low, double high,
                       double* greatest) noexcept nogil:
    """From the sorted items, each with twice its range, plus 1 if it is true."""
    cdef int64_t right = 0, i
    cdef const Range* own
    cdef double t, share
    cdef bint entered = False
    begin_row(out, 0)
    for i in range(count):
        right += items[i].low & 1
        if i + 1 < count and items[i + 1].key == items[i].key:
            continue
        t, own = from_key(items[i].key), ranges + (items[i].low >> 1)
        share = false_share(own.counts[0] + i + 1 - right, own.counts[1] + right)
        if low <= t <= high:
            if not entered:
                add_step(out, -next_up(-low), greatest[0])
            entered = True
            add_step(out, t, share)
        else:
            greatest[t > high] = max(greatest[t > high], share)
    if not entered:
        add_step(out, -next_up(-low), greatest[0])
    add_step(out, next_up(high), greatest[1])
    end_row(out)


def discovery_steps(flat_scores, flat_truth, offsets, double low=-DBL_MAX, double high=DBL_MAX):
    """With a window, only their envelope is exact: from t = low to high, and at both ends."""
    cdef Scores scores = read_scores(flat_scores)
    cdef Ragged shape = read_offsets(offsets, scores.size)
    cdef const uint8_t* truth = <const uint8_t*>checked(flat_truth, BOOL, scores.size)
    require(-DBL_MAX <= low <= high <= DBL_MAX, "a finite window")
    cdef int64_t most = min(1 + shape.longest // RANGE_ITEMS, <int64_t>MOST_RANGES), row, first, size, count, home, i
    cdef Sorter sorter = Sorter(shape.longest + 1)
    memory = empty((most + 1) * sizeof(Range) // 8, UINT64), empty(most + 1, BOOL), empty(shape.longest, np.uint16)
    cdef Range* ranges = <Range*>address(memory[0])
    cdef uint8_t* chosen = <uint8_t*>address(memory[1])
    cdef uint16_t* homes = <uint16_t*>address(memory[2])
    cdef double[2] greatest
    cdef double t, own_low
    cdef bint is_widest = low == -DBL_MAX and high == DBL_MAX, unusual
    cdef Ruler ruler
    cdef Writer out
    steps = allocate_steps(&out, shape.rows, scores.size + 2 * shape.rows, -INFINITY, INFINITY)
    with nogil:
        for row in range(shape.rows):
            first, size, unusual = shape.offsets[row], shape.offsets[row + 1] - shape.offsets[row], False
            ruler = ruler_for(scores, first, first + size, 1 if is_widest else min(1 + size // RANGE_ITEMS, most))
            memset(ranges, 0, (ruler.ranges + 1) * sizeof(Range))
            for i in range(size):
                t = -score_at(scores, first + i)
                if not t > -DBL_MAX:
                    if t != t:
                        refuse_nan(row)
                    unusual = True
                home = range_of(ruler, t)
                homes[i] = <uint16_t>(2 * home + (truth[first + i] != 0))
                ranges[home].counts[truth[first + i] != 0] += 1
            own_low = -DBL_MAX if unusual else low  # an item that is always kept belongs to the envelope's end
            choose_ranges(ranges, ruler, own_low, high, chosen, greatest)
            count = 0
            for i in range(size):
                sorter.events[count].low = i
                count += chosen[homes[i] >> 1]
            for i in range(count):
                home = sorter.events[i].low
                sorter.events[i] = ranked(score_at(scores, first + home), homes[home])
            sorter.sort(count)
            write_shares(&out, sorter.events, count, ranges, own_low, high, greatest)
    return steps
