"""A small churn pipeline, written out by hand in the form that skl2onnx gives a trained one."""

from __future__ import annotations

import numpy as np
import onnx.parser

_SOURCE = """
<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3], producer_name: "gpurt">
churn (float[?, 1] months, float[?, 1] spend, float[?, 1] tickets,
       string[?, 1] plan, string[?, 1] region)
    => (string[?] label, seq(map(string, float)) probability) <int64[2] flat_shape = {-1, 7}>
{
    [numbers] raw = Concat<axis = 1>(months, spend, tickets)
    [fill] filled = ai.onnx.ml.Imputer<
        imputed_value_floats = [24.0, 60.0, 1.0], replaced_value_float = nan>(raw)
    [scale] scaled = ai.onnx.ml.Scaler<
        offset = [24.0, 60.0, 1.0], scale = [0.0625, 0.03125, 0.5]>(filled)
    [encode_plan] plan_hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["basic", "plus", "pro"]>(plan)
    [encode_region] region_hot = ai.onnx.ml.OneHotEncoder<
        cats_strings = ["east", "north", "south", "west"]>(region)
    [categories] hot = Concat<axis = 2>(plan_hot, region_hot)
    [flatten] flat = Reshape(hot, flat_shape)
    [join] features = Concat<axis = 1>(scaled, flat)

    # Features 0 to 2 are the scaled numbers, 3 to 5 the plans, and 6 to 9 the regions.
    [trees] label, votes = ai.onnx.ml.TreeEnsembleClassifier<
        nodes_treeids      = [0, 0, 0, 0, 0, 0, 0,   1, 1, 1, 1, 1, 1, 1,   2, 2, 2, 2, 2, 2, 2],
        nodes_nodeids      = [0, 1, 2, 3, 4, 5, 6,   0, 1, 2, 3, 4, 5, 6,   0, 1, 2, 3, 4, 5, 6],
        nodes_truenodeids  = [1, 2, 0, 0, 5, 0, 0,   1, 2, 0, 0, 5, 0, 0,   1, 2, 0, 0, 5, 0, 0],
        nodes_falsenodeids = [4, 3, 0, 0, 6, 0, 0,   4, 3, 0, 0, 6, 0, 0,   4, 3, 0, 0, 6, 0, 0],
        nodes_featureids   = [0, 3, 0, 0, 2, 0, 0,   2, 1, 0, 0, 5, 0, 0,   8, 0, 0, 0, 1, 0, 0],
        nodes_values = [-0.75,    0.5, 0.0, 0.0,    1.0, 0.0, 0.0,
                          0.5,  0.625, 0.0, 0.0,    0.5, 0.0, 0.0,
                          0.5, -1.125, 0.0, 0.0, -0.625, 0.0, 0.0],
        nodes_modes = ["BRANCH_LEQ", "BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF",
                       "BRANCH_LEQ", "BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF",
                       "BRANCH_LEQ", "BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
        # With two classes, a leaf has one vote: under id 0, its third of the second class's chance.
        class_treeids = [0, 0, 0, 0,   1, 1, 1, 1,   2, 2, 2, 2],
        class_nodeids = [2, 3, 5, 6,   2, 3, 5, 6,   2, 3, 5, 6],
        class_ids     = [0, 0, 0, 0,   0, 0, 0, 0,   0, 0, 0, 0],
        class_weights = [0.13333334, 0.033333335, 0.3,        0.1,
                         0.28333333, 0.21666667,  0.05,       0.18333334,
                         0.11666667, 0.31666666,  0.06666667, 0.15],
        classlabels_strings = ["leaves", "stays"]>(features)
    [zip] probability = ai.onnx.ml.ZipMap<classlabels_strings = ["leaves", "stays"]>(votes)
}
"""


def build() -> onnx.ModelProto:
    """Fill gaps, scale, encode the categories, and let three trees vote."""
    return onnx.parser.parse_model(_SOURCE)


def customers() -> dict[str, np.ndarray]:
    """Feeds for five rows, with gaps and a region that the model has never seen."""
    numbers = {
        "months": [3, 48, 10, np.nan, 30],
        "spend": [25, 95, np.nan, 70, 35],
        "tickets": [4, 0, 1, np.nan, 6],
    }
    strings = {
        "plan": ["basic", "pro", "plus", "plus", "basic"],
        "region": ["south", "north", "west", "overseas", "south"],
    }
    feeds = {name: np.array(values, np.float32) for name, values in numbers.items()}
    feeds |= {name: np.array(values, object) for name, values in strings.items()}
    return {name: column[:, None] for name, column in feeds.items()}
