"""One description of a tree ensemble, read and validated from any of ONNX's three."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from gpurt import limits
from gpurt.errors import ModelError


class Mode(IntEnum):
    """Numbered as `TreeEnsemble` numbers them."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


_LEAF = -1
_MODES = {f"BRANCH_{mode.name}": mode.value for mode in Mode if mode != Mode.MEMBER}
_MODES["LEAF"] = _LEAF


@dataclass(frozen=True, eq=False)
class Trees:
    """Splits and leaves. A *reference* is a split's index, or `~index` for a leaf.

    Splits may share children, so a tree is really an acyclic graph.
    """

    roots: np.ndarray  # references
    # One entry for each split:
    feature: np.ndarray
    mode: np.ndarray
    threshold: np.ndarray  # float64
    missing_is_true: np.ndarray
    children: np.ndarray  # [splits, 2] references: where true leads, and where false does
    # One entry for each vote that a leaf casts:
    vote_leaf: np.ndarray
    vote_target: np.ndarray
    vote_weight: np.ndarray
    leaves: int
    targets: int
    # One entry for each member of a MEMBER split's set:
    member_split: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    member_value: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float64))

    @property
    def width(self) -> int:
        """How many columns the input must have."""
        return int(self.feature.max(initial=-1)) + 1

    def decide(self, splits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether each of these splits, given in order, is true of its value."""
        threshold = self.threshold[splits]
        tests = [np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal]
        value_of = np.full(len(self.mode), np.nan)
        value_of[splits] = values
        matched = self.member_split[value_of[self.member_split] == self.member_value]
        by_mode = [*(test(values, threshold) for test in tests), np.isin(splits, matched)]
        answers = np.choose(self.mode[splits], by_mode)
        return np.where(np.isnan(values), self.missing_is_true[splits], answers)

    def validated(self) -> Trees:
        if not 0 < self.targets <= limits.MAX_TARGETS:
            raise ModelError(f"it has {self.targets} targets, expected 1 to {limits.MAX_TARGETS}")
        check_range("a tree's feature id", self.feature, 2**31 - 1)
        check_range("a leaf's class or target id", self.vote_target, self.targets)
        check_range("a tree node's mode", self.mode, len(Mode))
        if sum(map(len, levels(self.children))) < len(self.children):
            raise ModelError("a tree has a cycle: a split leads back to itself or to an ancestor")
        return self


def joined(parts: Sequence[Trees]) -> Trees:
    """One ensemble of several that have the same targets."""
    splits, leaves, shifted = 0, 0, []
    for part in parts:
        references = part.roots, part.children
        roots, children = (np.where(x < 0, x - leaves, x + splits) for x in references)
        owners = {"vote_leaf": part.vote_leaf + leaves, "member_split": part.member_split + splits}
        shifted.append(vars(part) | owners | {"roots": roots, "children": children})
        splits, leaves = splits + len(part.mode), leaves + part.leaves
    lists = [name for name, value in shifted[0].items() if isinstance(value, np.ndarray)]
    arrays = {name: np.concatenate([part[name] for part in shifted]) for name in lists}
    return Trees(**arrays, leaves=leaves, targets=parts[0].targets)


def levels(children: np.ndarray) -> list[np.ndarray]:
    """The splits by depth, each after all its parents. Those in or below a cycle are left out."""
    parents = np.bincount(splits_among(children), minlength=len(children))
    level, found = np.flatnonzero(parents == 0), []
    are_shared = parents.max(initial=0) > 1
    while len(level):
        found.append(level)
        level = np.sort(splits_among(children.take(level, axis=0)))
        if are_shared:
            below, counts = np.unique(level, return_counts=True)
            parents[below] -= counts
            level = below[parents[below] == 0]
    return found


def splits_among(references: np.ndarray) -> np.ndarray:
    return references.compress(references.ravel() >= 0)  # several times as fast as a mask


def from_node_lists(attributes: Mapping[str, Any], prefix: str, targets: int) -> Trees:
    """From `TreeEnsembleClassifier` (`prefix` "class") or `TreeEnsembleRegressor` ("target")."""
    names = ["treeids", "nodeids", "featureids", "modes", "values", "truenodeids", "falsenodeids"]
    tree, node, feature, modes, threshold, yes, no = _lists(attributes, "nodes", names)
    missing = _missing_flags(attributes, len(tree))
    votes = _lists(attributes, prefix, ["treeids", "nodeids", "ids", "weights"])
    try:
        mode = np.fromiter(map(_MODES.__getitem__, modes.tolist()), np.int64, len(modes))
    except KeyError as unknown:
        raise ModelError(f"a tree node has mode {unknown}, expected one of {[*_MODES]}") from None

    index = _NodeIndex(tree, node)
    is_split = mode != _LEAF
    reference = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split))
    below = np.stack([index.find(tree[is_split], ids[is_split], "a split") for ids in (yes, no)], 1)
    voters = reference[index.find(votes[0], votes[1], "a vote")]
    on_leaf = voters < 0  # old converters also wrote votes for splits, which never count

    # A tree's root is its first node that is no one's child; without one, it has a cycle.
    has_parent = np.bincount(below.ravel(), minlength=len(tree)) > 0
    by_tree = np.lexsort((has_parent, tree))
    roots = by_tree[np.unique(tree[by_tree], return_index=True)[1]]
    return Trees(
        roots=reference[roots],
        feature=feature[is_split],
        mode=mode[is_split],
        threshold=threshold[is_split].astype(np.float64),
        missing_is_true=missing[is_split],
        children=reference[below],
        vote_leaf=~voters[on_leaf],
        vote_target=votes[2][on_leaf],
        vote_weight=votes[3][on_leaf],
        leaves=int((~is_split).sum()),
        targets=targets,
    ).validated()


def from_split_lists(attributes: Mapping[str, Any]) -> Trees:
    """From `TreeEnsemble`, which lists splits and leaves apart."""
    names = ["featureids", "modes", "splits"]
    names += ["truenodeids", "falsenodeids", "trueleafs", "falseleafs"]
    feature, mode, threshold, *links = _lists(attributes, "nodes", names)
    target, weight = _lists(attributes, "leaf", ["targetids", "weights"])
    ids, is_leaf = np.stack(links[:2], 1), np.stack(links[2:], 1) != 0
    check_range("a tree's child node id", ids[~is_leaf], len(feature))
    check_range("a tree's leaf id", ids[is_leaf], len(target))
    check_range("a tree's root", attributes["tree_roots"], len(feature))

    members = np.ravel(attributes.get("membership_values", ())).astype(np.float64)
    ends, owners = np.isnan(members), np.flatnonzero(mode == Mode.MEMBER)
    sets = int(ends.sum()) + int(members.size > 0 and not ends[-1])
    if sets != len(owners):
        raise ModelError(f"membership_values has {sets} sets for {len(owners)} MEMBER splits")
    return Trees(
        roots=attributes["tree_roots"],
        feature=feature,
        mode=mode.astype(np.int64),
        threshold=threshold.astype(np.float64),
        missing_is_true=_missing_flags(attributes, len(feature)),
        children=np.where(is_leaf, ~ids, ids),
        vote_leaf=np.arange(len(target)),
        vote_target=target,
        vote_weight=weight,
        leaves=len(target),
        targets=attributes.get("n_targets", int(target.max(initial=0)) + 1),
        member_split=owners[np.cumsum(ends)[~ends]],
        member_value=members[~ends],
    ).validated()


def list_or_tensor(attributes: Mapping[str, Any], name: str) -> np.ndarray:
    """A list attribute, or its `_as_tensor` twin that can hold doubles."""
    tensor, listed = attributes.get(f"{name}_as_tensor"), attributes.get(name)
    if tensor is not None and tensor.size:
        return tensor.ravel()
    return np.zeros(0, np.int64) if listed is None else listed.ravel()


def _lists(attributes: Mapping[str, Any], prefix: str, names: list[str]) -> list[np.ndarray]:
    lists = {f"{prefix}_{name}": list_or_tensor(attributes, f"{prefix}_{name}") for name in names}
    if len({len(values) for values in lists.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(values)}" for name, values in lists.items())
        raise ModelError(f"the lists that describe its trees differ in length: {lengths}")
    return list(lists.values())


def _missing_flags(attributes: Mapping[str, Any], count: int) -> np.ndarray:
    name = "nodes_missing_value_tracks_true"
    if len(flags := list_or_tensor(attributes, name)) not in (0, count):
        raise ModelError(f"{name} has {len(flags)} flags for {count} nodes")
    return flags != 0 if len(flags) else np.zeros(count, bool)


def check_range(what: str, values: np.ndarray, end: int) -> None:
    if values.size and not 0 <= values.min() <= values.max() < end:
        wrong = values[~((values >= 0) & (values < end))]
        raise ModelError(f"{what} is {wrong[0]}, expected 0 to {end - 1}")


class _NodeIndex:
    """Finds a node's position from its tree id and node id, which can be any integers."""

    def __init__(self, tree: np.ndarray, node: np.ndarray) -> None:
        self._tree, self._node = tree, node
        small = all(0 <= ids.min(initial=0) <= ids.max(initial=0) < 2**31 for ids in (tree, node))
        self._ids = None if small else (np.unique(tree), np.unique(node))
        self._keys, self._positions = np.unique(self._key(tree, node), return_index=True)
        if len(self._keys) < len(tree):
            at = np.setdiff1d(np.arange(len(tree)), self._positions)[0]
            raise ModelError(f"tree {tree[at]} has two nodes with id {node[at]}")

    def _key(self, tree: np.ndarray, node: np.ndarray) -> np.ndarray:
        if self._ids:  # their ranks fit where they do not
            tree, node = np.searchsorted(self._ids[0], tree), np.searchsorted(self._ids[1], node)
        return tree * 2**31 + node

    def find(self, tree: np.ndarray, node: np.ndarray, who: str) -> np.ndarray:
        if len(tree) and not len(self._keys):
            raise ModelError(f"{who} names a node, but no tree has any")
        at = self._positions.take(np.searchsorted(self._keys, self._key(tree, node)), mode="clip")
        if (wrong := np.flatnonzero((self._tree[at] != tree) | (self._node[at] != node))).size:
            name = f"node {node[wrong[0]]} of tree {tree[wrong[0]]}"
            raise ModelError(f"{who} names {name}, which does not exist")
        return at
