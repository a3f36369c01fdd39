"""Write an ONNX model's trees in XGBoost's JSON format, which XGBoost and nvForest both read.

So every runtime walks the very same trees, and their answers can be compared.
"""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
import onnx

from benchmarks.contest import Absent

NO_PARENT = 2**31 - 1


def ensemble(model: bytes) -> onnx.NodeProto:
    for node in onnx.load_from_string(model).graph.node:
        if node.op_type == "TreeEnsembleClassifier":
            return node
    raise Absent("the model has no tree classifier")


def from_onnx(model: bytes, features: int) -> bytes:
    """For what a binary XGBoost classifier converts to."""
    fields = {
        a.name: np.array(onnx.helper.get_attribute_value(a)) for a in ensemble(model).attribute
    }
    modes = set(fields["nodes_modes"].tolist()) - {b"LEAF"}
    logistic = fields.get("post_transform") == b"LOGISTIC"
    if modes != {b"BRANCH_LT"} or not logistic or fields["class_ids"].any():
        raise Absent("the trees are not those of a binary XGBoost classifier")
    count = int(fields["nodes_treeids"].max()) + 1
    margin = float(fields.get("base_values", [0])[0])
    trees = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(count)},
        "iteration_indptr": list(range(count + 1)),
        "tree_info": [0] * count,
        "trees": [_tree(fields, tree, features) for tree in range(count)],
    }
    learner = {
        "attributes": {},
        "feature_names": [],
        "feature_types": [],
        "gradient_booster": {"name": "gbtree", "model": trees},
        "learner_model_param": {
            "base_score": str(1 / (1 + math.exp(-margin))),
            "boost_from_average": "0",
            "num_class": "0",
            "num_feature": str(features),
            "num_target": "1",
        },
        "objective": {"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}},
    }
    return json.dumps({"learner": learner, "version": [2, 1, 0]}).encode()


def _tree(fields: dict[str, np.ndarray], tree: int, features: int) -> dict[str, Any]:
    """XGBoost needs a node's children side by side, so nodes are renumbered breadth first."""
    own, voting = fields["nodes_treeids"] == tree, fields["class_treeids"] == tree
    nodes = {name[6:]: x[own].tolist() for name, x in fields.items() if name.startswith("nodes_")}
    margins = dict(
        zip(fields["class_nodeids"][voting], fields["class_weights"][voting], strict=True)
    )
    place = {node: i for i, node in enumerate(nodes["nodeids"])}
    order, parents, lefts, values = [0], [NO_PARENT], [], []
    for new, old in enumerate(order):  # grows as it is read
        leaf = nodes["modes"][old] == b"LEAF"
        lefts.append(-1 if leaf else len(order))
        values.append(margins[nodes["nodeids"][old]] if leaf else nodes["values"][old])
        if not leaf:
            order += place[nodes["truenodeids"][old]], place[nodes["falsenodeids"][old]]
            parents += new, new
    size = len(order)
    unused = ("categories", "categories_nodes", "categories_segments", "categories_sizes")
    return {
        "id": tree,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(features),
            "num_nodes": str(size),
            "size_leaf_vector": "1",
        },
        "parents": parents,
        "left_children": lefts,
        "right_children": [left + (left > 0) for left in lefts],
        "split_indices": [nodes["featureids"][old] for old in order],
        "split_conditions": values,
        "split_type": [0] * size,
        "default_left": [nodes["missing_value_tracks_true"][old] for old in order],
        **{name: [0.0] * size for name in ("base_weights", "loss_changes", "sum_hessian")},
        **{name: [] for name in unused},
    }
