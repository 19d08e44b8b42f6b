# The test of the betting inequality at one t.

def bets_win(Steps steps not None, bounds, double t, double alpha, stakes, double goal):
    """Whether wealth from betting that losses fall below `alpha` (scaled) ever reaches `goal`.

    The first row has stakes[0]; rows m + 1 to 2m share the next stake, for m = 1, 2, 4, ...
    """
    cdef Scale scale = read_bounds(bounds)
    cdef const double* stake = <const double*>checked(stakes, FLOAT64, bit_length(max(steps.rows - 1, 0)) + 1)
    cdef double wealth = 1
    cdef int64_t row, debt = 0  # wealth is kept 2^(512 debt) times too large, so that it cannot underflow
    cdef double unit = ldexp(1, 512)
    cdef bint won = False
    with nogil:
        for row in range(steps.rows):
            wealth *= 1 - stake[bit_length(row)] * (scaled(steps.value_at(row, t), scale) - alpha)
            if wealth < 1 / unit:
                wealth = wealth * unit
                debt += 1
            elif debt:
                if wealth > 1:
                    wealth = wealth / unit
                    debt -= 1
            elif wealth >= goal:
                won = True
                break
    return won
