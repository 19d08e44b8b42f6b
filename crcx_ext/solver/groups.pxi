# Many groups in one pass: a tally keeps each group's sums, and its events are dealt out afterwards.

def split_groups(Tally tally not None, row_groups):
    """Use up a tally of groups, given the group of every row. Gives a tally for each."""
    cdef int64_t rows = len(row_groups), size, group, i, at = 0
    cdef Indices groups = Indices(row_groups, rows, tally.group_count)
    cdef list blocks = tally.take_blocks(), parts = []
    cdef const Event* events
    cdef bint inside = True
    cdef Tally part
    places = zeros(tally.group_count, INT64)
    cdef int64_t* place = <int64_t*>address(places)
    for block in blocks:
        events, size = <const Event*>address(block), len(block)
        with nogil:
            for i in range(size):
                inside &= row_of(events + i) < <uint64_t>rows
                if inside:
                    place[groups.at[row_of(events + i)]] += 1
    require(inside and tally.bins == NULL, "a tally of these rows that is not coarse")
    memory = new_events(places.sum())
    cdef Event* target = <Event*>address(memory)
    for group in range(tally.group_count):
        part = Tally(tally.low, tally.high, None, tally.monotone, tally.binary)
        part.sums = tally.group_sums[group]
        part.block = memory[at:at + place[group]]
        part.first = target + at
        part.filled = part.capacity = place[group]
        place[group], at = at, at + place[group]
        parts.append(part)
    for block in blocks:
        events, size = <const Event*>address(block), len(block)
        with nogil:
            for i in range(size):
                group = groups.at[row_of(events + i)]
                target[place[group]] = events[i]
                place[group] += 1
    return parts
