"""Bounds on what a model may ask for, set far above any real model."""

MAX_NESTING = 32  # subgraphs and function calls within one another
MAX_NODES = 250_000  # after functions are expanded
MAX_ELEMENTS = 1 << 36  # of one tensor that a model sizes from a few numbers
MAX_LOAD_BYTES = 8 << 30  # one tensor that is expanded at load: sparse, or a table of leaves
NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}
MAX_TARGETS = 1 << 20  # classes or targets of one tree ensemble
MAX_FEATURES = 1 << 22  # of a native model
MAX_RANK = 64  # numpy's own limit
SHAPE_LIKE = 64  # elements: the most that a shape, a list of axes or a set of pads can have
REMEMBERED = 256  # sets of input shapes, for which a plan keeps what follows from them
