"""Path-dependent TreeSHAP as tours of the trees, which the CPU and the GPU both follow.

Let each feature be known with chance t. A split on a known feature sends the row its own way, and
one on an unknown feature shares it out as the training rows were. A feature's Shapley value is the
integral, over t from 0 to 1, of the expected vote's derivative by that feature's chance (Owen,
1972). If paths have d distinct features at most, that is a polynomial of degree below d, which
Gauss-Legendre quadrature integrates exactly from d / 2 points.

Earlier splits on a split's feature are evidence. If the row strayed from the path at one, the
feature is unknown. If not, and they let `passing` of the training rows through, then by Bayes' rule

    known = 1 / (1 + passing * odds),    where odds = (1 - t) / t

and its derivative is `passing * (known / t)**2`. The row goes to a child with the chance
`share + known * (taken - share)`, where `taken` is 1 on its own side and 0 on the other.

A tour visits a split twice. Going down, it multiplies these chances into each child's *reach*.
Coming up, it weighs the children's expected votes by them, and credits the feature with the
derivative of that sum times the reach. No chance is ever divided out again, so depth costs no
accuracy, and every row takes the same steps.

A tour keeps POINTS values for each node in a *cell*: first its reach, and later its expected vote.
A cell also records if the row is on the path, as far as the parent's feature goes. Cell 0 is the
root's, and the children of a split that is h splits above its lowest have cells 2h and 2h + 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpurt.errors import ModelError, UnsupportedError
from gpurt.ml.forest import check_size, leaf_table, set_words
from gpurt.ml.paths import Paths, trace
from gpurt.ml.scoring import Aggregate
from gpurt.ml.splits import BinnedSplits, bin_splits
from gpurt.ml.trees import Trees

POINTS = 4  # that one tour carries; a tree that needs more is toured again
_MAX_DISTINCT = 2048  # features on one path; finding the points takes time as the cube of this
_HEADROOM = 2.0**24  # for a vote's product with a reach

# The columns of `Tours.steps`. The first three test a bin, as a node of `Forest` does. The next are
# cells: the split's own, its first child's, and that of the child named by `Paths.earlier`.
# OTHER is the same split's other step, if it has two.
SLOT, LOW, SPAN, OWN, BELOW, EARLIER, FLAGS, OTHER = range(8)
DOWN, IS_SET, FIRST_IS_LEAF, SECOND_IS_LEAF = 1, 2, 4, 8
FIRST_STEP, END_STEP, RULE, COLUMN, TARGET = range(5)  # the columns of `Tours.tours`


@dataclass(frozen=True, eq=False)
class Tours:
    features: np.ndarray  # these four are as in `Forest`
    cuts: np.ndarray
    cut_starts: np.ndarray
    sets: np.ndarray
    tours: np.ndarray  # [tours, 5] uint32, in the order of their targets
    steps: np.ndarray  # [steps, 8] uint32
    # These have the results' dtype:
    shares: np.ndarray  # [steps, 4]: each child's share, `passing`, and padding
    votes: np.ndarray  # [columns, steps, 2]: of each child that is a leaf
    rules: np.ndarray  # [rules, 2, POINTS]: the odds, and a root's reach: the point's weight / t**2
    # One float64 for each target:
    bias: np.ndarray
    bound: np.ndarray  # on the size of a Shapley value

    @property
    def cells(self) -> int:
        return int(self.steps[:, BELOW].max(initial=0)) + 2


def plan(
    trees: Trees,
    covers: tuple[np.ndarray, np.ndarray],
    base: np.ndarray,
    divisor: float,
    x_dtype: np.dtype,
    dtype: np.dtype,
) -> Tours:
    """For the values of `votes / divisor + base`, given the splits' covers and the leaves'."""
    splits, count = bin_splits(trees, x_dtype), len(trees.roots)
    paths = trace(trees.roots, splits, *covers)
    is_leaf = paths.child < 0
    table, first = leaf_table(trees, ~paths.reference[is_leaf], paths.tree[is_leaf], Aggregate.SUM)
    check_size("SHAP tables", 16 * len(is_leaf) * table.shape[1])
    votes = np.zeros((len(is_leaf), table.shape[1]))
    votes[is_leaf] = table.astype(np.float64) / divisor
    targets = first[:, None] + np.arange(table.shape[1])
    mean, most = (
        np.bincount(targets.ravel(), by_node[:count].ravel(), trees.targets)
        for by_node in _expected(paths, votes)
    )
    if not (most < np.finfo(dtype).max / _HEADROOM).all():
        raise ModelError("its trees' leaves or covers are too large, or NaN, for SHAP values")

    node, other, starts = _depth_first(paths, count)
    children = paths.child[node, None] + np.arange(2)
    tests, sets = _tests(splits, paths.reference[node])
    flags = DOWN * (other > np.arange(len(node))) + IS_SET * splits.is_set[paths.reference[node]]
    flags += is_leaf[children] @ [FIRST_IS_LEAF, SECOND_IS_LEAF]
    steps = np.stack([*tests, *_cells(paths)[:, node], flags, other], axis=1)
    shares = np.column_stack([paths.share[children], paths.passing[node], 0 * node])
    tours, rules = _tours(starts, _distinct_features(paths, count), targets)
    return Tours(
        features=splits.features.astype(np.int32),
        cuts=splits.cuts,
        cut_starts=splits.cut_starts.astype(np.int32),
        sets=sets,
        tours=tours.astype(np.uint32),
        steps=steps.astype(np.uint32),
        shares=shares.astype(dtype),
        votes=np.ascontiguousarray(votes.T[:, children], dtype),
        rules=rules.astype(dtype),
        bias=mean + base,
        bound=2.0 * most,
    )


def _expected(paths: Paths, votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's expected vote if no feature is known, and a bound on it whichever are."""
    mean, most = votes.copy(), np.abs(votes)
    with np.errstate(all="ignore"):
        for level in reversed(paths.levels):
            children = paths.child[level] + np.arange(2)[:, None]
            share, below = paths.share[children, None], most[children]
            mean[level] = (share * mean[children]).sum(axis=0)
            most[level] = np.maximum((share * below).sum(axis=0), below.max(axis=0))
    return mean, most


def _depth_first(paths: Paths, trees: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each step's split and OTHER, and where each tree's steps start and end.

    A split of two leaves has nothing to go down to.
    """
    length, start = np.zeros((2, len(paths.child)), np.int64)
    for level in reversed(paths.levels):
        below = length[paths.child[level]] + length[paths.child[level] + 1]
        length[level] = below + 1 + (below > 0)
    starts = np.concatenate([[0], np.cumsum(length[:trees])])
    start[:trees] = starts[:-1]
    node, other = np.empty((2, starts[-1]), np.int64)
    for level in paths.levels:
        child, down, up = paths.child[level], start[level], start[level] + length[level] - 1
        start[child], start[child + 1] = down + 1, down + 1 + length[child]
        node[down], node[up], other[down], other[up] = level, level, up, down
    return node, other, starts


def _cells(paths: Paths) -> np.ndarray:
    """OWN, BELOW and EARLIER for each node. Counted from below, the busiest cells are the first."""
    own, below = np.zeros(len(paths.child) + 1, np.int64), np.full(len(paths.child), -2)
    for level in reversed(paths.levels):
        child = paths.child[level]
        below[level] = np.maximum(below[child], below[child + 1]) + 2
        own[child], own[child + 1] = below[level], below[level] + 1
    return np.stack([own[:-1], below, own[paths.earlier]])


def _tests(splits: BinnedSplits, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """SLOT, LOW and SPAN for the chosen splits, and the words of the sets."""
    words = np.where(splits.is_set, -(-splits.bins[splits.slot] // 32), 0)
    low = np.where(splits.is_set, np.cumsum(words) - words, splits.low)
    tests = np.stack([splits.slot, low, splits.high - splits.low])
    return tests[:, chosen], set_words(splits, np.arange(len(words)), words)


def _distinct_features(paths: Paths, trees: int) -> np.ndarray:
    """The most that any path of each tree has."""
    distinct = np.zeros(len(paths.child), np.int64)
    for level in reversed(paths.levels):
        below = np.maximum(distinct[paths.child[level]], distinct[paths.child[level] + 1])
        distinct[level] = below + (paths.earlier[level] < 0)
    if (most := distinct.max(initial=0)) > _MAX_DISTINCT:
        raise UnsupportedError(f"SHAP takes {_MAX_DISTINCT} features on a tree's path, not {most}")
    return distinct[:trees]


def _tours(
    starts: np.ndarray, distinct: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A tour for each tree, each of its targets and each POINTS of its points; and the rules."""
    tours, rules = [np.zeros((0, 5), np.int64)], list[np.ndarray]()
    needed = -(-distinct // (2 * POINTS))
    for count in np.unique(needed[needed > 0]):
        tree, column, rule = np.ix_(needed == count, range(targets.shape[1]), range(count))
        fields = starts[tree], starts[tree + 1], len(rules) + rule, column, targets[tree, column]
        tours.append(np.stack(np.broadcast_arrays(*fields), axis=-1).reshape(-1, 5))
        points, weights = np.polynomial.legendre.leggauss(count * POINTS)
        t = (1 + points) / 2
        rules += np.split(np.stack([(1 - t) / t, weights / 2 / t**2]), count, axis=1)
    table = np.concatenate(tours)
    order = np.lexsort((table[:, FIRST_STEP], table[:, TARGET]))
    return table[order], np.reshape(rules, (-1, 2, POINTS))
