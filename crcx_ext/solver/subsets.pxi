# Thresholds for many subsets of the same rows, from one sort. A subset is a mask over the rows.

@cython.final
@cython.auto_pickle(False)
cdef class Subsets:
    """Of the steps in a tally of the widest window, which it uses up. They must not rise."""

    cdef int64_t rows, count, tied_count
    cdef object event_memory, tied_memory
    cdef Event* events  # in event_memory, in order
    cdef Event* tied  # in tied_memory: those that share their key
    cdef Steps steps
    cdef Scale scale

    def __cinit__(self, Steps steps not None, bounds, Tally tally not None):
        cdef int64_t i
        cdef bint inside = True
        require(tally.bins == NULL, "a tally that is not coarse")
        self.steps = steps
        self.scale = read_bounds(bounds)
        self.rows = steps.rows
        self.event_memory = np.concatenate([new_events(0), *tally.take_blocks()])
        self.event_memory = self.event_memory[np.argsort(self.event_memory[:, 0])]
        keys = self.event_memory[:, 0]
        repeats = np.concatenate([[False], keys[1:] == keys[:len(keys) - 1], [False]])
        self.tied_memory = self.event_memory[(repeats[1:] | repeats[:len(repeats) - 1])[:len(keys)]]
        self.events, self.count = <Event*>address(self.event_memory), len(self.event_memory)
        self.tied, self.tied_count = <Event*>address(self.tied_memory), len(self.tied_memory)
        for i in range(self.count):
            inside &= row_of(self.events + i) < <uint64_t>self.rows
        require(inside, "a tally of these steps")

    def solve(self, mask, ending_rows, double budget):
        """The least t whose sum is within budget; and the sum and the greatest of the losses at the largest sets.

        t is -inf if every sum is within it, and +inf if none is. Only `ending_rows` may have a loss at the end.
        """
        cdef const uint8_t* chosen = <const uint8_t*>checked(mask, BOOL, self.rows)
        cdef Indices ending = Indices(ending_rows, len(ending_rows), self.rows)
        cdef int64_t i, endings = len(ending_rows)
        cdef Fixed total = whole(0)
        cdef double worst = 0, loss, end, t = -INFINITY
        with nogil:
            for i in range(endings):
                loss = choose(chosen[ending.at[i]], scaled(self.steps.value_at(ending.at[i], INFINITY), self.scale), 0)
                total = plus(total, to_fixed(loss))
                worst = max(worst, loss)
            end = to_double(total)
            if end > budget:
                t = INFINITY
            i = self.count - 1
            while i >= 0 and t == -INFINITY:
                total = plus(total, only_if(chosen[row_of(self.events + i)] != 0, drop_of(self.events + i)))
                if to_double(total) > budget:
                    t = from_key(self.events[i].key)
                i -= 1
        return t, end, worst

    def most_ties(self, mask):
        """The most chosen rows that jump at one t, if any jumps."""
        cdef const uint8_t* chosen = <const uint8_t*>checked(mask, BOOL, self.rows)
        cdef int64_t i, tied = 0, most = 1
        with nogil:
            for i in range(self.tied_count):
                tied = tied if i and self.tied[i].key == self.tied[i - 1].key else 0
                tied += chosen[row_of(self.tied + i)] != 0
                most = max(most, tied)
        return most
