# The rows of a long table, gathered by their ids.

cdef struct Slot:
    uint64_t key
    int64_t number  # from 1, so that a slot of zeros is free


cdef inline Slot* find_slot(Slot* slots, int bits, uint64_t key) noexcept nogil:
    cdef uint64_t at = slot_of(key ^ key >> 32, bits)
    while slots[at].number and slots[at].key != key:
        at = (at + 1) & ((<uint64_t>1 << bits) - 1)
    return slots + at


cdef object doubled(object memory, int bits):
    """A hash table of 2^bits slots, with the entries of one of half that size."""
    larger = zeros(2 << <object>bits, UINT64)
    cdef const Slot* old = <const Slot*>address(memory)
    cdef Slot* slots = <Slot*>address(larger)
    cdef int64_t i, size = len(memory) // 2
    with nogil:
        for i in range(size):
            if old[i].number:
                find_slot(slots, bits, old[i].key)[0] = old[i]
    return larger


def number_by_appearance(ids):
    """For each id, how many distinct ones came before its first appearance."""
    cdef int64_t rows = len(ids), row = 0, count = 0
    cdef const uint64_t* keys = <const uint64_t*>checked(ids, INT64, rows)
    cdef uint64_t key
    cdef int bits = 3
    cdef Slot* slots
    cdef Slot* slot
    result = empty(rows, INT64)
    memory = zeros(0, UINT64)
    cdef int64_t* codes = <int64_t*>address(result)
    while row < rows:
        bits += 1
        memory = doubled(memory, bits)
        slots = <Slot*>address(memory)
        with nogil:
            while row < rows and count < <int64_t>1 << (bits - 1):
                key = keys[min(row + 16, rows - 1)]
                prefetch(slots + slot_of(key ^ key >> 32, bits))
                key = keys[row]
                slot = find_slot(slots, bits, key)
                if not slot.number:
                    count += 1
                    slot.key, slot.number = key, count
                codes[row] = slot.number - 1
                row += 1
    return result, count


def order_by_code(row_codes, int64_t count):
    """The rows in a stable order of their codes, and where each code's run starts and the last one ends."""
    cdef int64_t rows = len(row_codes), row, code
    cdef Indices codes = Indices(row_codes, rows, count)
    result = empty(rows, INT64)
    offsets = zeros(count + 2, INT64)
    cdef int64_t* order = <int64_t*>address(result)
    cdef int64_t* places = <int64_t*>address(offsets)
    with nogil:
        for row in range(rows):
            places[codes.at[row] + 2] += 1
        for code in range(count):
            places[code + 2] += places[code + 1]
        for row in range(rows):  # each start moves on to its run's end, which is the next one's start
            code = codes.at[row]
            order[places[code + 1]] = row
            places[code + 1] += 1
    return result, offsets[:count + 1]
