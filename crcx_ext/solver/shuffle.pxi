# NumPy's own shuffle, draw for draw, without its branch on rejected draws, which cannot be predicted.

from cpython.pycapsule cimport PyCapsule_GetPointer

cdef enum:
    SWAPS = 256  # drawn at a time

cdef struct BitGenerator:  # the start of NumPy's documented bitgen_t, which the generator owns
    void* state
    uint64_t (*next_uint64)(void*) noexcept nogil
    uint32_t (*next_uint32)(void*) noexcept nogil


def permutation(generator, int64_t count):
    """`generator.permutation(count)` as uint32, leaving the same state. No other thread may use the generator."""
    require(0 <= count and count >> 32 == 0, "fewer than 2**32 rows to shuffle")
    cdef BitGenerator* bits = <BitGenerator*>PyCapsule_GetPointer(generator.bit_generator.capsule, "BitGenerator")
    result = np.arange(count, dtype=UINT32)
    cdef uint32_t* items = <uint32_t*>address(result)
    cdef uint32_t[SWAPS] partners
    cdef uint32_t draw, mask
    cdef int64_t top = count - 1, wanted, drawn, i
    with nogil:
        while top > 0:
            mask = (<uint64_t>1 << bit_length(top)) - 1
            drawn, wanted = 0, min(<int64_t>SWAPS, top - (mask >> 1))  # as many as share the mask
            while drawn < wanted:
                draw = bits.next_uint32(bits.state) & mask
                partners[drawn] = draw
                drawn += draw <= top - drawn
            for i in range(drawn):
                items[top - i], items[partners[i]] = items[partners[i]], items[top - i]
            top -= drawn
    return result
