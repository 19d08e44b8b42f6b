# Arrays in and out of the kernels, and the error that names a row.
# NumPy owns all memory: it asks for huge pages, raises MemoryError, and leaks nothing.

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer

from contextvars import ContextVar
from string import Formatter

cdef object empty = np.empty
cdef object zeros = np.zeros
cdef object ndarray = np.ndarray
cdef object FLOAT32 = np.dtype(np.float32)
cdef object FLOAT64 = np.dtype(np.float64)
cdef object UINT32 = np.dtype(np.uint32)
cdef object INT64 = np.dtype(np.int64)
cdef object UINT64 = np.dtype(np.uint64)
cdef object BOOL = np.dtype(np.bool_)


SPELLING = ContextVar("spelling", default=str)  # set by a caller whose users give arguments in another way


def keyword(argument):
    """For a message: an argument such as "positive=" or "logits=True", as the user would give it."""
    return SPELLING.get()(argument)


class _Keywords(dict):
    def __missing__(self, argument):
        return keyword(argument)


UNLABELLED = (
    "To leave out the rows that have no label, pass scores[known] and labels[known], where known = ~pd.isna(labels). "
    "That is valid only if labels are missing whatever the outcome."
)


class RowError(ValueError):
    """Bad input in one row. Whoever cut the input into parts moves `row` and sets `batch`."""

    def __init__(self, argument, row, problem, batch=None):
        self.argument, self.row, self.problem, self.batch = argument, row, problem, batch

    def __reduce__(self):
        return type(self), (self.argument, self.row, self.problem, self.batch)

    def __repr__(self):
        return f"RowError({str(self)!r})"

    def __str__(self):
        batch = "" if self.batch is None else f"batch {self.batch}, "
        return f"{self.argument}, {batch}row {self.row}: {self.problem}"


cdef int refuse(const char* argument, int64_t row, const char* problem, double value) except -1 with gil:
    """In `problem`, {} stands for the value, and a field such as {logits=True} for that keyword."""
    advice = f" {UNLABELLED}" if argument.decode() == "labels" and value != value else ""
    raise RowError(argument.decode(), row, Formatter().vformat(problem.decode(), (value,), _Keywords()) + advice)


cdef int refuse_nan(int64_t row) except -1 nogil:
    return refuse("scores", row, "a score is NaN. Mend the score or remove the row.", 0)


cdef int require(bint condition, str what) except -1:
    if not condition:
        raise ValueError(f"a kernel needs {what}")
    return 0


cdef void* address(object array) except NULL:
    """Where a contiguous array lives. The caller keeps the array alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void* found = view.buf
    PyBuffer_Release(&view)
    return found


cdef void* checked(object array, object dtype, int64_t size) except NULL:
    """The address of a caller's array, once it is known to hold `size` items of `dtype`."""
    require(isinstance(array, ndarray) and array.dtype == dtype, "an array of another type")
    require(array.size == size and array.flags.aligned, "an aligned array of another size")
    return address(array)


cdef void* optional(object array, object dtype, int64_t size) except? NULL:
    return NULL if array is None else checked(array, dtype, size)


cdef void* writable(object array, object dtype, int64_t size) except NULL:
    cdef void* found = checked(array, dtype, size)
    require(array.flags.writeable, "a writeable array")
    return found


cdef struct Scores:
    const void* data
    bint single  # float32, not float64
    int64_t size


cdef Scores read_scores(object array) except *:
    cdef Scores scores
    require(isinstance(array, ndarray), "an array of scores")
    scores.single = array.dtype == FLOAT32
    scores.size = array.size
    scores.data = checked(array, FLOAT32 if scores.single else FLOAT64, scores.size)
    return scores


cdef inline double score_at(Scores scores, int64_t i) noexcept nogil:
    return (<const float*>scores.data)[i] if scores.single else (<const double*>scores.data)[i]


cdef inline const void* scores_from(Scores scores, int64_t i) noexcept nogil:
    return <const char*>scores.data + i * (4 if scores.single else 8)


cdef struct Ragged:
    const int64_t* offsets  # row i holds items offsets[i] to offsets[i + 1]
    int64_t rows
    int64_t longest
    bint are_single  # each row is one item


# The offsets of rows of one item. Writing or checking these for each chunk would take as long as scanning it.
COUNTING = np.frombuffer(np.arange(1 << 16, dtype=INT64).tobytes(), INT64)  # which cannot be made writeable
cdef const int64_t* counting = <const int64_t*>address(COUNTING)


cdef Ragged read_offsets(object offsets, int64_t size) except *:
    """They are checked once and then trusted, so they must be crcx's own: copy a user's first."""
    cdef Ragged shape
    cdef int64_t i, uneven = 0
    cdef bint ordered = True
    shape.rows = len(offsets) - 1
    shape.offsets = <const int64_t*>checked(offsets, INT64, shape.rows + 1)
    with nogil:
        for i in range(shape.rows + 1 if shape.rows == size and shape.offsets != counting else 0):
            uneven |= shape.offsets[i] ^ i
        shape.are_single = shape.rows == size and not uneven
        shape.longest = shape.are_single
        for i in range(0 if shape.are_single else shape.rows):
            ordered &= 0 <= shape.offsets[i] <= shape.offsets[i + 1]
            if ordered:
                shape.longest = max(shape.longest, shape.offsets[i + 1] - shape.offsets[i])
    if shape.rows < 0 or not ordered or shape.offsets[0] != 0 or shape.offsets[shape.rows] != size:
        raise ValueError(f"offsets must start at 0, never fall, and end at {size}, the number of items")
    return shape


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Indices:
    """A checked copy of a caller's indices. The original may be a user's, which another thread can overwrite."""

    cdef object memory
    cdef int64_t* at  # into memory

    def __cinit__(self, given, int64_t size, int64_t limit):
        cdef const int64_t* source = <const int64_t*>checked(given, INT64, size)
        cdef int64_t i
        cdef uint64_t signs = 0
        self.memory = empty(size, INT64)
        cdef int64_t* copy = <int64_t*>address(self.memory)
        self.at = copy
        with nogil:
            memcpy(copy, source, size * sizeof(int64_t))
            for i in range(size):  # the top bit is set if an index, or its distance from the last, is negative
                signs |= <uint64_t>copy[i] | <uint64_t>limit - 1 - <uint64_t>copy[i]
        require(signs >> 63 == 0, "indices in range")


cdef struct Limits:  # thresholds: one for all, for each row, or for each class. They point into a caller's array.
    const double* values
    int64_t row_step, class_step  # 0 where all share one


cdef Limits read_limits(object array, int64_t rows, int64_t classes) except *:
    """From an array of shape (1 or rows, 1 or classes)."""
    cdef Limits limits
    cdef int64_t height, width
    height, width = array.shape
    require(height in (1, rows) and width in (1, classes), "one threshold, or one for each row or class")
    limits.values = <const double*>checked(array, FLOAT64, height * width)
    limits.row_step = 0 if height == 1 else width
    limits.class_step = 0 if width == 1 else 1
    return limits


cdef inline double limit_at(Limits limits, int64_t row, int64_t k) noexcept nogil:
    return limits.values[row * limits.row_step + k * limits.class_step]
