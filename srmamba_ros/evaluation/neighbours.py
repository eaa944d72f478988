"""The exact distance from each point of one cloud to the nearest of another.

Scoring is mostly this. Both clouds are cut into small leaves, and all the points of a leaf search
together, in SIMD, which takes a fraction of the time of SciPy's KD-tree.
"""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srmamba_ros.core.jit import jit

Array = NDArray[np.float32]
Indices = NDArray[np.int64]

LEAF = 32
_BITS = 16
"""Of each coordinate, in a point's place on the Z-curve. They affect only the speed."""
_SPREAD = np.sum([(np.arange(2**_BITS) >> bit & 1) << 3 * bit for bit in range(_BITS)], axis=0)
_NO_LIMIT_M = 1e18
"""Its square is still a float32."""


class Tree:
    """A cloud (N, 3), halved along the Z-curve until no part has more than `LEAF` points."""

    def __init__(self, xyz: Array) -> None:
        planes = np.ascontiguousarray(xyz.T, np.float32)
        scale = (2 ** (_BITS - 1) - 1) / np.abs(planes).max(initial=1)
        x, y, z = _SPREAD.take((planes * scale + 2 ** (_BITS - 1)).astype(np.uint16))
        place = x << 2 | y << 1 | z
        self._order = place.argsort()
        self._xyz = planes.take(self._order, 1)
        self._nodes = _halve(place[self._order])
        self._boxes = _boxes_of(self._xyz, self._nodes)

    def distance_to(self, other: "Tree", at_most_m: ArrayLike = _NO_LIMIT_M) -> Array:
        """From each point to the nearest of `other`. A low limit, for all or for each, is quick."""
        distance_m = np.full(len(self._order), at_most_m, np.float32)
        if len(self._order) and len(other._order):
            best_m2 = np.square(distance_m[self._order])
            _search(self._xyz, self._nodes, best_m2, other._xyz, other._nodes, other._boxes)
            distance_m[self._order] = np.sqrt(best_m2)
        return distance_m

    def is_near(self, other: "Tree", within_m: float) -> NDArray[np.bool_]:
        # The limit is a little wider, since it comes back rounded.
        return self.distance_to(other, 1.01 * within_m) < within_m


@jit
def _halve(place: Indices) -> Indices:
    """For each node, its first point, its end, and the first of its two halves or 0 for a leaf."""
    nodes = np.empty((2 * len(place) + 1, 3), np.int64)
    nodes[0, 0], nodes[0, 1] = 0, len(place)
    node, count = 0, 1
    while node < count:
        start, end = nodes[node, 0], nodes[node, 1]
        nodes[node, 2] = 0
        if end - start > LEAF:
            middle, low, high = (start + end) // 2, place[start], place[end - 1]
            if low != high:  # The halves part where the highest bit that differs turns.
                middle = start
                while place[middle] ^ low < place[middle] ^ high:
                    middle += 1
            nodes[count, 0], nodes[count, 1] = start, middle
            nodes[count + 1, 0], nodes[count + 1, 1] = middle, end
            nodes[node, 2], count = count, count + 2
        node += 1
    return nodes[:count]


@jit
def _boxes_of(xyz: Array, nodes: Indices) -> Array:
    """The low and the high corner of each node, as (nodes, 6)."""
    boxes = np.empty((len(nodes), 6), np.float32)
    for node in range(len(nodes) - 1, -1, -1):
        start, end, half = nodes[node, 0], nodes[node, 1], nodes[node, 2]
        for axis in range(3):
            low, high = np.float32(np.inf), np.float32(-np.inf)
            for part in range(half, half + 2 * (half > 0)):
                low, high = min(low, boxes[part, axis]), max(high, boxes[part, 3 + axis])
            for point in range(start, start if half else end):
                low, high = min(low, xyz[axis, point]), max(high, xyz[axis, point])
            boxes[node, axis], boxes[node, 3 + axis] = low, high
    return boxes


@partial(jit, inline="always")
def _outside(value: float, low: float, high: float) -> float:
    # Numba's `min` and `max` would keep the loops around this from being vectorised.
    inside = value if value > low else low
    return value - (inside if inside < high else high)


@partial(jit, inline="always")
def _box(boxes: Array, n: int) -> tuple[float, ...]:
    return boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3], boxes[n, 4], boxes[n, 5]


@partial(jit, inline="always")
def _to_box_m2(box: tuple[float, ...], x: float, y: float, z: float) -> float:
    dx, dy, dz = (
        _outside(x, box[0], box[3]),
        _outside(y, box[1], box[4]),
        _outside(z, box[2], box[5]),
    )
    return dx * dx + dy * dy + dz * dz


@partial(jit, fastmath=True)
def _search(
    own: Array, own_nodes: Indices, best_m2: Array, xyz: Array, nodes: Indices, boxes: Array
) -> None:
    """Lower `best_m2` of the points `own` (3, N) by those of another tree."""
    stack = np.empty(3 * _BITS + 64, np.int64)
    x, y, z = np.empty(LEAF, np.float32), np.empty(LEAF, np.float32), np.empty(LEAF, np.float32)
    best = np.empty(LEAF, np.float32)
    for leaf in range(len(own_nodes)):
        first, last = own_nodes[leaf, 0], own_nodes[leaf, 1] - 1
        if own_nodes[leaf, 2]:
            continue
        for i in range(LEAF):
            point = min(first + i, last)
            x[i], y[i], z[i], best[i] = own[0, point], own[1, point], own[2, point], best_m2[point]
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            box, half, may_gain = _box(boxes, node), nodes[node, 2], False
            for i in range(LEAF):
                may_gain |= _to_box_m2(box, x[i], y[i], z[i]) < best[i]
            if may_gain and half:
                to_first_m2 = _to_box_m2(_box(boxes, half), x[0], y[0], z[0])
                is_farther = to_first_m2 > _to_box_m2(_box(boxes, half + 1), x[0], y[0], z[0])
                stack[depth], stack[depth + 1] = half + 1 - is_farther, half + is_farther
                depth += 2
            elif may_gain:
                for point in range(nodes[node, 0], nodes[node, 1]):
                    a, b, c = xyz[0, point], xyz[1, point], xyz[2, point]
                    for i in range(len(best)):
                        dx, dy, dz = x[i] - a, y[i] - b, z[i] - c
                        apart_m2, so_far_m2 = dx * dx + dy * dy + dz * dz, best[i]
                        best[i] = apart_m2 if apart_m2 < so_far_m2 else so_far_m2
        for point in range(first, last + 1):
            best_m2[point] = best[point - first]
