# Class scores, read and checked a block of rows at a time. Calibration and prediction share this
# reader and each loss's entry points, so they cannot disagree on what is in a set.

cdef enum:  # what the scores are
    PROBABILITIES, LOGITS, ANY_SCORES

cdef enum:
    BLOCK_SCORES = 640  # so that a block and its entry points stay in the first cache

cdef double MOST_PROBABILITY = 1.1
cdef double MOST_SLACK = 0.5  # by which rounded probabilities may miss a sum of 1, however many they are
cdef double ROUNDING = 1e-6  # more than the order of a row's sum can change it

SCORE_KINDS = {"probabilities": PROBABILITIES, "logits": LOGITS, "any": ANY_SCORES}


cdef inline double roughness(int64_t K) noexcept nogil:
    """More than the relative error in a probability from a softmax in float32, or that in its logarithm."""
    return 2 * (1e-4 + 1e-8 * K)


@cython.final
@cython.auto_pickle(False)
cdef class Tiles:
    """Scores (n, K), whose columns are taken in the order of `columns`."""

    cdef object score_memory
    cdef Scores scores  # into score_memory
    cdef readonly int64_t rows
    cdef int64_t K, rows_at_once
    cdef int kind
    cdef double slack
    cdef Checks checks
    cdef Indices columns
    cdef bint are_in_order
    cdef object table_memory
    cdef Block block  # its tables point into table_memory

    def __cinit__(self, scores, columns, kind):
        cdef int64_t k
        self.score_memory = scores
        self.scores = read_scores(scores)
        self.rows, self.K = scores.shape
        require(self.K > 0, "a column")
        self.columns, self.are_in_order = Indices(columns, self.K, self.K), True
        for k in range(self.K):
            self.are_in_order &= self.columns.at[k] == k
        self.kind = SCORE_KINDS[kind]
        self.slack = min(max(0.1, 0.005 * self.K), MOST_SLACK) + 1e-9
        self.checks = Checks(-INFINITY, -DBL_MAX, DBL_MAX)
        if self.kind == PROBABILITIES:  # a sum within these bounds leaves no room for a score that is too great
            self.checks = Checks(0, 1 - self.slack + ROUNDING, MOST_PROBABILITY - ROUNDING)
        self.rows_at_once = min(BLOCK_SCORES // self.K, self.rows + LANES - 1, <int64_t>MOST_ROWS)
        self.rows_at_once = LANES * max(self.rows_at_once // LANES, 1)
        cdef int64_t cells = self.rows_at_once * self.K
        self.table_memory = zeros(3 * cells + 8 + SERIES * LANES)
        cdef char* memory = <char*>address(self.table_memory)
        self.block.K = self.K
        self.block.scores = <double*>(memory + (-<size_t>memory & 63))  # so that no vector spans two cache lines
        self.block.entries = self.block.scores + cells
        self.block.spare = self.block.entries + cells

    cdef int64_t load(self, int64_t first, const double* weights=NULL, double* points=NULL) except -1 nogil:
        """Fill the block from the row `first` on, and return how many rows it holds.

        With `weights`, also write the points of crcx_hull_points, which is quicker than asking for them afterwards.
        """
        cdef int64_t row
        cdef const int64_t* columns = NULL if self.are_in_order else self.columns.at
        cdef const double* early = weights  # logits must become probabilities first
        if self.kind == LOGITS:
            early = NULL
        self.block.rows = min(self.rows_at_once, self.rows - first)
        if crcx_load_block(&self.block, scores_from(self.scores, first * self.K), self.scores.single, columns,
                           self.checks, early, points):
            for row in range(self.block.rows):
                if self.block.doubt[row] != 0:
                    self.inspect(first + row, self.block.scores + self.place(row))
        if self.kind == LOGITS:
            crcx_softmax(&self.block)
            if weights != NULL:
                crcx_hull_points(&self.block, weights, points)
        return self.block.rows

    cdef int64_t load_labelled(self, int64_t first, const int64_t* labels, const double* weights=NULL,
                               double* points=NULL) except -1 nogil:
        """The hull's points need the labels first, but a bad score is named first."""
        cdef bint are_in_range = self.copy_labels(first, min(self.rows_at_once, self.rows - first), labels)
        self.load(first, weights, points)
        if not are_in_range:
            with gil:
                require(False, "indices in range")
        return self.block.rows

    cdef bint copy_labels(self, int64_t first, int64_t count, const int64_t* labels) noexcept nogil:
        """To the block, as they may be a user's, which another thread can change. Returns whether all are classes."""
        cdef int64_t K = self.K, row
        cdef int64_t* copy = self.block.labels
        cdef uint64_t signs = 0
        for row in range(0, count, 8):
            prefetch(<const void*>(<size_t>labels + 8 * (first + row + 2 * MOST_ROWS)))
        memset(copy + (count - 1) // LANES * LANES, 0, LANES * sizeof(int64_t))
        memcpy(copy, labels + first, count * sizeof(int64_t))
        for row in range(count):  # as in Indices
            signs |= <uint64_t>copy[row] | <uint64_t>K - 1 - <uint64_t>copy[row]
        return signs >> 63 == 0

    cdef int inspect(self, int64_t row, const double* scores) except -1 nogil:
        cdef double total = 0, least = INFINITY, most = -INFINITY, score
        cdef int64_t k
        for k in range(self.K):
            score = scores[k * LANES]
            if score != score:
                refuse_nan(row)
            total, least, most = total + score, min(least, score), max(most, score)
        if self.kind == LOGITS and not fabs(most) <= DBL_MAX:
            refuse("scores", row, "the largest logit is {!r}, so the row has no softmax.", most)
        if self.kind != PROBABILITIES:
            return 0
        if least < 0 or most > MOST_PROBABILITY:
            refuse("scores", row, "{!r} is not a probability. For logits, pass {logits=True} to the loss.",
                   least if least < 0 else most)
        if fabs(total - 1) > self.slack:
            refuse("scores", row, "the probabilities sum to {:.6g}, not 1. For logits, pass {logits=True} to the "
                   "loss; for an ordinal model's P(y > k), {cumulative=True}.", total)
        return 0

    cdef inline int64_t place(self, int64_t row) noexcept nogil:
        """Where a row of the block begins in each table. Its classes lie LANES apart."""
        return crcx_place(row, self.K)

    cdef inline int64_t top(self, int64_t row) noexcept nogil:
        """After a pass that finds it."""
        return <int64_t>self.block.top[row]
