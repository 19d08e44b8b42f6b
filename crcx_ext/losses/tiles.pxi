# Class scores, read and checked a few rows at a time. Calibration and prediction share this
# reader and each loss's entry points, so they cannot disagree on what is in a set.

cdef enum:  # what the scores are
    PROBABILITIES, LOGITS, ANY_SCORES

cdef enum:  # rows of `facts`, as crcx_survey writes them
    TOTAL = 0
    LEAST = LANES
    MOST = 2 * LANES
    TOP = 3 * LANES

SCORE_KINDS = {"probabilities": PROBABILITIES, "logits": LOGITS, "any": ANY_SCORES}


@cython.final
@cython.auto_pickle(False)
cdef class Tiles:
    """Scores (n, K), whose columns are taken in the order of `columns`."""

    cdef object score_memory
    cdef Scores scores  # into score_memory
    cdef readonly int64_t rows
    cdef int64_t K
    cdef int kind
    cdef double slack
    cdef Indices columns
    cdef object tile_memory
    cdef double* tile  # these three point into tile_memory
    cdef double* entries
    cdef double* spare
    cdef double facts[4 * LANES]

    def __cinit__(self, scores, columns, kind):
        self.score_memory = scores
        self.scores = read_scores(scores)
        self.rows, self.K = scores.shape
        require(self.K > 0, "a column")
        self.columns = Indices(columns, self.K, self.K)
        self.tile_memory = empty(3 * LANES * self.K)
        self.tile = <double*>address(self.tile_memory)
        self.entries = self.tile + LANES * self.K
        self.spare = self.entries + LANES * self.K
        self.kind = SCORE_KINDS[kind]
        self.slack = max(0.1, 0.005 * self.K) + 1e-9

    cdef inline int64_t load(self, int64_t row) except -1 nogil:
        """Fill the tile from `row` on. Returns how many of its lanes hold new rows."""
        cdef int64_t count = min(<int64_t>LANES, self.rows - row), lane
        crcx_load_tile(scores_from(self.scores, row * self.K), self.scores.single, count, self.K, self.columns.at,
                       self.tile)
        crcx_survey(self.tile, self.K, self.facts)
        for lane in range(LANES):  # spare lanes repeat a row that comes before them
            if self.kind == PROBABILITIES:
                if not (fabs(self.facts[TOTAL + lane] - 1) <= self.slack and self.facts[LEAST + lane] >= 0
                        and self.facts[MOST + lane] <= 1.1):
                    self.inspect(row, lane)
            elif not fabs(self.facts[TOTAL + lane]) <= DBL_MAX:
                self.inspect(row, lane)
        if self.kind == LOGITS:
            crcx_softmax(self.tile, self.K, self.facts + MOST)
            crcx_survey(self.tile, self.K, self.facts)
        return count

    cdef int inspect(self, int64_t row, int64_t lane) except -1 nogil:
        cdef int64_t k
        row += lane
        for k in range(self.K):
            if self.tile[k * LANES + lane] != self.tile[k * LANES + lane]:
                refuse_nan(row)
        if self.kind == LOGITS and not fabs(self.facts[MOST + lane]) <= DBL_MAX:
            refuse("scores", row, "the largest logit is {!r}, so the row has no softmax.", self.facts[MOST + lane])
        if self.kind != PROBABILITIES:
            return 0
        if self.facts[LEAST + lane] < 0 or self.facts[MOST + lane] > 1.1:
            refuse("scores", row, "{!r} is not a probability. For logits, pass {logits=True} to the loss.",
                   self.facts[(LEAST if self.facts[LEAST + lane] < 0 else MOST) + lane])
        return refuse("scores", row, "the probabilities sum to {:.6g}, not 1. For logits, pass {logits=True} to the "
                      "loss; for an ordinal model's P(y > k), {cumulative=True}.", self.facts[TOTAL + lane])

    cdef inline int64_t top(self, int64_t lane) noexcept nogil:
        return <int64_t>self.facts[TOP + lane]
