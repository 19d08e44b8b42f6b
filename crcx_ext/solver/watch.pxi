# The monitor's bets that the mean loss is above a limit, one sample after another.

cdef enum:
    STAKES = 6
    MARKS = 128  # of a promise's course, evenly spread over its samples so far

cdef enum:  # the columns of a promise's standing. The first three are also those of a mark.
    LOSS_SUM, MASS, EVIDENCE, MARK_COLUMNS, WEALTH = MARK_COLUMNS, STANDING_COLUMNS = WEALTH + STAKES

cdef enum:  # the columns of its counts. The alarm's are 0 until it is raised.
    SEEN, ALARM_AT, ALARM_AT_OF_ALL, COUNT_COLUMNS

WATCH_SHAPES = (STANDING_COLUMNS,), (COUNT_COLUMNS,), (MARKS, MARK_COLUMNS)

cdef double MOST_WEALTH = 1e300  # a cap only lowers the evidence, so it is safe


cdef inline double unstaked(uint64_t seen) noexcept nogil:
    """What is kept for the bets that start later."""
    return 1 / log(seen + 2.718281828459045)


cdef inline void leave_mark(double* marks, const double* standing, uint64_t seen) noexcept nogil:
    """Mark i is for i << shift samples. When the marks run out, every other one goes."""
    cdef int shift = bit_length(seen // MARKS), i
    if seen & ((<uint64_t>1 << shift) - 1):
        return
    if shift and seen >> shift == MARKS // 2:
        for i in range(1, MARKS // 2):
            memcpy(marks + i * MARK_COLUMNS, marks + 2 * i * MARK_COLUMNS, MARK_COLUMNS * sizeof(double))
    memcpy(marks + (seen >> shift) * MARK_COLUMNS, standing, MARK_COLUMNS * sizeof(double))


def watch(losses, weights, first_promises, limits, stakes, double goal, standings, counts, courses, counted):
    """Adds rows of losses in [0, 1], with NaN for none, to the last four arrays. `counted` holds one number.

    A row's columns are for consecutive promises from its first. With weights, the losses hold them already.
    Each promise has a row of stakes, which are over its limit.
    """
    cdef int64_t rows = len(losses), width = losses.shape[1], promises = len(limits), row, column, own, k
    cdef const double* loss = <const double*>checked(losses, FLOAT64, rows * width)
    cdef const double* weight = <const double*>optional(weights, FLOAT64, rows * width)
    cdef const double* limit = <const double*>checked(limits, FLOAT64, promises)
    cdef const double* stake = <const double*>checked(stakes, FLOAT64, promises * STAKES)
    cdef double* all_standings = <double*>writable(standings, FLOAT64, promises * STANDING_COLUMNS)
    cdef uint64_t* all_counts = <uint64_t*>writable(counts, UINT64, promises * COUNT_COLUMNS)
    cdef double* all_marks = <double*>writable(courses, FLOAT64, promises * MARKS * MARK_COLUMNS)
    cdef uint64_t* samples = <uint64_t*>writable(counted, UINT64, 1)
    cdef Indices firsts = Indices(first_promises, len(first_promises), max(promises - width + 1, 0))
    cdef bint routed = len(first_promises) > 1
    cdef double* standing
    cdef uint64_t* count
    cdef uint64_t number
    cdef double mass, excess, left, fresh, gain, wealth
    require(len(first_promises) == (rows if routed else 1), "one first promise, or one for each row")
    left_memory = empty(promises)
    cdef double* lefts = <double*>address(left_memory)
    with nogil:
        for own in range(promises):
            lefts[own] = unstaked(all_counts[own * COUNT_COLUMNS + SEEN])
        for row in range(rows):
            number = samples[0] + 1
            for column in range(width):
                if loss[row * width + column] != loss[row * width + column]:
                    continue
                own = firsts.at[row if routed else 0] + column
                standing = all_standings + own * STANDING_COLUMNS
                count = all_counts + own * COUNT_COLUMNS
                mass = 1 if weight == NULL else weight[row * width + column]
                excess = (loss[row * width + column] - mass * limit[own]) / limit[own]
                count[SEEN] += 1
                left = unstaked(count[SEEN])
                wealth = 0
                fresh = lefts[own] - left
                lefts[own] = left
                for k in range(STAKES):
                    gain = 1 + stake[own * STAKES + k] * excess
                    standing[WEALTH + k] = min((standing[WEALTH + k] + fresh) * gain, MOST_WEALTH)
                    wealth += standing[WEALTH + k]
                standing[LOSS_SUM] += loss[row * width + column]
                standing[MASS] += mass
                standing[EVIDENCE] = wealth / STAKES + left
                samples[0] = number
                if standing[EVIDENCE] >= goal and not count[ALARM_AT]:
                    count[ALARM_AT] = count[SEEN]
                    count[ALARM_AT_OF_ALL] = number
                leave_mark(all_marks + own * MARKS * MARK_COLUMNS, standing, count[SEEN])
