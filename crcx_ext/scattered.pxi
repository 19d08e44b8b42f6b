# Rows that lie apart in memory, which Python and NumPy take longer to gather than crcx takes to scan.

cdef extern from *:
    """
    #define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
    #include <numpy/ndarraytypes.h>
    """
    ctypedef struct PyArrayObject
    void* PyArray_DATA(PyArrayObject*)
    void* PyArray_DESCR(PyArrayObject*)
    int PyArray_NDIM(PyArrayObject*)
    Py_ssize_t PyArray_DIM(PyArrayObject*, int)
    bint PyArray_IS_C_CONTIGUOUS(PyArrayObject*)


cdef inline int64_t vector_size(object row, object dtype) noexcept:
    """Or -1, unless it is a plain and contiguous array of one axis and this very dtype."""
    cdef PyArrayObject* array = <PyArrayObject*><void*>row
    if type(row) is not ndarray or PyArray_DESCR(array) != <void*>dtype:
        return -1
    return PyArray_DIM(array, 0) if PyArray_NDIM(array) == 1 and PyArray_IS_C_CONTIGUOUS(array) else -1


def vector_sizes(list rows not None, dtype):
    """Their sizes, or None unless all are such vectors."""
    result = empty(len(rows), INT64)
    cdef int64_t* found = <int64_t*>address(result)
    cdef int64_t i
    for i in range(min(len(result), len(rows))):
        found[i] = vector_size(rows[i], dtype)
        if found[i] < 0:
            return None
    return result


def join_vectors(list rows not None, dtype, int64_t items):
    """The vectors of numbers end to end, or None unless they are that and have so many items."""
    require(dtype.kind in "fbiu", "numbers")
    result = empty(items, dtype)
    cdef char* out = <char*>address(result)
    cdef int64_t width = dtype.itemsize, size
    for row in rows:
        size = vector_size(row, dtype)
        if not 0 <= size <= items:
            return None
        memcpy(out, PyArray_DATA(<PyArrayObject*><void*>row), size * width)
        out += size * width
        items -= size
    return None if items else result


def join_strided(rows):
    """A contiguous copy of an array of numbers, whose rows are each contiguous. A pilot's lie far apart."""
    require(type(rows) is ndarray and rows.dtype.kind in "fbiu" and rows[:1].flags.c_contiguous, "contiguous rows")
    result = empty(rows.shape, rows.dtype)
    cdef char* out = <char*>address(result)
    cdef const char* first = <const char*>PyArray_DATA(<PyArrayObject*><void*>rows)
    cdef int64_t count = len(rows), width = rows[:1].nbytes, stride = rows.strides[0], row, line
    with nogil:
        for row in range(count):
            for line in range(0, min(width + 63, 512), 64):
                prefetch(<const void*>(<size_t>first + (row + 16) * stride + line))
            memcpy(out + row * width, first + row * stride, width)
    return result
