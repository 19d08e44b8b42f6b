# Many groups in one pass: a tally keeps each group's sums, and its events are dealt out afterwards.

def split_groups(Tally tally not None, row_groups):
    """Use up a tally of groups, given the group of every row. Gives a tally for each."""
    require(tally.bins == NULL, "a tally that is not coarse")
    cdef int64_t rows = len(row_groups), size, group, i, at = 0
    cdef const int64_t* groups = <const int64_t*>checked(row_groups, INT64, rows)
    cdef list blocks = tally.take_blocks(), parts = []
    cdef const Event* events
    cdef bint inside = tally.group_count < <int64_t>1 << 32
    cdef Tally part
    memory = new_events(sum(map(len, blocks)))
    places, home_memory = zeros(tally.group_count, INT64), empty(len(memory), UINT32)
    cdef Event* target = <Event*>address(memory)
    cdef int64_t* place = <int64_t*>address(places)
    cdef uint32_t* homes = <uint32_t*>address(home_memory)  # the groups may be a user's, so each is read once
    for block in blocks:
        events, size = <const Event*>address(block), len(block)
        with nogil:
            for i in range(size):
                group = groups[row_of(events + i)] if row_of(events + i) < <uint64_t>rows else -1
                inside &= 0 <= group < tally.group_count
                if inside:
                    homes[at + i] = <uint32_t>group
                    place[group] += 1
        at += size
    require(inside, "a tally of these rows")
    at = 0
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
                target[place[homes[i]]] = events[i]
                place[homes[i]] += 1
            homes += size
    return parts
