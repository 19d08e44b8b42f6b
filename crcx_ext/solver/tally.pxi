# What a scan leaves behind: exact sums outside a window of t, and the events inside it.

cdef struct Sums:
    int64_t n
    Fixed mass  # the samples' total weight
    Fixed start  # the losses at the smallest sets
    Fixed squares  # and their squares, in units of 2^-60
    Fixed above  # the losses at the top of the window
    Fixed end  # the losses at the largest sets
    double worst_end
    int64_t lossless  # samples with no loss even at the smallest sets
    int64_t unreachable  # samples whose loss at the largest sets is above `level`
    double level

cdef enum:
    COARSE_BITS = 12

cdef int64_t UNLIMITED = <int64_t>1 << 62


cdef inline Fixed rough_square(Fixed loss) noexcept nogil:
    cdef uint64_t rough = loss.high << 6 | loss.low >> 58
    return fixed(rough * rough, 0)


cdef inline void add_sample(Sums* sums, Fixed weight, Fixed start, Fixed above) noexcept nogil:
    sums.n += 1
    sums.mass = plus(sums.mass, weight)
    sums.start = plus(sums.start, start)
    sums.squares = plus(sums.squares, rough_square(start))
    sums.above = plus(sums.above, above)


cdef inline void add_alike(Sums* sums, int64_t samples, Fixed start, bint are_lossless) noexcept nogil:
    """Samples of full weight that start with one loss. The caller adds what they lose at the top of the window."""
    sums.n += samples
    sums.mass, sums.start = plus(sums.mass, whole(samples)), plus(sums.start, times(start, samples))
    sums.squares = plus(sums.squares, times(rough_square(start), samples))
    sums.lossless += samples if are_lossless else 0


cdef inline void add_ends(Sums* sums, int64_t samples, Fixed end, double unweighted) noexcept nogil:
    """Some samples that each have the loss `end` at the largest sets."""
    sums.end = plus(sums.end, times(end, samples))
    sums.worst_end = max(sums.worst_end, unweighted)
    if unweighted > sums.level:
        sums.unreachable += samples


cdef void add_sums(Sums* sums, const Sums* more) noexcept nogil:
    sums.n += more.n
    sums.mass = plus(sums.mass, more.mass)
    sums.start = plus(sums.start, more.start)
    sums.squares = plus(sums.squares, more.squares)
    sums.above = plus(sums.above, more.above)
    sums.end = plus(sums.end, more.end)
    sums.worst_end = max(sums.worst_end, more.worst_end)
    sums.lossless += more.lossless
    sums.unreachable += more.unreachable


@cython.final
cdef class Tally:
    """The losses of some rows, seen through the window low <= t <= high. Tallies add exactly.

    Past `limit` events it turns coarse: it keeps one exact sum for each of 4,096 ranges of t,
    which is enough to choose a narrower window. So neither ties nor size can fill memory.
    `monotone` and `binary` ask scans to check that losses never rise, and are 0 or 1.
    Samples whose loss ends above `levels` are counted. With an array of levels, one for each group,
    the sums are kept for each group too. With `packs`, a scan may leave words in place of events.
    """

    cdef readonly double low, high
    cdef readonly int64_t limit
    cdef readonly bint monotone, binary
    cdef int64_t first_row  # of the current scan, to tell samples apart when ties are counted
    cdef Indices groups  # of the current scan's rows
    cdef KeyRange keys
    cdef Sums sums
    cdef list sealed
    cdef int64_t sealed_count
    cdef object block
    cdef Event* first  # into block, while capacity is not 0
    cdef int64_t filled, capacity
    cdef bint packs
    cdef list packets
    cdef object word_room  # what is left of the last array that words were put in
    cdef object bin_memory
    cdef Bin* bins  # into bin_memory; NULL until the tally turns coarse
    cdef object group_memory
    cdef Sums* group_sums  # into group_memory; NULL without groups
    cdef int64_t group_count

    def __cinit__(self, double low=-DBL_MAX, double high=DBL_MAX, limit=None, bint monotone=True, bint binary=False,
                  levels=1.0, bint packs=False):
        require(-DBL_MAX <= low <= high <= DBL_MAX, "a finite window")
        self.low, self.high, self.monotone, self.binary = low, high, monotone, binary
        self.limit = UNLIMITED if limit is None else limit
        self.keys.least, self.keys.most = to_key(low), to_key(high)
        self.sealed, self.packets = [], []
        self.packs = packs and limit is None and not isinstance(levels, ndarray)
        if not isinstance(levels, ndarray):
            self.sums.level = levels
            return
        self.group_count = len(levels)
        self.group_memory = zeros((self.group_count, sizeof(Sums) // 8), UINT64)
        self.group_sums = <Sums*>address(self.group_memory)
        cdef const double* level = <const double*>checked(levels, FLOAT64, self.group_count)
        cdef int64_t group
        for group in range(self.group_count):
            self.group_sums[group].level = level[group]

    def begin(self, int64_t first_row, groups=None):
        """Say which rows the next scan has."""
        self.first_row = first_row
        self.groups = None if groups is None else Indices(groups, len(groups), self.group_count)

    cdef inline Sums* sums_of(self, int64_t row) noexcept nogil:
        return &self.sums if self.group_sums == NULL else self.group_sums + self.groups.at[row]

    cdef inline bint holds(self, uint64_t key) noexcept nogil:
        return key - self.keys.least <= self.keys.most - self.keys.least

    cdef inline int push(self, Event e) except -1 nogil:
        assert self.holds(e.key)  # keys index the bins
        if self.filled == self.capacity:
            self.make_room()
        self.first[self.filled] = e
        self.filled += 1
        return 0

    cdef inline int push_if(self, bint wanted, Event e) except -1 nogil:
        """Without a branch on `wanted`, for where that is hard to predict."""
        assert self.holds(e.key)
        if self.filled == self.capacity:
            self.make_room()
        self.first[self.filled] = e
        self.filled += wanted
        return 0

    cdef int make_room(self) except -1 nogil:
        cdef int64_t held = self.sealed_count + self.filled
        if self.bins != NULL and self.capacity:
            fill_bins(self.bins, COARSE_BITS, self.keys, self.first, self.filled)
            self.filled = 0
            return 0
        with gil:
            if held >= self.limit:
                self.coarsen()
            held = min(max(held // 4, min(4 * held, 32768)), self.limit - held, sizes.block_events)
            return self.open_block(2048 if self.bins != NULL else max(held, 64))

    cdef int expect(self, int64_t rows, int64_t events) except -1:
        """Every scan calls this first. A small one into a new tally gets its room at once."""
        if self.group_sums != NULL:
            require(self.groups is not None and len(self.groups.memory) == rows, "a group for each row")
        if self.capacity == 0 and self.sealed_count == 0 and self.bins == NULL and events <= min(self.limit, 32768):
            self.open_block(events)
        return 0

    cdef int open_block(self, int64_t capacity) except -1:
        block = new_events(capacity)
        self.seal()
        self.block, self.first, self.capacity = block, <Event*>address(block), capacity
        return 0

    cdef int seal(self) except -1:
        if self.filled:
            self.sealed.append(self.block[:self.filled])
        self.sealed_count += self.filled
        self.block, self.filled, self.capacity = None, 0, 0
        return 0

    cdef object room_for_words(self, int64_t count):
        """Cut from arrays that grow with the tally, since the system gives large ones their memory faster."""
        if self.word_room is None or len(self.word_room) < count:
            self.word_room = empty(count * max(1, min(len(self.packets) // 2, 4 * sizes.block_events // (count + 1))),
                                   UINT64)
        room, self.word_room = self.word_room[:count], self.word_room[count:]
        return room

    cdef int unpack(self) except -1:
        """Turn any words into events."""
        cdef const Word* words
        cdef const uint32_t* counts
        cdef int64_t i, count, first_row
        cdef uint64_t key, sample
        while self.packets:
            packet = self.packets.pop()
            words, counts = <const Word*>address(packet.words), <const uint32_t*>address(packet.counts)
            count = len(packet.words)
            first_row = packet.first_row
            with nogil:
                for i in range(count):
                    key = to_key(word_point(key_of(words + i)))
                    sample = sample_of(words + i)
                    self.push(event(key, share_of(counts[sample]), first_row + sample))
        return 0

    cdef list take_blocks(self):
        self.unpack()
        self.seal()
        blocks = self.sealed
        self.sealed, self.sealed_count = [], 0
        return blocks

    cdef int coarsen(self) except -1:
        cdef const Event* events
        cdef int64_t count
        if self.bins == NULL:
            self.bin_memory = zeros(BIN_WORDS << COARSE_BITS, UINT64)
            self.bins = <Bin*>address(self.bin_memory)
        for block in self.take_blocks():
            events, count = <const Event*>address(block), len(block)
            with nogil:
                fill_bins(self.bins, COARSE_BITS, self.keys, events, count)
        return 0

    @property
    def coarse(self):
        return self.bins != NULL

    @property
    def events(self):
        """How many events are held."""
        return self.sealed_count + self.filled + sum([len(packet.words) for packet in self.packets])

    @property
    def above(self):
        """S(high)."""
        return to_double(self.sums.above)

    def summary(self):
        """n, mass, start, squares, end, worst_end, lossless and unreachable."""
        return (self.sums.n, to_double(self.sums.mass), to_double(self.sums.start),
                ldexp(to_double(self.sums.squares), 28), to_double(self.sums.end), self.sums.worst_end,
                self.sums.lossless, self.sums.unreachable)

    def absorb(self, Tally other not None):
        """Add a tally of other rows and the same window. Its events are shared, not copied."""
        cdef int64_t i
        require(other is not self and (self.low, self.high) == (other.low, other.high), "tallies of one window")
        require(self.group_count == other.group_count, "tallies of the same groups")
        add_sums(&self.sums, &other.sums)
        for i in range(self.group_count):
            add_sums(self.group_sums + i, other.group_sums + i)
        self.seal()
        other.seal()
        self.sealed += other.sealed
        self.packets += other.packets
        self.sealed_count += other.sealed_count
        if self.bins != NULL or other.bins != NULL or self.sealed_count > self.limit:
            self.coarsen()
        if other.bins != NULL:
            for i in range(1 << COARSE_BITS):
                add_to_bin(self.bins + i, other.bins[i].drops, other.bins[i].least_inverted, other.bins[i].most)

    def rescan(self, Tally wide not None):
        """Add the rows of a tally that holds all its events, as if they had been scanned into this one."""
        cdef const Event* events
        cdef int64_t count, i
        cdef Fixed above = whole(0)
        require(wide is not self and wide.bins == NULL and wide.low <= self.low and self.high <= wide.high,
                "a wider tally that is not coarse")
        add_sums(&self.sums, &wide.sums)
        wide.unpack()
        wide.seal()
        for block in wide.sealed:
            events, count = <const Event*>address(block), len(block)
            with nogil:
                for i in range(count):
                    above = plus(above, only_if(events[i].key > self.keys.most, drop_of(events + i)))
                    if self.holds(events[i].key):
                        self.push(events[i])
        self.sums.above = plus(self.sums.above, above)

    def locate(self, double budget):
        """Where the least t with S(t) <= budget lies, as (low, high, S). Uses up the events.

        S is None unless low == high is that t. A window that missed gives all t on the right side of it.
        """
        cdef Fixed above = self.sums.above
        cdef KeyRange keys = self.keys
        cdef bint found
        cdef Event* events
        cdef int64_t count
        self.unpack()
        if to_double(above) > budget:
            return nextafter(self.high, INFINITY), DBL_MAX, None
        if self.bins != NULL:
            self.coarsen()
            found = find_bin(self.bins, COARSE_BITS, budget, &above, &keys)
        else:
            if self.sealed:
                self.block = np.concatenate(self.take_blocks())
                self.first, self.filled = <Event*>address(self.block), len(self.block)
            events, count = self.first, self.filled
            with nogil:
                found = select(events, count, budget, &above, &keys)
            self.block, self.filled, self.capacity = None, 0, 0
        if not found:
            return -DBL_MAX, nextafter(self.low, -INFINITY), None
        return from_key(keys.least), from_key(keys.most), to_double(above) if keys.least == keys.most else None

    def __reduce__(self):
        self.unpack()
        if self.bins != NULL:
            self.coarsen()
        self.seal()
        levels = self.sums.level if self.group_sums == NULL else zeros(self.group_count)  # the state has theirs
        window = self.low, self.high, self.limit, self.monotone, self.binary, levels, self.packs
        sums = (<char*>&self.sums)[:sizeof(Sums)]
        return Tally, window, (sums, self.first_row, self.sealed, self.bin_memory, self.group_memory)

    def __setstate__(self, state):
        cdef bytes sums
        sums, self.first_row, blocks, bin_memory, group_memory = state
        require(len(sums) == sizeof(Sums), "the state of a tally")
        memcpy(&self.sums, <char*>sums, sizeof(Sums))
        self.sealed = [np.require(block, UINT64, ["C", "A", "W"]).reshape(-1, EVENT_WORDS) for block in blocks]
        self.sealed_count = sum(map(len, self.sealed))
        if group_memory is not None:
            self.group_memory[:] = group_memory
        if bin_memory is not None:
            self.bin_memory = np.array(bin_memory)
            self.bins = <Bin*>checked(self.bin_memory, UINT64, BIN_WORDS << COARSE_BITS)
