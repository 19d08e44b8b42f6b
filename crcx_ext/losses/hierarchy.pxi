# Subtrees above the top leaf. Nodes are numbered so that a parent comes after its children:
# the leaves first, in column order, and the root last.

@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Tree:
    cdef int64_t nodes
    cdef Indices parents
    cdef object mass_memory
    cdef double* masses  # into mass_memory
    cdef int64_t height

    def __cinit__(self, parents, Tiles tiles not None):
        cdef int64_t node
        self.nodes = len(parents) + 1
        require(self.nodes > tiles.K, "a root above the leaves")
        self.parents = Indices(parents, self.nodes - 1, self.nodes)
        self.mass_memory = empty(self.nodes * LANES)
        self.masses = <double*>address(self.mass_memory)
        depth_memory = zeros(self.nodes, INT64)
        cdef int64_t* depths = <int64_t*>address(depth_memory)
        for node in range(self.nodes - 2, -1, -1):
            require(self.parents.at[node] > node, "parents after their children")
            depths[node] = depths[self.parents.at[node]] + 1
            self.height = max(self.height, depths[node])

    cdef inline void weigh(self, Tiles tiles, int64_t row) noexcept nogil:
        """The masses of the nodes, for the block's tile that begins at this row."""
        cdef int64_t node, lane
        cdef double[LANES] child, parent  # copies, which compilers can add as vectors
        cdef double* masses = self.masses
        cdef const int64_t* parents = self.parents.at
        memcpy(masses, tiles.block.scores + tiles.place(row), tiles.K * LANES * 8)
        memset(masses + tiles.K * LANES, 0, (self.nodes - tiles.K) * LANES * 8)
        for node in range(self.nodes - 1):
            memcpy(child, masses + node * LANES, sizeof(child))
            memcpy(parent, masses + parents[node] * LANES, sizeof(parent))
            for lane in range(LANES):
                parent[lane] += child[lane]
            memcpy(masses + parents[node] * LANES, parent, sizeof(parent))

    cdef inline double mass(self, int64_t node, int64_t lane) noexcept nogil:
        return min(self.masses[node * LANES + lane], 1.0)

    cdef inline int64_t climb(self, int64_t node, int64_t other, int64_t lane, double* masses) noexcept nogil:
        """The masses from a node up to its lowest common ancestor with another, which is left out. Returns how many."""
        cdef int64_t count = 0, lower, own
        while node != other:
            masses[count], own = self.mass(node, lane), -<int64_t>(node < other)
            lower = self.parents.at[min(node, other)]
            count -= own
            node = lower & own | node & ~own
            other = other & own | lower & ~own
        return count


def hierarchy_steps(Tiles tiles not None, positions, parents):
    cdef Tree tree = Tree(parents, tiles)
    cdef const int64_t* labels = <const int64_t*>checked(positions, INT64, tiles.rows)
    cdef int64_t height = tree.height, count, row, distance, i
    cdef Writer out
    memory = np.array([np.arange(height + 1) / height] * 2)
    cdef const double* losses = <const double*>address(memory)
    cdef double* masses = <double*>losses + height + 1
    steps = allocate_steps(&out, tiles.rows, tiles.rows * height, 0, 1)
    with nogil:
        while out.row < tiles.rows:
            count = tiles.load_labelled(out.row, labels)
            crcx_find_tops(&tiles.block, NULL)
            for row in range(count):
                if row % LANES == 0:
                    tree.weigh(tiles, row)
                distance = tree.climb(tiles.top(row), tiles.block.labels[row], row % LANES, masses)
                begin_row(&out, losses[distance])
                for i in range(distance):
                    add_step(&out, masses[i], losses[distance - 1 - i])
                end_row(&out)
    return steps


def hierarchy_nodes(Tiles tiles not None, parents, thresholds, out):
    """The deepest ancestor of each row's top leaf whose mass is above lambda, or else the root."""
    cdef Tree tree = Tree(parents, tiles)
    cdef Limits limits = read_limits(thresholds, tiles.rows, 1)
    cdef int64_t* chosen = <int64_t*>writable(out, INT64, tiles.rows)
    cdef int64_t first = 0, count, row, node
    with nogil:
        while first < tiles.rows:
            count = tiles.load(first)
            crcx_find_tops(&tiles.block, NULL)
            for row in range(count):
                if row % LANES == 0:
                    tree.weigh(tiles, row)
                node = tiles.top(row)
                while node < tree.nodes - 1 and tree.mass(node, row % LANES) <= limit_at(limits, first + row, 0):
                    node = tree.parents.at[node]
                chosen[first + row] = node
            first += count
