# Each sample's loss as a step function of t, in one normal form: a first value, then strictly
# ascending finite points inside the domain, each with the value from there on. A first value
# of NaN marks a row that is skipped.

Parts = namedtuple("Parts", "firsts points values offsets")


cdef Steps allocate_steps(Writer* out, int64_t rows, int64_t capacity, double t_min, double t_max):
    cdef Steps steps = adopt(empty(rows), empty(capacity), empty(capacity), empty(rows + 1, INT64))
    out.firsts, out.points, out.values, out.offsets = steps.firsts, steps.points, steps.values, steps.offsets
    out.row = out.count = out.offsets[0] = 0
    out.t_min = t_min
    out.t_max = min(t_max, DBL_MAX)
    out.keeps_flat = False
    return steps


cdef Steps adopt(firsts, points, values, offsets):
    cdef Steps steps = Steps.__new__(Steps)
    steps.arrays = firsts, points, values, offsets
    steps.rows = len(firsts)
    steps.firsts, steps.offsets = <double*>address(firsts), <int64_t*>address(offsets)
    steps.points, steps.values = <double*>address(points), <double*>address(values)
    return steps


@cython.final
cdef class Steps:
    """Only kernels make these, so their offsets can be trusted."""

    cdef tuple arrays
    cdef double* firsts  # these four point into arrays, and are described in writer.pxd
    cdef double* points
    cdef double* values
    cdef int64_t* offsets
    cdef int64_t rows

    def __init__(self):
        raise TypeError("use build_steps")

    def __len__(self):
        return self.rows

    cdef inline int64_t size(self) noexcept nogil:
        return self.offsets[self.rows] - self.offsets[0] if self.rows else 0

    @property
    def points_held(self):
        return self.size()

    cdef inline double value_at(self, int64_t row, double t) noexcept nogil:
        cdef int64_t first = self.offsets[row], low = first, left = self.offsets[row + 1] - first, half
        if left == 0:
            return self.firsts[row]
        while left > 1:  # no branch on the data: betting asks this of every row, again and again
            half = left >> 1
            low, left = low + (half & -<int64_t>(self.points[low + half] <= t)), left - half
        return choose(self.points[first] <= t, self.values[low], self.firsts[row])

    def parts(self):
        """Read-only views of the first values, points and values, and offsets that need not start at 0."""
        firsts, points, values, offsets = self.arrays
        used = slice(offsets[0], offsets[self.rows])
        views = Parts(firsts[:], points[used], values[used], offsets[:])
        for view in views:
            view.setflags(False)
        return views

    def __reduce__(self):
        firsts, points, values, offsets = self.parts()
        return restore_steps, (firsts, points, values, offsets - offsets[0])

    def between(self, int64_t start, int64_t stop):
        """Some neighbouring rows, without a copy."""
        require(0 <= start <= stop <= self.rows, "rows in range")
        firsts, points, values, offsets = self.arrays
        return adopt(firsts[start:stop], points, values, offsets[start:stop + 1])

    def take(self, indices):
        cdef int64_t rows = len(indices), size = 0, i, j
        cdef Indices copied = Indices(indices, rows, self.rows)
        cdef const int64_t* picked = copied.at
        cdef Writer out
        with nogil:
            for i in range(rows):
                size += self.offsets[picked[i] + 1] - self.offsets[picked[i]]
        taken = allocate_steps(&out, rows, size, 0, 0)
        with nogil:
            for i in range(rows):
                if i + 32 < rows:
                    prefetch(self.offsets + picked[i + 32])
                    prefetch(self.firsts + picked[i + 32])
                    prefetch(self.points + self.offsets[picked[i + 16]])
                    prefetch(self.values + self.offsets[picked[i + 16]])
                begin_row(&out, self.firsts[picked[i]])
                for j in range(self.offsets[picked[i]], self.offsets[picked[i] + 1]):
                    out.points[out.count] = self.points[j]
                    out.values[out.count] = self.values[j]
                    out.count += 1
                end_row(&out)
        return taken

    def at(self, t):
        """Each row's loss at t, which is one number or an array with one for each row."""
        ts = np.array(t, FLOAT64).reshape(-1, 1)
        cdef Limits limits = read_limits(ts, self.rows, 1)
        cdef int64_t row
        result = empty(self.rows)
        cdef double* losses = <double*>address(result)
        with nogil:
            for row in range(self.rows):
                losses[row] = self.value_at(row, limit_at(limits, row, 0))
        return result


def restore_steps(firsts, points, values, offsets):
    firsts, points, values = [np.require(part, FLOAT64, ["C", "A"]).ravel() for part in (firsts, points, values)]
    offsets = np.array(offsets, INT64)
    require(read_offsets(offsets, len(points)).rows == len(firsts) and len(values) == len(points), "matching parts")
    return adopt(firsts, points, values, offsets)


def concatenate_steps(list many):
    cdef Steps part
    cdef Writer out
    cdef int64_t rows = 0, size = 0, i
    for part in many:
        require(part is not None, "steps")
        rows += part.rows
        size = size + part.size()
    joined = allocate_steps(&out, rows, size, 0, 0)
    for part in many:
        if part.rows:
            with nogil:
                memcpy(out.firsts + out.row, part.firsts, part.rows * 8)
                memcpy(out.points + out.count, part.points + part.offsets[0], part.size() * 8)
                memcpy(out.values + out.count, part.values + part.offsets[0], part.size() * 8)
                for i in range(1, part.rows + 1):
                    out.offsets[out.row + i] = part.offsets[i] - part.offsets[0] + out.count
                out.row += part.rows
                out.count = out.count + part.size()
    return joined


cdef int check_row(const double* points, const double* values, int64_t count, double lower, double upper,
                   int64_t row) except -1 nogil:
    cdef int64_t j
    for j in range(count):
        if points[j] != points[j]:
            refuse("breakpoints", row, "a breakpoint is NaN. Use inf for one that is never reached.", 0)
        if j and points[j] < points[j - 1]:
            refuse("breakpoints", row, "{!r} follows a larger breakpoint. Sort each row ascending.", points[j])
    for j in range(count + 1):
        if values[j] != values[j]:
            refuse("values", row, "a loss is NaN. Mend it, or leave the row out with counted=.", 0)
        if not lower <= values[j] <= upper:
            refuse("values", row, "the loss {!r} lies outside its bounds. Pass bounds=(A, B) that hold for "
                   "every possible sample.", values[j])
    return 0


def build_steps(breakpoints, values, offsets, counted, bounds, ends, bint cutoff, bint keeps_flat=False):
    """Check a user's rows, given in lambda with one more value than breakpoints, and turn them into t."""
    cdef int64_t size = len(breakpoints), row, count, j
    offsets = np.array(offsets)
    cdef Ragged shape = read_offsets(offsets, size)
    cdef const double* points = <const double*>checked(breakpoints, FLOAT64, size)
    cdef const double* losses = <const double*>checked(values, FLOAT64, size + shape.rows)
    cdef const uint8_t* counts = <const uint8_t*>optional(counted, BOOL, shape.rows)
    cdef double lower = bounds[0], upper = bounds[1]
    cdef Writer out
    steps = allocate_steps(&out, shape.rows, size, ends[0], ends[1])
    out.keeps_flat = keeps_flat
    with nogil:
        for row in range(shape.rows):
            count = shape.offsets[row + 1] - shape.offsets[row]
            if counts != NULL and not counts[row]:
                begin_row(&out, NAN)
            else:
                check_row(points, losses, count, lower, upper, row)
                begin_row(&out, losses[count if cutoff else 0])
                for j in range(count):
                    if cutoff:
                        add_step(&out, -points[count - 1 - j], losses[count - 1 - j])
                    else:
                        add_step(&out, points[j], losses[j + 1])
            end_row(&out)
            points += count
            losses = losses + count + 1
    return steps
