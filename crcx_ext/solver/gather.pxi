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


cdef inline uint64_t hash_of(const uint32_t* words, int64_t count) noexcept nogil:
    cdef uint64_t mixed = 0
    cdef int64_t i
    for i in range(count):
        mixed = (mixed << 7 | mixed >> 57) + words[i]
    return mixed


def places_among(names, labels):
    """Each label's place among the names, which have its type, by their bytes. None if one is not there."""
    cdef int64_t count = len(names), rows = len(labels), width = labels.itemsize // 4, row, i
    require(labels.dtype.kind in "iufU" and labels.itemsize % 4 == 0, "numbers or text of whole words")
    cdef const uint32_t* known = <const uint32_t*>checked(names, labels.dtype, count)
    cdef const uint32_t* given = <const uint32_t*>checked(labels, labels.dtype, rows)
    cdef int bits = bit_length(count) + 4  # so that nearly every first look is right
    cdef uint64_t at
    cdef uint32_t differs = 0
    table, result = zeros(1 << <object>bits, INT64), empty(rows, INT64)
    cdef int64_t* slots = <int64_t*>address(table)  # places from 1
    cdef int64_t* places = <int64_t*>address(result)
    with nogil:
        for row in range(count):
            at = slot_of(hash_of(known + row * width, width), bits)
            while slots[at]:
                at = (at + 1) & ((<uint64_t>1 << bits) - 1)
            slots[at] = row + 1
        for row in range(rows):
            at, differs = slot_of(hash_of(given + row * width, width), bits), 1
            while differs and slots[at]:
                places[row], differs = slots[at] - 1, 0
                for i in range(width):
                    differs |= known[places[row] * width + i] ^ given[row * width + i]
                at = (at + 1) & ((<uint64_t>1 << bits) - 1)
            if differs:
                break
    return None if differs else result
