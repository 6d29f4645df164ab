"""The cells that a prompt's tokens attend to: the leaves of a quadtree that is finest where the prompt points."""

from functools import cache

import numpy as np

from segserve.runtime.choice import Wish

ROOTS = 8  # along each side
CORNER_LABEL = 2  # and 3
# Cells to read of an embedding of 64 x 64, and of one of 32 x 32. Large masks need more than small ones, and the choice
# of a single mask for a click often hangs on a near tie.
type Budget = tuple[int, int]
FOR_SMALL_FINDS, FOR_SMALL_BOXES, FOR_ANYTHING, FOR_CLICKS = (256, 152), (448, 266), (896, 723), (2048, 1024)
SMALL_BOX = 0.25  # its longer side, as a fraction of the input's
CORE = 2 / 64  # around a point, within which all is equally near
BOX_DISTANCE = 0.15  # how far off the inside of a box counts, in its own sizes


def cells_to_read(points: np.ndarray, labels: np.ndarray, wish: Wish) -> Budget:
    if wish.max_side <= SMALL_BOX:
        return FOR_SMALL_FINDS
    if corners := points[labels >= CORNER_LABEL].tolist():
        return FOR_SMALL_BOXES if max(abs(a - b) for a, b in zip(*corners, strict=True)) <= SMALL_BOX else FOR_ANYTHING
    return FOR_CLICKS if wish.hinges_on_first else FOR_ANYTHING


def sample_cells(points: np.ndarray, labels: np.ndarray, side: int, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """Indices of cells, and the logarithm of the area that each stands for. Together they stand for all cells."""
    starts, sizes, parents, delegates = _quadtree(side)
    count = np.count_nonzero(sizes > 1)
    lows, highs = starts[:, :count] / side, (starts[:, :count] + sizes[:count]) / side

    def distances(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        gaps = np.maximum(np.maximum(lows - high[..., None], low[..., None] - highs), 0)
        return np.sqrt(np.square(gaps).sum(1)).min(0)

    marks, corners = points[labels >= 0], points[labels >= CORNER_LABEL]
    away = distances(marks, marks)
    if len(corners):
        size = np.sqrt(np.ptp(corners, axis=0).prod())
        away = np.minimum(away, distances(corners.min(0)[None], corners.max(0)[None]) + BOX_DISTANCE * size)
    split = np.zeros(len(sizes) + 1, bool)  # a parent always comes before its children; the last is the roots' parent
    splits = (budget[side < 64] - ROOTS**2) // 3
    split[-1] = split[np.argsort((away + CORE) / sizes[:count])[:splits]] = True
    leaves = np.flatnonzero(split[parents] & ~split[:-1])
    return delegates[leaves], 2 * np.log(sizes[leaves])


@cache
def _quadtree(side: int) -> tuple[np.ndarray, ...]:
    """Of every square, largest first: its (2, N) corner, its size, its parent's number, and one of its cells.

    That cell is drawn at random, because the embedding has regular patterns that a lattice would misjudge.
    """
    sizes = [side // ROOTS >> level for level in range((side // ROOTS).bit_length())]
    squares = [(x, y, size) for size in sizes for y in range(0, side, size) for x in range(0, side, size)]
    numbers = {square: number for number, square in enumerate(squares)}
    parents = [numbers.get((x - x % (2 * size), y - y % (2 * size), 2 * size), -1) for x, y, size in squares]
    table = np.array(squares, np.float32).T.copy()
    x, y = table[:2].astype(int) + np.random.default_rng(0).integers(table[2].astype(int), size=(2, len(squares)))
    return table[:2], table[2], np.array(parents), (y * side + x).astype(np.int32)
