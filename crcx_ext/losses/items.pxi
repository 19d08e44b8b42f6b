# Losses on sets of items {score >= lambda}: rows of any length, flat behind offsets.

cdef enum:
    FEW_ITEMS = 1 << 14  # too few to be worth releasing the GIL
    LONG_RUN = 256  # of scores with one threshold, which are worth a call of their own
    RANKED = 128  # positives, and as many negatives


cdef inline double round_up(double limit, bint single) noexcept nogil:
    """The least value of the scores' type at or above `limit`: comparing with it rounds nothing."""
    cdef float narrow
    if not single:
        return limit
    if limit > FLT_MAX:
        return INFINITY
    narrow = <float>max(limit, <double>-FLT_MAX)
    return narrow if narrow >= limit else nextafterf(narrow, <float>INFINITY)


cdef int find_nan(Scores scores, Ragged shape, int64_t first_row) except -1 nogil:
    cdef int64_t row, i
    for row in range(first_row, shape.rows):
        for i in range(shape.offsets[row], shape.offsets[row + 1]):
            if score_at(scores, i) != score_at(scores, i):
                refuse_nan(row)
    return 0


cdef inline bint keep_run(Scores scores, int64_t first, int64_t stop, double limit, uint8_t* kept,
                          double sign=1) noexcept nogil:
    """Returns whether a score is NaN."""
    limit = round_up(max(limit, -DBL_MAX), scores.single)
    return crcx_keep(scores_from(scores, first), scores.single, stop - first, sign, limit, kept + first)


def keep(flat_scores, offsets, thresholds, out):
    """Mark the scores at or above their row's threshold. A score of -inf is never kept."""
    cdef Scores scores = read_scores(flat_scores)
    cdef Ragged shape = read_offsets(offsets, scores.size)
    cdef Limits limits = read_limits(thresholds, shape.rows, 1)
    cdef uint8_t* kept = <uint8_t*>writable(out, BOOL, scores.size)
    cdef bint saw_nan = False
    cdef int64_t row
    with nogil:
        if limits.row_step:
            for row in range(shape.rows):
                saw_nan |= keep_run(scores, shape.offsets[row], shape.offsets[row + 1], limit_at(limits, row, 0), kept)
        else:
            saw_nan = keep_run(scores, 0, scores.size, limit_at(limits, 0, 0), kept)
        if saw_nan:
            find_nan(scores, shape, 0)


def keep_by_column(flat_scores, double sign, thresholds, int64_t run, out):
    """Mark where sign * score is at or above its column's threshold, in rows of a `run` of scores for each column.

    Returns whether no score is NaN.
    """
    cdef Scores scores = read_scores(flat_scores)
    cdef int64_t columns = len(thresholds), width = columns * run, at, i
    cdef const double* limits = <const double*>checked(thresholds, FLOAT64, columns)
    cdef uint8_t* kept = <uint8_t*>writable(out, BOOL, scores.size)
    cdef bint saw_nan = False
    require(columns > 0 and 0 < run <= scores.size and scores.size % width == 0, "whole rows")
    if run >= LONG_RUN:
        with nogil:
            for i in range(scores.size // run):
                saw_nan |= keep_run(scores, i * run, (i + 1) * run, limits[i % columns], kept, sign)
        return not saw_nan
    width *= min(1 + 8 * LONG_RUN // width, scores.size // width)  # some rows at once
    exact = np.array([round_up(max(limits[i], -DBL_MAX), scores.single) for i in range(columns)], flat_scores.dtype)
    repeated = np.tile(exact.repeat(run), width // (columns * run))
    cdef const void* each = address(repeated)
    with nogil:
        for i in range((scores.size + width - 1) // width):
            at = i * width
            saw_nan |= crcx_keep_each(scores_from(scores, at), scores.single, min(width, scores.size - at), sign, each,
                                      kept + at)
    return not saw_nan


def keep_few(double sign, double limit, object scores):
    """`keep` for a small, plain array, with as little round it as can be. None for anything else, or for NaN."""
    cdef Py_buffer view
    cdef Scores flat
    if type(scores) is not ndarray:
        return None
    dtype = scores.dtype
    if dtype is not FLOAT32 and dtype is not FLOAT64:
        return None
    PyObject_GetBuffer(scores, &view, PyBUF_STRIDES)
    try:
        flat.data = view.buf
        flat.single = dtype is FLOAT32
        flat.size = view.len // view.itemsize
        if not (view.ndim and flat.size <= FEW_ITEMS and PyBuffer_IsContiguous(&view, b"C")
                and <size_t>view.buf % view.itemsize == 0):
            return None
        kept = empty(scores.shape, BOOL)
        return None if keep_run(flat, 0, flat.size, limit, <uint8_t*>address(kept), sign) else kept
    finally:
        PyBuffer_Release(&view)


def overlaps(kept_items, flat_truth, offsets):
    """For each row: how many items are kept, how many are true, and how many are both."""
    cdef int64_t size = len(kept_items), row, at, stop, i
    cdef Ragged shape = read_offsets(offsets, size)
    cdef const uint8_t* kept = <const uint8_t*>checked(kept_items, BOOL, size)
    cdef const uint8_t* truth = <const uint8_t*>checked(flat_truth, BOOL, size)
    cdef uint8_t a, b, both  # narrow counters, so that compilers take many bytes at a time
    result = zeros((3, shape.rows))
    cdef double* counts = <double*>address(result)
    with nogil:
        for row in range(shape.rows):
            at = shape.offsets[row]
            while at < shape.offsets[row + 1]:
                a = 0
                b = 0
                both = 0
                stop = min(at + 240, shape.offsets[row + 1])
                for i in range(at, stop):
                    a += kept[i] != 0
                    b += truth[i] != 0
                    both += (kept[i] != 0) & (truth[i] != 0)
                counts[row] += a
                counts[shape.rows + row] += b
                counts[2 * shape.rows + row] += both
                at = stop
    return result


cdef inline Event ranked(double score, uint64_t payload) noexcept nogil:
    """An item that sorts by falling score."""
    return event(to_key(-score), fixed(payload, 0), 0)


cdef inline void find_places(const uint64_t* marks, int64_t count, const uint64_t* keys,
                             uint64_t* places) noexcept nogil:
    """For a batch of keys, the last of the ascending marks at or below each. The first is below all.

    The searches go side by side, as each waits on its own loads.
    """
    cdef uint64_t length = count, half
    cdef int j
    memset(places, 0, BATCH * sizeof(uint64_t))
    while length > 1:
        half = length >> 1
        for j in range(BATCH):
            places[j] += half & -<uint64_t>(marks[places[j] + half] <= keys[j])
        length -= half


def count_at_least(falling_scores, new_scores):
    """For each new score, how many of the falling ones are at least as high."""
    cdef Scores known = read_scores(falling_scores), new = read_scores(new_scores)
    memory, result = zeros(known.size + 1, UINT64), empty(new.size + BATCH, INT64)
    cdef uint64_t* marks = <uint64_t*>address(memory)
    cdef uint64_t* counts = <uint64_t*>address(result)
    cdef uint64_t[BATCH] keys
    cdef int64_t i, j
    with nogil:
        for i in range(known.size):
            marks[i + 1] = to_key(-score_at(known, i))
        for i in range(0, new.size, 8):
            for j in range(BATCH):
                keys[j] = to_key(-score_at(new, min(i + j, new.size - 1)))
            find_places(marks, known.size + 1, keys, counts + i)
    return result[:new.size]


def answers_in_order(right_points, wrong_points, int64_t others, int64_t all_errors):
    """From the ascending points of right and of wrong answers: the distinct ones, the errors before the first and
    after each, and the answers at each. Any `others` come at +inf."""
    cdef int64_t rights = len(right_points), wrongs = len(wrong_points), i = 0, j = 0, at = -1, before = 0
    cdef const double* right = <const double*>checked(right_points, FLOAT64, rights)
    cdef const double* wrong = <const double*>checked(wrong_points, FLOAT64, wrongs)
    arrays = empty(rights + wrongs + 1), zeros(rights + wrongs + 2), empty(rights + wrongs + 1, UINT32)
    cdef double* points = <double*>address(arrays[0])
    cdef double* errors = <double*>address(arrays[1]) + 1
    cdef uint32_t* ties = <uint32_t*>address(arrays[2])
    cdef double point, next_right, next_wrong, last = NAN
    cdef bint is_wrong, is_new
    require(not (rights + wrongs) >> 32 and not others >> 32, "fewer than 2**32 answers")
    with nogil:
        while i + j < rights + wrongs:
            next_right, next_wrong = right[i] if i < rights else 0, wrong[j] if j < wrongs else 0
            is_wrong = (j < wrongs) & ((i == rights) | (next_wrong < next_right))
            point = choose(is_wrong, next_wrong, next_right) + 0.0
            is_new = point != last
            before = i + j if is_new else before
            at, i, j, last = at + is_new, i + 1 - is_wrong, j + is_wrong, point
            points[at], errors[at], ties[at] = point, j, <uint32_t>(i + j - before)
    if others:
        at += 1
        points[at], errors[at], ties[at] = INFINITY, all_errors, <uint32_t>others
    return arrays[0][:at + 1], arrays[1][:at + 2], arrays[2][:at + 1]


def best_candidate_steps(flat_scores, flat_quality, offsets):
    """1 - the best quality kept. Only candidates between the top-scored one and the best one are sorted."""
    cdef Scores scores = read_scores(flat_scores), quality = read_scores(flat_quality)
    cdef Ragged shape = read_offsets(offsets, scores.size)
    cdef Sorter sorter = Sorter(shape.longest)
    cdef double score, value, top_score, top_value, best_score, best_value
    cdef int64_t row, count, i
    cdef Writer out
    require(quality.size == scores.size, "one quality a score")
    steps = allocate_steps(&out, shape.rows, scores.size, -INFINITY, INFINITY)
    with nogil:
        for row in range(shape.rows):
            top_score, top_value, best_score, best_value, count = -INFINITY, 0, INFINITY, 0, 0
            for i in range(shape.offsets[row], shape.offsets[row + 1]):
                score, value = score_at(scores, i), score_at(quality, i)
                if score != score:
                    refuse_nan(row)
                if not 0 <= value <= 1:
                    refuse("labels", row, "a quality must lie in [0, 1], not {!r}. Rescale the labels.", value)
                if score > top_score:
                    top_score, top_value = score, value
                if value > best_value:
                    best_score, best_value = score, value
            for i in range(shape.offsets[row], shape.offsets[row + 1]):
                score, value = score_at(scores, i), score_at(quality, i)
                sorter.events[count] = ranked(score, i)
                count += (score >= best_score) & (value >= top_value) & (value > 0)
            sorter.sort(count)
            begin_row(&out, 1)
            best_value = 0
            for i in range(count):
                value = score_at(quality, sorter.events[i].low)
                if value > best_value:
                    best_value = value
                    add_step(&out, from_key(sorter.events[i].key), 1 - value)
            end_row(&out)
    return steps


def false_claim_steps(flat_scores, flat_truth, offsets):
    """1 until lambda reaches the highest score of a false claim."""
    cdef Scores scores = read_scores(flat_scores)
    cdef Ragged shape = read_offsets(offsets, scores.size)
    cdef const uint8_t* truth = <const uint8_t*>checked(flat_truth, BOOL, scores.size)
    cdef int64_t row, i
    cdef double score, worst
    cdef Writer out
    steps = allocate_steps(&out, shape.rows, shape.rows, -INFINITY, INFINITY)
    with nogil:
        for row in range(shape.rows):
            worst = -INFINITY
            for i in range(shape.offsets[row], shape.offsets[row + 1]):
                score = score_at(scores, i)
                if score != score:
                    refuse_nan(row)
                worst = max(worst, choose(truth[i] != 0, -INFINITY, score))
            one_drop_row(&out, worst, 1)
    return steps


def ranking(flat_scores, flat_truth):
    """Of an even sample of the finite scores: the share of pairs that rank a positive above a negative, with half
    for a tie; and how many positives and negatives it has."""
    cdef Scores scores = read_scores(flat_scores)
    cdef const uint8_t* truth = <const uint8_t*>checked(flat_truth, BOOL, scores.size)
    cdef double sampled[2][RANKED]
    cdef int64_t[2] taken = [0, 0], skip = [0, 0], stride
    cdef int64_t positives = np.count_nonzero(flat_truth), halves = 0, stop, i, j
    cdef uint8_t marked
    cdef int side
    stride[0] = (scores.size - positives) // RANKED
    stride[1] = positives // RANKED
    with nogil:
        for j in range(0, scores.size, 128):
            stop, marked = min(j + 128, scores.size), 0
            for i in range(j, stop):
                marked += truth[i] != 0
            if skip[1] >= marked and skip[0] >= stop - j - marked:  # none of these is taken
                skip[0], skip[1] = skip[0] - (stop - j - marked), skip[1] - marked
                continue
            for i in range(j, stop):
                side = truth[i] != 0
                skip[side] -= 1
                if skip[side] < 0 and taken[side] < RANKED and fabs(score_at(scores, i)) <= DBL_MAX:
                    sampled[side][taken[side]] = score_at(scores, i)
                    skip[side] = stride[side]
                    taken[side] += 1
        for i in range(taken[1]):
            for j in range(taken[0]):
                halves += (sampled[1][i] > sampled[0][j]) + (sampled[1][i] >= sampled[0][j])
    return halves / max(2.0 * taken[0] * taken[1], 1), taken[1], taken[0]
