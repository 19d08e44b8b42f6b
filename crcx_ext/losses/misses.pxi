# The false negative rate and its fused scan. One vector pass turns a stretch of rows into bits;
# counting bits gives the sums, and only the positives inside the window are touched again.
#
# With a cap, the risk is pooled: a row of k positives has the weight min(k, cap) / cap, and so loses
# 1 / max(k, cap) for each. A cap of 0 stands for none. Pooled rows must have no positive scored +inf.

cdef inline uint64_t bits_between(const uint64_t* words, int64_t word, int64_t first, int64_t stop) noexcept nogil:
    """One word of a bit set from crcx_classify, less the items outside [first, stop)."""
    cdef uint64_t bits = words[3 * word]
    bits &= ~<uint64_t>0 << max(first - 64 * word, 0)
    return bits & ~<uint64_t>0 >> max(64 * word + 64 - stop, 0)


cdef struct Packer:  # where a scan writes words; it points into the arrays of a Packet
    Word* words
    uint32_t* counts
    int64_t filled, capacity, samples


cdef struct Usual:  # rows with one small number of finite positives, whose sums need only counts
    uint64_t rows, missed


cdef void add_usual_rows(Sums* sums, const Usual* usual, bint skip_empty, int64_t cap) noexcept nogil:
    cdef int k
    if not skip_empty:
        sums.n += usual[0].rows
        sums.mass = plus(sums.mass, whole(0 if cap else usual[0].rows))
        sums.lossless += usual[0].rows
    for k in range(1, SMALL_SHARES):
        if usual[k].rows:
            add_alike(sums, usual[k].rows, times(small_shares[k], k), False)
            sums.above = plus(sums.above, times(small_shares[k], usual[k].missed))


cdef inline void pack_row(Packer* packer, const float* scores, const uint64_t* inside, int64_t first, int64_t stop,
                          int64_t positives, int64_t shares) noexcept nogil:
    cdef Word* out = packer.words + packer.filled
    cdef uint32_t sample = packer.samples
    cdef uint64_t bits
    cdef int64_t at, i
    cdef bint fits = positives <= packer.capacity - packer.filled  # unless another thread has added some
    for at in range(first >> 6, (stop + 63) >> 6 if fits else 0):
        bits = bits_between(inside, at, first, stop)
        if ~bits == 0:  # inside a large region. Compilers vectorise this.
            for i in range(64):
                out[i] = to_word(-scores[64 * at + i], sample)
            out += 64
            continue
        while bits:
            out[0] = to_word(-scores[64 * at + lowest_bit(bits)], sample)
            out += 1
            bits &= bits - 1
    if fits:
        packer.counts[sample] = shares
        packer.samples += 1
    packer.filled = out - packer.words


cdef inline int scan_misses_row(Scores scores, const uint64_t* words, int64_t first, int64_t stop, bint infinities,
                                bint skip_empty, int64_t cap, int64_t row, Tally tally, Packer* packer,
                                double divisor) except -1 nogil:
    """The scores count as divided by `divisor`. Positives that are marked as inside the window need not be."""
    cdef int64_t positives = 0, missed = 0, never = 0, always = 0, word
    cdef int64_t last_word = (stop + 63) >> 6 if stop > first else 0
    cdef uint64_t bits, key, inside = 0
    cdef double score
    cdef Fixed share, weight
    cdef Sums* sums = tally.sums_of(row)
    for word in range(first >> 6, last_word):
        bits = bits_between(words, word, first, stop)
        positives += popcount(bits)
        missed += popcount(bits & words[3 * word + 1])
        inside |= bits & words[3 * word + 2]
        while infinities and bits:
            score = score_at(scores, 64 * word + lowest_bit(bits))
            never += (score == -INFINITY)
            always += (score == INFINITY)
            bits &= bits - 1
    if positives == 0:
        if not skip_empty:
            add_sample(sums, whole(cap == 0), whole(0), whole(0))
            sums.lossless += 1
        return 0
    share = share_of(max(positives, cap))
    weight = times(share, positives) if positives < cap else whole(1)
    add_sample(sums, weight, times(share, positives - always), times(share, missed))
    sums.lossless += always == positives
    if never:
        add_ends(sums, 1, times(share, never), <double>never / positives)
    if packer != NULL:
        if inside:
            pack_row(packer, <const float*>scores.data, words + 2, first, stop, positives, max(positives, cap))
        return 0
    for word in range(first >> 6, last_word if inside else 0):
        bits = bits_between(words + 2, word, first, stop)
        while bits:
            key = to_key(-score_at(scores, 64 * word + lowest_bit(bits)) / divisor)
            if tally.holds(key):  # also since another thread may have changed the score, and keys index the bins
                tally.push(event(key, share, tally.first_row + row))
            elif key > tally.keys.most:
                sums.above = plus(sums.above, share)
            bits &= bits - 1
    return 0


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Stretches:
    """Rows as bits, a few thousand items at a time. Items of the current stretch count from `base`."""

    cdef tuple input_memory
    cdef Scores scores, current  # these four point into input_memory
    cdef Ragged shape
    cdef const uint8_t* truth
    cdef object word_memory
    cdef uint64_t* words  # these two point into word_memory
    cdef uint64_t* ranks
    cdef double low, past
    cdef int64_t base
    cdef bint infinities

    def __cinit__(self, flat_scores, flat_truth, offsets, double low, double high):
        self.input_memory = flat_scores, flat_truth, offsets
        self.scores = self.current = read_scores(flat_scores)
        self.shape = read_offsets(offsets, self.scores.size)
        self.truth = <const uint8_t*>checked(flat_truth, BOOL, self.scores.size)
        self.low = round_up(-high, self.scores.single)
        self.past = round_up(nextafter(-low, INFINITY), self.scores.single)
        cdef int64_t words = 3 * ((sizes.stretch_items + self.shape.longest) // 64 + 2)
        self.word_memory = empty(words + 3 * (2 * sizes.stretch_items // 64 + 2), UINT64)
        self.words = <uint64_t*>address(self.word_memory)
        self.ranks = self.words + words

    cdef int64_t load(self, int64_t row) except -1 nogil:
        """Classify the stretch that starts at `row`. Returns the row that it stops before."""
        cdef int64_t stop = row + 1
        while stop < self.shape.rows and self.shape.offsets[stop] - self.shape.offsets[row] < sizes.stretch_items:
            stop += 1
        self.classify(row, stop)
        return stop

    cdef int classify(self, int64_t row, int64_t stop) except -1 nogil:
        """One row, or a stretch."""
        self.base = self.shape.offsets[row]
        self.current.data = scores_from(self.scores, self.base)
        cdef int saw = crcx_classify(self.current.data, self.scores.single, self.truth + self.base,
                                     self.shape.offsets[stop] - self.base, self.low, self.past, self.words)
        if saw & SAW_NAN:
            find_nan(self.scores, self.shape, row)
        self.infinities = saw & SAW_INFINITY
        return 0

    cdef void rank(self, int64_t items) noexcept nogil:
        """For each word of a stretch of so many items, and one more: how many bits of its set come before it."""
        cdef int64_t used = 3 * ((items + 63) // 64), i
        for i in range(3):
            self.words[used + i] = self.ranks[i] = 0
        for i in range(used):
            self.ranks[i + 3] = self.ranks[i] + popcount(self.words[i])

    cdef inline int64_t before(self, int64_t item, int which) noexcept nogil:
        """After `rank`: how many positives, missed ones, or ones inside the window come before an item."""
        cdef int64_t word = 3 * (item >> 6) + which
        return self.ranks[word] + popcount(self.words[word] & (<uint64_t>1 << (item & 63)) - 1)


cdef int scan_short_rows(Stretches rows, int64_t first_row, int64_t stop_row, bint skip_empty, int64_t cap,
                         Tally tally, Usual* usual, Packer* packer) except -1 nogil:
    """A row's counts are differences of ranks, which takes no loop. Most rows need nothing else."""
    cdef int64_t row, first, stop = 0, positives, missed, inside, all_positives = 0, all_missed = 0, all_inside = 0
    rows.rank(rows.shape.offsets[stop_row] - rows.base)
    for row in range(first_row, stop_row):
        first, stop = stop, rows.shape.offsets[row + 1] - rows.base
        positives = rows.before(stop, 0) - all_positives
        missed = rows.before(stop, 1) - all_missed
        inside = rows.before(stop, 2) - all_inside
        all_positives += positives
        all_missed += missed
        all_inside += inside
        if positives >= SMALL_SHARES or (cap > positives > 0) or (packer == NULL and inside):
            scan_misses_row(rows.current, rows.words, first, stop, False, skip_empty, cap, row, tally, packer, 1)
            continue
        usual[positives].rows += 1
        usual[positives].missed += missed
        if inside:
            pack_row(packer, <const float*>rows.current.data, rows.words + 2, first, stop, positives, positives)
    return 0


cdef int scan_single_items(Stretches rows, bint skip_empty, int64_t cap, Tally tally, Usual* usual) except -1 nogil:
    """Where each row is one item, counting bits counts rows."""
    cdef int64_t stretch, base, count, positives, item, word
    cdef uint64_t bits, key
    for stretch in range((rows.shape.rows + sizes.stretch_items - 1) // sizes.stretch_items):
        base = stretch * sizes.stretch_items
        count, positives = min(sizes.stretch_items, rows.shape.rows - base), 0
        rows.classify(base, base + count)
        if rows.infinities:
            for item in range(count):
                scan_misses_row(rows.current, rows.words, item, item + 1, True, skip_empty, cap, base + item, tally,
                                NULL, 1)
            continue
        for word in range((count + 63) >> 6):
            positives += popcount(rows.words[3 * word])
            usual[1].missed += popcount(rows.words[3 * word + 1])
            bits = rows.words[3 * word + 2]
            while bits:
                item = 64 * word + lowest_bit(bits)
                key = to_key(-score_at(rows.current, item))
                if tally.holds(key):  # another thread may have changed the score
                    tally.push(event(key, whole(1), tally.first_row + base + item))
                bits &= bits - 1
        usual[0].rows += count - positives
        usual[1].rows += positives
    return 0


def scan_misses(flat_scores, flat_truth, offsets, bint skip_empty, Tally tally not None, int64_t cap=0):
    cdef Stretches rows = Stretches(flat_scores, flat_truth, offsets, tally.low, tally.high)
    cdef const int64_t* starts = rows.shape.offsets
    cdef int64_t row, stop = 0
    cdef bint is_short
    cdef Usual[SMALL_SHARES] usual
    cdef Packer packer
    require(0 <= cap < MOST_PACKED, "a cap below 2**31")
    cdef bint packs = tally.packs and rows.scores.single
    packs &= tally.first_row + rows.shape.rows < MOST_PACKED and rows.shape.longest < MOST_PACKED
    cdef Packer* packing = &packer if packs else NULL
    if packs:
        packer.filled = 0
        packer.capacity = np.count_nonzero(flat_truth)
        packer.samples = 0
        words = tally.room_for_words(packer.capacity)
        counts = empty(min(rows.shape.rows, packer.capacity), UINT32)
        packer.words, packer.counts = <Word*>address(words), <uint32_t*>address(counts)
    else:
        tally.expect(rows.shape.rows, rows.scores.size // 16)
    with nogil:
        memset(usual, 0, sizeof(usual))
        if rows.shape.are_single and cap <= 1 and not packs and tally.group_sums == NULL:
            scan_single_items(rows, skip_empty, cap, tally, usual)
            stop = rows.shape.rows
        while stop < rows.shape.rows:
            row = stop
            stop = rows.load(stop)
            is_short = starts[stop] - rows.base < min(SMALL_SHARES * (stop - row), 2 * sizes.stretch_items)
            if is_short and not rows.infinities and tally.group_sums == NULL:
                scan_short_rows(rows, row, stop, skip_empty, cap, tally, usual, packing)
                continue
            while row < stop:
                scan_misses_row(rows.current, rows.words, starts[row] - rows.base, starts[row + 1] - rows.base,
                                rows.infinities, skip_empty, cap, row, tally, packing, 1)
                row += 1
        add_usual_rows(&tally.sums, usual, skip_empty, cap)
    if packs and packer.filled:
        tally.packets.append(Packet(words[:packer.filled], counts[:packer.samples], tally.first_row))


def miss_steps(flat_scores, flat_truth, offsets, bint skip_empty, int64_t cap=0, double low=-DBL_MAX,
               double high=DBL_MAX):
    """They are exact from t = low to high, and at both ends. The steps on either side may be joined into one."""
    cdef Stretches rows = Stretches(flat_scores, flat_truth, offsets, low, high)
    cdef int64_t capacity = np.count_nonzero(flat_truth), stop = 0, first, last, positives, later, count, word, i
    cdef Sorter sorter = Sorter(min(rows.shape.longest, capacity))
    cdef uint64_t bits
    cdef double divisor
    cdef Writer out
    steps = allocate_steps(&out, rows.shape.rows, capacity, -INFINITY, INFINITY)
    with nogil:
        while out.row < rows.shape.rows:
            if out.row == stop:
                stop = rows.load(stop)
            first = rows.shape.offsets[out.row] - rows.base
            last = rows.shape.offsets[out.row + 1] - rows.base
            positives, later, count = 0, 0, 0
            for word in range(first >> 6, (last + 63) >> 6 if last > first else 0):
                bits = bits_between(rows.words, word, first, last)
                bits &= -<uint64_t>(out.count + positives + popcount(bits) <= capacity)  # unless a thread added some
                positives += popcount(bits)
                if not rows.infinities:
                    later += popcount(bits & rows.words[3 * word + 1])
                    bits &= rows.words[3 * word + 2]
                while bits:
                    sorter.events[count] = ranked(score_at(rows.current, 64 * word + lowest_bit(bits)), 0)
                    count += 1
                    bits &= bits - 1
            sorter.sort(count)
            divisor = max(positives, cap)
            begin_row(&out, positives / divisor if positives else NAN if skip_empty else 0)
            if count + later < positives:
                add_step(&out, nextafter(low, -INFINITY), (count + later) / divisor)
            for i in range(count):
                add_step(&out, from_key(sorter.events[i].key), (count + later - 1 - i) / divisor)
            if later:
                add_step(&out, nextafter(high, INFINITY), 0)
            end_row(&out)
    return steps


def gather_positives(flat_scores, flat_truth, offsets):
    """The positives' scores end to end, and how many each row has. They are all that its loss depends on."""
    cdef Stretches rows = Stretches(flat_scores, flat_truth, offsets, 0, 0)
    cdef int64_t capacity = np.count_nonzero(flat_truth), filled = 0, row = 0, stop, first, before, word, items, i
    cdef size_t width = 4 if rows.scores.single else 8
    cdef uint64_t bits
    values, counts = empty(capacity, flat_scores.dtype), empty(rows.shape.rows, INT64)
    cdef char* out = <char*>address(values)
    cdef int64_t* count = <int64_t*>address(counts)
    with nogil:
        while row < rows.shape.rows:
            stop = rows.load(row)
            for row in range(row, stop):
                first, before = rows.shape.offsets[row] - rows.base, filled
                items = rows.shape.offsets[row + 1] - rows.base
                for word in range(first >> 6, (items + 63) >> 6 if items > first else 0):
                    bits = bits_between(rows.words, word, first, items)
                    bits &= -<uint64_t>(popcount(bits) <= capacity - filled)  # unless another thread has added some
                    if ~bits == 0:  # inside a large region
                        memcpy(out + filled * width, scores_from(rows.current, 64 * word), 64 * width)
                        filled += 64
                        continue
                    while bits:
                        i = 64 * word + lowest_bit(bits)
                        if rows.scores.single:
                            (<float*>out)[filled] = (<const float*>rows.current.data)[i]
                        else:
                            (<double*>out)[filled] = (<const double*>rows.current.data)[i]
                        filled += 1
                        bits &= bits - 1
                count[row] = filled - before
            row = stop
    return values[:filled], counts


def scan_counted_misses(row_sizes, row_counts, missed_counts, inside_scores, inside_sizes, bint skip_empty,
                        Tally tally not None, int64_t cap):
    """`scan_misses` from what a device has counted, where all positives are finite. It cannot tell rows apart.

    For each number of positives: how many rows have that many, and how many of theirs lie beyond the window. Then
    the scores inside the window, each with the number of positives in its row.
    """
    cdef int64_t kinds = len(row_sizes), i, k
    cdef Scores scores = read_scores(inside_scores)
    cdef const int64_t* positives = <const int64_t*>checked(row_sizes, INT64, kinds)
    cdef const int64_t* rows = <const int64_t*>checked(row_counts, INT64, kinds)
    cdef const int64_t* missed = <const int64_t*>checked(missed_counts, INT64, kinds)
    cdef const int64_t* size_of = <const int64_t*>checked(inside_sizes, INT64, scores.size)
    cdef Sums* sums = &tally.sums
    cdef Fixed share, start
    cdef uint64_t key
    require(0 <= cap < MOST_PACKED and tally.group_sums == NULL, "a cap below 2**31, and a tally without groups")
    require(np.min(row_sizes, initial=0) >= 0 and np.min(inside_sizes, initial=1) > 0, "numbers of positives")
    tally.expect(0, scores.size)
    with nogil:
        for i in range(kinds):
            k = positives[i]
            if k == 0 and skip_empty:
                continue
            share = share_of(max(k, cap, 1))
            start = times(share, k)
            sums.n += rows[i]
            sums.lossless += rows[i] if k == 0 else 0
            sums.mass = plus(sums.mass, times(start if k < cap else whole(1), rows[i]))
            sums.start = plus(sums.start, times(start, rows[i]))
            sums.squares = plus(sums.squares, times(rough_square(start), rows[i]))
            sums.above = plus(sums.above, times(share, missed[i]))
        for i in range(scores.size):
            key = to_key(-score_at(scores, i))
            if tally.holds(key):  # keys index the bins
                tally.push(event(key, share_of(max(size_of[i], cap)), 0))


def positives_by_column(flat_scores, flat_truth, offsets):
    """The positives' scores, ordered by their places in their rows; and where those of each place start."""
    cdef Stretches rows = Stretches(flat_scores, flat_truth, offsets, 0, 0)
    cdef int64_t capacity = np.count_nonzero(flat_truth), filled = 0, stop = 0, row = 0, word, item
    cdef uint64_t bits
    values, places = empty(capacity), empty(capacity, INT64)
    cdef double* out = <double*>address(values)
    cdef int64_t* columns = <int64_t*>address(places)
    with nogil:
        while stop < rows.shape.rows:
            stop = rows.load(stop)
            for word in range((rows.shape.offsets[stop] - rows.base + 63) >> 6):
                bits = rows.words[3 * word]
                while bits and filled < capacity:  # another thread may have added positives
                    item = rows.base + 64 * word + lowest_bit(bits)
                    row += rows.shape.offsets[row + 1] <= item
                    while rows.shape.offsets[row + 1] <= item:
                        row += 1
                    out[filled], columns[filled] = score_at(rows.scores, item), item - rows.shape.offsets[row]
                    filled += 1
                    bits &= bits - 1
    order, starts = order_by_code(places[:filled], rows.shape.longest)
    return values.take(order).astype(flat_scores.dtype, copy=False), starts


def true_class_scores(flat_scores, positions, pixel_offsets, int64_t classes):
    """Of rows that are each a plane of pixels for each class in turn."""
    cdef Scores scores = read_scores(flat_scores)
    cdef int64_t pixels = len(positions), row, first, width, i, at
    cdef Ragged shape = read_offsets(pixel_offsets, pixels)
    cdef Indices true = Indices(positions, pixels, classes)
    require(scores.size == pixels * classes, "a score for each class and pixel")
    result = empty(pixels, flat_scores.dtype)
    cdef void* out = address(result)
    with nogil:
        for row in range(shape.rows):
            first, width = shape.offsets[row], shape.offsets[row + 1] - shape.offsets[row]
            for i in range(first, first + width):
                at = first * (classes - 1) + true.at[i] * width + i
                if scores.single:
                    (<float*>out)[i] = (<const float*>scores.data)[at]
                else:
                    (<double*>out)[i] = (<const double*>scores.data)[at]
    return result
