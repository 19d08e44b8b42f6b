# How a loss writes its steps: for each row in turn, begin_row, any number of add_step, and end_row.
#
# allocate_steps points a Writer into a new Steps, which owns the memory: keep it for as long as you write.
# Nothing checks for room, so ask for as many points as add_step can be called.

from libc.math cimport NAN
from libc.stdint cimport int64_t

from crcx_ext.exact.fixed cimport choose


cdef struct Writer:
    double* firsts  # each row's loss at the smallest sets; NaN for a row that is skipped
    double* points  # all rows' breakpoints along t, end to end
    double* values  # the loss from each of them on
    int64_t* offsets  # where each row's points begin
    int64_t row, count  # the row being written, and the points written so far
    double t_min, t_max  # the domain
    double last_point, last_value  # of the row being written
    bint keeps_flat  # keep points where the loss does not move


cdef inline void begin_row(Writer* out, double value) noexcept nogil:
    out.firsts[out.row] = out.last_value = value
    out.last_point = NAN


cdef inline void add_step(Writer* out, double point, double value) noexcept nogil:
    """Points must not fall within a row. Brings them to the normal form."""
    if point <= out.t_min:
        begin_row(out, value)
    elif point <= out.t_max:
        if point == out.last_point:  # the earlier value here never holds
            out.count -= 1
            out.last_value = out.values[out.count - 1] if out.count > out.offsets[out.row] else out.firsts[out.row]
            out.last_point = NAN
        if value != out.last_value or out.keeps_flat:
            out.points[out.count], out.values[out.count] = point, value
            out.count += 1
            out.last_point = point
            out.last_value = value


cdef inline void end_row(Writer* out) noexcept nogil:
    out.row += 1
    out.offsets[out.row] = out.count


cdef inline void one_drop_row(Writer* out, double point, double value) noexcept nogil:
    """A row that falls from `value` to 0 at `point`, without a branch."""
    cdef bint later = point > out.t_min
    begin_row(out, choose(later, value, 0))
    out.points[out.count], out.values[out.count] = point, 0
    out.count += later & (point <= out.t_max) & (value != 0)
    end_row(out)
