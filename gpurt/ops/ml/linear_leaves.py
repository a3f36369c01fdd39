"""The scores of trees whose leaves are linear models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.devices import Array, Namespace
from gpurt.graph import INTERNAL
from gpurt.ml.linear_leaves import LinearLeaves
from gpurt.ml.scoring import Scoring
from gpurt.ops.facts import batched
from gpurt.ops.registry import op, with_facts


@op("LinearLeaves", domain=INTERNAL, prepared=True)
@with_facts(shape=lambda x, *, scoring: (x.shape[0], scoring.columns), rows=batched)
def linear_leaves(
    xp: Namespace, *, models: LinearLeaves, scoring: Scoring
) -> Callable[[Array, Array], Any]:
    """From the features, and `[rows, trees]` of the leaves that a `Forest` found for them."""
    tables = LinearLeaves(*(xp.upload(np.array(table)) for table in models))
    finish, targets = xp.kernels.scores.prepare(xp, scoring), len(scoring.base)
    return lambda x, found: finish(
        xp.kernels.linear.leaf_scores(xp, x, found, tables, targets)[None]
    )
