"""Exact k-nearest-neighbour search.

A k-d tree keeps its points in leaves of one size, stored by coordinate, so that the distances to a
whole leaf are a few vector operations. Queries come as a tree too, and each of its leaves walks
the other tree together: one vector test per node serves all of its points.
"""

from dataclasses import dataclass

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import DTypeLike

from deflou.core.arrays import Array
from deflou.core.compiling import compiled
from deflou.core.threads import parallel_map, workers

_LEAF = 64
_GROUP = 6  # coordinates are taken this many at a time, padded with zeros
_GATHER = np.uint64(0x0102040810204080)
_FAR = 1e15  # where the unused places of a leaf lie; points must be much nearer the origin


@dataclass(frozen=True, eq=False)
class Tree:
    """Points of about unit size. A node is its two children, or -1 and the number of its leaf."""

    size: int
    leaves: Array
    numbers: Array
    nodes: Array
    boxes: Array

    @classmethod
    def of(cls, points: Array, dtype: DTypeLike = np.float32) -> Tree:
        rows = np.zeros((len(points), -(-points.shape[1] // _GROUP) * _GROUP), dtype)
        rows[:, : points.shape[1]] = points
        return cls(len(points), *_build(rows))

    def nearest(self, queries: Tree, k: int, paired: bool) -> tuple[Array, Array]:
        """Return the distance from each query to its k-th nearest point, and that point's number.

        If `paired`, the point with the query's own number is left out.
        """
        squares = np.empty(queries.size, self.leaves.dtype)
        found = np.empty(queries.size, np.int32)
        count = len(queries.leaves)
        parts = 1 if count < 32 else 8 * workers()

        def search(part: int) -> None:
            some = slice(part * count // parts, (part + 1) * count // parts)
            tree = self.leaves, self.numbers, self.nodes, self.boxes
            _search(*tree, queries.leaves[some], queries.numbers[some], k, paired, squares, found)

        parallel_map(search, range(parts))
        return np.sqrt(squares, dtype=float), found


@compiled()
def _select(keys: Array, order: Array, low: int, high: int, place: int) -> None:
    """Hoare's selection: afterwards no key before `place` exceeds any from it on."""
    while low < high:
        a, b, c = keys[low], keys[place], keys[high]
        pivot = max(min(a, b), min(max(a, b), c))
        i = low
        j = high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j] = keys[j], keys[i]
                order[i], order[j] = order[j], order[i]
                i, j = i + 1, j - 1
        low = i if j < place else low
        high = j if place < i else high


@compiled(fastmath=True)
def _build(rows: Array) -> tuple[Array, Array, Array, Array]:
    n, d = rows.shape
    count = (n + _LEAF - 1) // _LEAF
    leaves = np.empty((count, d, _LEAF), rows.dtype)
    numbers = np.empty((count, _LEAF), np.int32)
    nodes = np.empty((2 * count - 1, 2), np.int32)
    spans = np.empty((2 * count - 1, 2), np.int64)
    order = np.empty(n, np.int32)
    keys = np.empty(n, rows.dtype)
    for i in range(n):
        order[i] = i
    spans[0, 0], spans[0, 1], made = 0, count, 1
    for node in range(len(nodes)):
        first, last = spans[node, 0], spans[node, 1]
        if last - first == 1:
            nodes[node, 0], nodes[node, 1] = -1, first
            continue
        start = first * _LEAF
        stop = min(last * _LEAF, n)
        middle = (first + last) // 2
        axis = 0
        widest = -1.0
        stride = 1 + (stop - start) // 256
        for a in range(d):
            total, square, seen = 0.0, 0.0, 0
            for i in range(start, stop, stride):
                x = rows[order[i], a] - rows[order[start], a]
                total = total + x
                square = square + x * x
                seen = seen + 1
            if square - total * total / seen > widest:
                axis, widest = a, square - total * total / seen
        for i in range(start, stop):
            keys[i] = rows[order[i], axis]
        _select(keys, order, start, stop - 1, middle * _LEAF)
        nodes[node, 0], nodes[node, 1] = made, made + 1
        spans[made, 0], spans[made, 1] = first, middle
        spans[made + 1, 0], spans[made + 1, 1] = middle, last
        made += 2
    boxes = np.empty((len(nodes), 2, d), rows.dtype)
    for node in range(len(nodes) - 1, -1, -1):
        left, right = nodes[node, 0], nodes[node, 1]
        for a in range(d):
            if left >= 0:
                low = min(boxes[left, 0, a], boxes[right, 0, a])
                high = max(boxes[left, 1, a], boxes[right, 1, a])
            else:
                low = high = rows[order[right * _LEAF], a]
                for j in range(_LEAF):
                    i = right * _LEAF + j
                    numbers[right, j], leaves[right, a, j] = -1, _FAR
                    if i < n:
                        x = rows[order[i], a]
                        numbers[right, j], leaves[right, a, j] = order[i], x
                        low, high = min(low, x), max(high, x)
            boxes[node, 0, a], boxes[node, 1, a] = low, high
    return leaves, numbers, nodes, boxes


@numba.njit(inline="always")
def _bits(words: Array) -> np.uint64:
    """Bytes of 0 or 1 as the bits of one number; a product gathers eight in its top byte."""
    bits = np.uint64(0)
    for i in range(_LEAF // 8):
        bits |= (words[i] * _GATHER) >> np.uint64(56) << np.uint64(8 * i)
    return bits


@compiled(fastmath=True)
def _search(
    leaves: Array,
    numbers: Array,
    nodes: Array,
    boxes: Array,
    blocks: Array,
    names: Array,
    k: int,
    paired: bool,
    squares: Array,
    found: Array,
) -> None:
    d, real = leaves.shape[1], leaves.dtype.type
    best = np.empty((_LEAF, k), leaves.dtype)
    who = np.empty((_LEAF, k), np.int32)
    bound = np.empty(_LEAF, leaves.dtype)
    gap = np.empty(_LEAF, leaves.dtype)
    far = np.empty(_LEAF, leaves.dtype)
    stack = np.empty(128, np.int32)
    flags = np.empty(_LEAF, np.uint8)
    words = flags.view(np.uint64)
    centre = np.empty(d, leaves.dtype)
    flat = leaves.reshape(-1)
    for b in range(len(blocks)):
        block, used = blocks[b], 0
        for q in range(_LEAF):
            bound[q] = _FAR if names[b, q] >= 0 else 0
            used += names[b, q] >= 0
            for j in range(k):
                best[q, j] = _FAR
        for a in range(d):
            centre[a] = 0
            for q in range(used):
                centre[a] += block[a, q] / used
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            for q in range(_LEAF):
                gap[q] = 0
            for a in range(d):
                low, high = boxes[node, 0, a], boxes[node, 1, a]
                for q in range(_LEAF):
                    below = low - block[a, q]
                    above = block[a, q] - high
                    x = below if below > above else above
                    gap[q] += x * x if x > 0 else real(0)
            for q in range(_LEAF):
                flags[q] = gap[q] < bound[q]
            wanted = _bits(words)
            if not wanted:
                continue
            left, right = nodes[node, 0], nodes[node, 1]
            if left >= 0:
                lead = 0.0  # the child nearer the block's centre goes first
                for a in range(d):
                    x = max(boxes[left, 0, a] - centre[a], centre[a] - boxes[left, 1, a], real(0))
                    y = max(boxes[right, 0, a] - centre[a], centre[a] - boxes[right, 1, a], real(0))
                    lead += x * x - y * y
                stack[depth], stack[depth + 1] = (left, right) if lead > 0 else (right, left)
                depth += 2
                continue
            while wanted:
                q = np.uintp(trailing_zeros(wanted))  # type: ignore[assignment, call-arg]
                wanted &= wanted - np.uint64(1)
                limit = bound[q]
                for first in range(0, d, _GROUP):
                    at = np.uintp((right * d + first) * _LEAF)
                    g = np.uintp(first)
                    c0 = block[g, q]
                    c1 = block[g + np.uintp(1), q]
                    c2 = block[g + np.uintp(2), q]
                    c3 = block[g + np.uintp(3), q]
                    c4 = block[g + np.uintp(4), q]
                    c5 = block[g + np.uintp(5), q]
                    for i in range(_LEAF):
                        x0 = flat[at + np.uintp(i)] - c0
                        x1 = flat[at + np.uintp(i + _LEAF)] - c1
                        x2 = flat[at + np.uintp(i + 2 * _LEAF)] - c2
                        x3 = flat[at + np.uintp(i + 3 * _LEAF)] - c3
                        x4 = flat[at + np.uintp(i + 4 * _LEAF)] - c4
                        x5 = flat[at + np.uintp(i + 5 * _LEAF)] - c5
                        total = x0 * x0 + x1 * x1 + x2 * x2 + x3 * x3 + x4 * x4 + x5 * x5
                        far[i] = far[i] + total if first else total
                for i in range(_LEAF):
                    flags[i] = far[i] < limit
                near = _bits(words)
                while near:
                    i = trailing_zeros(near)
                    near &= near - np.uint64(1)
                    x, number = far[i], numbers[right, i]
                    if x < limit and not (paired and number == names[b, q]):
                        j = k - 1
                        while j and best[q, np.uintp(j - 1)] > x:
                            best[q, np.uintp(j)], who[q, np.uintp(j)] = (
                                best[q, np.uintp(j - 1)],
                                who[q, np.uintp(j - 1)],
                            )
                            j -= 1
                        best[q, np.uintp(j)], who[q, np.uintp(j)] = x, number
                        limit = best[q, np.uintp(k - 1)]
                bound[q] = limit
        for q in range(used):
            squares[names[b, q]] = bound[q]
            found[names[b, q]] = who[q, k - 1]
