# Matching detections to true boxes, as COCO's evaluation does.

cdef enum:  # the columns of a table of boxes. The extra is a detection's confidence, or 1 for a crowd.
    X1, Y1, X2, Y2, EXTRA, CLASS, BOX_COLUMNS

cdef enum:
    UNMATCHED = -1
    IGNORED = -2


cdef inline double box_area(const double* box) noexcept nogil:
    return (box[X2] - box[X1]) * (box[Y2] - box[Y1])


cdef inline double box_overlap(const double* found, const double* truth) noexcept nogil:
    """The intersection over the union, or for a crowd over the detection's own area."""
    cdef double width = min(found[X2], truth[X2]) - max(found[X1], truth[X1])
    cdef double height = min(found[Y2], truth[Y2]) - max(found[Y1], truth[Y1])
    if width <= 0 or height <= 0:
        return 0
    if truth[EXTRA]:
        return width * height / box_area(found)
    return width * height / (box_area(found) + box_area(truth) - width * height)


def match_boxes(detections, detection_offsets, objects, object_offsets, double level):
    """For each detection: the row of the object that it takes, or -1 for none, or -2 if a crowd covers it."""
    cdef int64_t count = len(detections), object_count = len(objects), image, i, j, own, best
    cdef const double* found = <const double*>checked(detections, FLOAT64, count * BOX_COLUMNS)
    cdef const double* truth = <const double*>checked(objects, FLOAT64, object_count * BOX_COLUMNS)
    cdef Ragged theirs = read_offsets(detection_offsets, count), ours = read_offsets(object_offsets, object_count)
    cdef Sorter sorter = Sorter(theirs.longest)
    cdef double overlap, greatest
    require(theirs.rows == ours.rows, "detections and objects of the same images")
    result = empty(count, INT64)
    taken_memory = zeros(object_count, BOOL)
    cdef int64_t* matches = <int64_t*>address(result)
    cdef uint8_t* taken = <uint8_t*>address(taken_memory)
    level = min(level, 1 - 1e-10)  # equal boxes must match at 1, whatever the rounding
    with nogil:
        for image in range(ours.rows):
            for own in range(theirs.offsets[image], theirs.offsets[image + 1]):
                sorter.events[own - theirs.offsets[image]] = ranked(found[own * BOX_COLUMNS + EXTRA], own)
            sorter.sort(theirs.offsets[image + 1] - theirs.offsets[image])
            for i in range(theirs.offsets[image + 1] - theirs.offsets[image]):
                own = sorter.events[i].low
                best = UNMATCHED
                greatest = level
                for j in range(ours.offsets[image], ours.offsets[image + 1]):
                    if taken[j] or truth[j * BOX_COLUMNS + CLASS] != found[own * BOX_COLUMNS + CLASS]:
                        continue
                    overlap = box_overlap(found + own * BOX_COLUMNS, truth + j * BOX_COLUMNS)
                    if truth[j * BOX_COLUMNS + EXTRA]:
                        best = IGNORED if best == UNMATCHED and overlap >= level else best
                    elif overlap >= greatest:  # of equals, the last
                        best, greatest = j, overlap
                matches[own] = best
                if best >= 0:
                    taken[best] = True
    return result
