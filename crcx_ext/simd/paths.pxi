# The vector passes of passes.h, and the switch between CPU paths.

cdef extern from "simd/dispatch.h" nogil:
    enum:
        LANES "CRCX_LANES"
        MOST_ROWS "CRCX_MOST_ROWS"
        SERIES "CRCX_SERIES"
        FEW_CLASSES "CRCX_FEW_CLASSES"
        SAW_NAN "CRCX_SAW_NAN"
        SAW_INFINITY "CRCX_SAW_INFINITY"
    ctypedef struct Block "crcx_block":
        int64_t rows, K
        bint forces_start
        double* scores
        double* entries
        double* spare
        double doubt[MOST_ROWS]
        double top[MOST_ROWS]
        int64_t labels[MOST_ROWS]
    ctypedef struct Checks "crcx_checks":
        double floor, low, high
    ctypedef struct Ends "crcx_ends":
        int32_t lows[64]
        int32_t highs[64]
        int32_t tops[64]
        int32_t nearest[64]
        int32_t doubts[64]
    ctypedef struct Bands "crcx_outputs":
        const double* lower
        const double* upper
        const double* scale
        const double* y
    int64_t crcx_place(int64_t, int64_t)
    uint64_t crcx_pack_bits(const uint8_t*, int64_t)
    const char* CRCX_VECTOR_NAME
    bint crcx_use_vector
    bint crcx_vector_runs()
    int popcount "crcx_count_bits"(uint64_t)
    int crcx_classify(const void*, bint, const uint8_t*, int64_t, double, double, uint64_t*)
    bint crcx_keep(const void*, bint, int64_t, double, double, uint8_t*)
    bint crcx_keep_each(const void*, bint, int64_t, double, const void*, uint8_t*)
    int64_t crcx_rounded_total(const void*, bint, int64_t)
    double crcx_rough_log_total(const float*, int64_t)
    bint crcx_rough_ends(const float*, int64_t, const int64_t*, const double*, double, double, double, const int64_t*,
                         Ends*)
    bint crcx_load_outputs(Bands*, const void*, bint, const void*, bint, bint, bint)
    uint64_t crcx_uncovered(const Bands*, int, double)
    void crcx_widen(const uint16_t*, int64_t, float*)
    bint crcx_load_block(Block*, const void*, bint, const int64_t*, Checks, const double*, double*)
    void crcx_find_tops(Block*, const double*)
    void crcx_softmax(Block*)
    void crcx_two_sided(Block*, const double*)
    void crcx_hull_points(const Block*, const double*, double*)
    void crcx_own_entries(const Block*, double*, double*)
    uint64_t crcx_rows_from(const Block*, int64_t, const double*, double)
    void crcx_tails(Block*)
    void crcx_grow(Block*, const double*, const double*, bint, double*, double*)
    void crcx_by_cost(Block*, const double*, double)
    void crcx_find_ends(const Block*, const double*, double*, double*)
    void crcx_find_ends_by_class(const Block*, const double*, const double*, int64_t, bint, double*, double*)

crcx_use_vector = crcx_vector_runs()


def cpu_paths():
    """The paths that this CPU can run, the default one first."""
    return [CRCX_VECTOR_NAME.decode(), "portable"] if crcx_vector_runs() else ["portable"]


def use_cpu_path(name):
    """Force a path, for tests and benchmarks."""
    global crcx_use_vector
    require(name in cpu_paths(), "a path that this CPU can run")
    crcx_use_vector = name != "portable"


def widen(halves):
    """float16 as float32, several times as fast as NumPy's cast."""
    cdef int64_t count = halves.size
    cdef const uint16_t* source = <const uint16_t*>checked(halves, np.float16, count)
    result = empty(halves.shape, FLOAT32)
    cdef float* out = <float*>address(result)
    with nogil:
        crcx_widen(source, count, out)
    return result
