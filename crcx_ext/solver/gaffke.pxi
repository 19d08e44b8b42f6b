# Gaffke's p-value, as a race between two chains of exponential clocks.

def race(gains, shortfalls, double negligible):
    """The chance that the chain of `shortfalls` runs out before that of `gains`, and how much chance was left out.

    State (i, j) has used up i gains and j shortfalls. The chance of reaching each is carried from one diagonal to the
    next, whose cells are independent. Cells at a diagonal's ends are dropped while they hold `negligible` or less.
    """
    cdef int64_t A = len(gains), B = len(shortfalls), diagonal = 0, low = 0, high = 0, i
    require(A > 0 and np.min(gains) > 0 and np.min(shortfalls, initial=1) > 0, "a gain, and sizes above 0")
    backwards, memory = np.flip(shortfalls).copy(), zeros(3 * (A + 2))
    cdef const double* a = <const double*>checked(gains, FLOAT64, A)
    cdef const double* b = <const double*>checked(backwards, FLOAT64, B)  # so that both run with i
    cdef double* reached = <double*>address(memory)
    cdef double* stays = reached + A + 2
    cdef double* moves = stays + A + 2  # shifted by one, to where they arrive
    cdef double won = 0, left_out = 0, share
    cdef int64_t shift
    reached[0] = 1
    with nogil:
        while low <= high:
            if diagonal - low == B:
                won += reached[low]
                low += 1
            shift = B - 1 - diagonal
            for i in range(low, high + 1):
                share = reached[i] / (a[i] + b[i + shift])
                stays[i], moves[i + 1] = share * a[i], share * b[i + shift]
            moves[low], stays[high + 1] = 0, 0
            high = min(high + 1, A - 1)
            for i in range(low, high + 1):
                reached[i] = stays[i] + moves[i]
            while low <= high and reached[low] <= negligible:
                left_out += reached[low]
                low += 1
            while low <= high and reached[high] <= negligible:
                left_out += reached[high]
                high -= 1
            diagonal += 1
    return won, left_out
