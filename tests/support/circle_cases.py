"""A small model for every operator that LiteRT has, by name, with variants of its options."""

import itertools

import numpy as np

from circle_models import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    Net,
    Tensor,
    fed,
    options,
    out,
    single,
    table,
)
from models import bools, f32, i32, i64

CASES = {}
rng = np.random.default_rng(0)


def case(title, *inputs, **details):
    """The title's first word is the operator."""
    assert title not in CASES
    CASES[title] = single(title.split()[0], *inputs, **details)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def x(*shape, **details):
    return fed(normal(*shape), **details)


def positive(*shape):
    return fed(np.abs(normal(*shape)) + np.float32(0.1))


def whole(*shape, low=-9, high=10, dtype=np.int32, **details):
    return fed(rng.integers(low, high, shape).astype(dtype), **details)


def flags(*shape):
    return fed(rng.random(shape) < 0.5)


def window(kind, padding, strides, **fields):
    return options(kind, padding=padding, strideH=strides[0], strideW=strides[1], **fields)


def activations():
    for name in [
        "RELU",
        "RELU6",
        "RELU_N1_TO_1",
        "RELU_0_TO_1",
        "ELU",
        "HARD_SWISH",
        "LOGISTIC",
        "TANH",
    ]:
        case(name, fed(4 * normal(3, 5)))
    case("LEAKY_RELU", x(3, 5), options=options("LeakyRelu", alpha=0.3))
    case("PRELU", x(2, 3, 3, 4), normal(1, 1, 4))
    case("LOG_SOFTMAX", x(3, 5))
    for flag in (False, True):
        case(f"GELU {flag}", x(3, 5), options=options("Gelu", approximate=flag))
    for beta in (1.0, 0.5):
        case(f"SOFTMAX {beta}", x(2, 3, 5), options=options("Softmax", beta=beta))


def arithmetic():
    for name in [
        "ABS",
        "CEIL",
        "COS",
        "EXP",
        "FLOOR",
        "NEG",
        "SIGN",
        "SIN",
        "SQUARE",
        "ZEROS_LIKE",
    ]:
        case(name, x(3, 5))
    for name in ("LOG", "RSQRT", "SQRT"):
        case(name, positive(3, 5))
    case("ROUND", fed(f32([-2.5, -0.6, 0.5, 1.5, 2.4])))
    for name, fused in {"ADD": RELU, "SUB": RELU6, "MUL": RELU_N1_TO_1, "DIV": RELU}.items():
        fusing = options(name.title(), fusedActivationFunction=fused)
        case(name, x(2, 1, 4), x(3, 1), options=fusing)
        case(f"{name} int32", whole(3, 4), whole(4, low=1), options=fusing, to=out(np.int32))
    for name in ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"]:
        case(name, x(2, 1, 4), x(3, 4))
        case(f"{name} int32", whole(5, 4), [3, -3, 2, -1], to=out(np.int32))
    case("FLOOR_DIV extreme", fed(i32([-(2**31), 2**31 - 1])), [3, -3], to=out(np.int32))
    case("POW", positive(3, 4), x(4))
    case("ADD_N", x(3, 4), x(3, 4), x(3, 4))
    for name in ["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"]:
        case(name, whole(6, 4, low=0, high=3), whole(4, low=0, high=3), to=out(bool))
    for name in ("LOGICAL_AND", "LOGICAL_OR"):
        case(name, flags(3, 4), flags(4), to=out(bool))
    case("LOGICAL_NOT", flags(5), to=out(bool))
    case("SELECT", flags(3, 3), x(3, 3), x(3, 3))
    case("SELECT rows", fed(bools([1, 0, 1])), x(3, 3), x(3, 3))
    case("SELECT_V2", fed(bools([1, 0, 1])), x(3, 3), x(1, 1))
    for dtype in (np.int32, np.int64, np.float16, bool):
        case(f"CAST {np.dtype(dtype)}", fed(f32([-2.7, 0, 0.4, 3.9])), to=out(dtype))
    case("CAST ignores scales", whole(5, low=0, dtype=np.uint8, scale=0.5, zero_point=3))


def convolutions():
    for padding, strides in itertools.product((SAME, VALID), ((1, 1), (2, 3))):
        title = f"{'valid' if padding else 'same'} {strides[0]}x{strides[1]}"
        conv = window("Conv2D", padding, strides, fusedActivationFunction=RELU6)
        case(f"CONV_2D {title}", x(2, 8, 7, 3), normal(4, 3, 2, 3), normal(4), options=conv)
        conv = window("DepthwiseConv2D", padding, strides, depthMultiplier=2)
        inputs = x(2, 8, 7, 3), normal(1, 3, 2, 6), normal(6)
        case(f"DEPTHWISE_CONV_2D {title}", *inputs, options=conv)
        pool = window("Pool2D", padding, strides, filterHeight=3, filterWidth=2)
        for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
            case(f"{name} {title}", x(2, 8, 7, 3), options=pool)
    dilated = {"dilationHFactor": 2, "dilationWFactor": 3}
    conv = window("Conv2D", SAME, (2, 1), **dilated)
    case("CONV_2D dilated", x(1, 8, 9, 2), normal(3, 3, 2, 2), normal(3), options=conv)
    conv = window("DepthwiseConv2D", SAME, (1, 1), **dilated)
    case("DEPTHWISE_CONV_2D dilated", x(1, 8, 9, 2), normal(1, 3, 2, 2), normal(2), options=conv)
    conv = window("Conv2D", SAME, (3, 3))
    case("CONV_2D grouped", x(1, 6, 5, 6), normal(4, 1, 1, 3), normal(4), options=conv)
    image = x(2, 7, 5, 3, dynamic=(0, 1, 2))
    case("CONV_2D dynamic", image, x(4, 2, 2, 3), x(4), options=conv)

    sizes = {
        "same": (SAME, 3, (8, 9)),
        "same odd": (SAME, 4, (7, 7)),
        "same sparse": (SAME, 1, (8, 9)),
        "valid": (VALID, 3, (9, 9)),
        "valid extra": (VALID, 3, (10, 11)),
    }
    for title, (padding, k, size) in sizes.items():
        conv, shape = window("TransposeConv", padding, (2, 3)), i32([2, *size, 5])
        inputs = normal(5, k, k, 2), x(2, 4, 3, 2), normal(5)
        case(f"TRANSPOSE_CONV {title}", shape, *inputs, options=conv)
        case(f"TRANSPOSE_CONV {title} fed", fed(shape), *inputs, options=conv)


def layers():
    dense = options("FullyConnected", fusedActivationFunction=RELU)
    case("FULLY_CONNECTED", x(3, 6), normal(4, 6), normal(4), options=dense)
    case("FULLY_CONNECTED flattens", x(2, 2, 3, dynamic=(0,)), x(4, 6), None, options=dense)
    dense = options("FullyConnected", keepNumDims=True)
    case("FULLY_CONNECTED keeps", x(2, 3, 6), normal(4, 6), options=dense)
    for left, right in itertools.product((False, True), repeat=2):
        product = options("BatchMatMul", adjointLhs=left, adjointRhs=right)
        case(f"BATCH_MATMUL {left} {right}", x(2, 1, 4, 4), x(3, 4, 4), options=product)
    case("L2_NORMALIZATION", fed(normal(3, 5) * f32([[1], [0], [1e-8]])), options=options("L2Norm"))
    norm = options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.75)
    case("LOCAL_RESPONSE_NORMALIZATION", x(2, 2, 3, 7), options=norm)

    kinds = {
        "RESIZE_BILINEAR": "ResizeBilinear",
        "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    }
    for name, kind in kinds.items():
        for mode in ("plain", "alignCorners", "halfPixelCenters"):
            resize = options(kind, **{} if mode == "plain" else {mode: True})
            for size in ([9, 21], [2, 1]):
                case(f"{name} {mode} {size[0]}", x(2, 5, 14, 2), size, options=resize)
        case(f"{name} fed", x(1, 3, 4, 2, dynamic=(1, 2)), fed(i32([7, 6])), options=resize)


def lstm(title, *, coupled=False, peephole=False, project=False, normalise=False, **fields):
    cells, width, batch = 4, 3 if project else 4, 6 if fields.get("timeMajor") else 2

    def gates(*shape, present=True):
        return [normal(*shape) if present and (i or not coupled) else None for i in range(4)]

    def state(length):
        return Tensor(shape=(batch, length), fields={"isVariable": True})

    case(
        f"UNIDIRECTIONAL_SEQUENCE_LSTM {title}",
        *(x(2, 6, 5), *gates(cells, 5), *gates(cells, width)),
        *(*gates(cells, present=peephole)[:3], *gates(cells)),
        *((normal(width, cells), normal(width)) if project else (None, None)),
        *(state(width), state(cells), *gates(cells, present=normalise)),
        options=options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, **fields),
    )


def recurrent():
    lstm("plain")
    lstm("clipped", timeMajor=True, cellClip=0.4)
    lstm("coupled", coupled=True, peephole=True)
    lstm("projected", project=True, peephole=True, projClip=0.7)
    lstm("normalised", normalise=True, peephole=True)
    memory = Tensor(shape=(2, 6 * 4), fields={"isVariable": True})
    given = options("SVDF", rank=2, fusedActivationFunction=TANH)
    case("SVDF", x(2, 5), normal(6, 5), normal(6, 4), normal(3), memory, options=given)


def reductions():
    for name in ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"]:
        case(name, x(2, 3, 4), [-1, 0, 2], options=options("Reducer"))
        case(f"{name} keeps", x(2, 3, 4), 1, options=options("Reducer", keepDims=True))
    case("SUM nothing", x(2, 3), [], options=options("Reducer"))
    case("SUM fed", x(2, 3), fed(i32([1])), options=options("Reducer"), to=out(shape=(2,)))
    case("MEAN int32", whole(5, 4), [1], options=options("Reducer"), to=out(np.int32))
    for name in ("REDUCE_ANY", "REDUCE_ALL"):
        case(name, flags(8, 2), [1], options=options("Reducer"), to=out(bool))
    ties = whole(3, 9, 2, low=0, high=3)
    case("ARG_MAX", ties, -2, options=options("ArgMax", outputType=2), to=out(np.int32))
    case("ARG_MIN", ties, [1], options=options("ArgMin", outputType=4), to=out(np.int64))
    for exclusive, reverse in itertools.product((False, True), repeat=2):
        summing = options("Cumsum", exclusive=exclusive, reverse=reverse)
        case(f"CUMSUM {exclusive} {reverse}", x(2, 5, 3), -2, options=summing)
    case("TOPK_V2", whole(3, 9, low=0, high=4), 4, to=[out(np.int32), out(np.int32)])


def shapes():
    case("RESHAPE", x(2, 3, 4), [4, -1])
    case("RESHAPE options", x(2, 3, 4), options=options("Reshape", newShape=[-1, 2, 2]))
    case("RESHAPE scalar", x(1, 1), [])
    case("RESHAPE fed", x(2, 3, 4), fed(i32([6, 4])))
    case("SQUEEZE", x(1, 3, 1), options=options("Squeeze", squeezeDims=[-1]))
    case("SQUEEZE all", x(1, 3, 1), options=options("Squeeze"))
    case("EXPAND_DIMS", x(2, 3), -2)
    case("TRANSPOSE", x(2, 3, 4), [1, -1, 0])
    case("CONCATENATION", x(2, 3), normal(2, 1), x(2, 2), options=options("Concatenation", axis=-1))
    case("PACK", x(2, 3), x(2, 3), options=options("Pack", valuesCount=2, axis=-2))
    case("UNPACK", x(3, 2, 4), options=options("Unpack", num=2, axis=-2), to=[out(), out()])
    case("SPLIT", -1, x(2, 6), options=options("Split", numSplits=2), to=[out(), out()])
    splitting = options("SplitV", numSplits=2)
    case("SPLIT_V", x(2, 6), [2, 4], 1, options=splitting, to=[out(), out()])
    case("SPLIT_V rest", x(2, 6), [-1, 1], 1, options=splitting, to=[out(), out()])
    case("TILE", x(2, 3), [2, 3])
    case("BROADCAST_TO", x(3, 1), [2, 3, 4])
    case("BROADCAST_ARGS", fed(i32([2, 1, 4])), fed(i32([3, 1])), to=out(np.int32))
    case("FILL", fed(i32([2, 3])), np.float32(1.5))
    case("RANGE", fed(i32(7)), -2, -3, to=out(np.int32))
    case("SHAPE", x(2, 3, dynamic=(0,)), options=options("Shape", outType=2), to=out(np.int32))
    case("RANK", x(2, 3), to=out(np.int32))
    case("DEPTH_TO_SPACE", x(2, 2, 3, 8), options=options("DepthToSpace", blockSize=2))
    case("SPACE_TO_DEPTH", x(2, 4, 6, 3), options=options("SpaceToDepth", blockSize=2))
    case("SPACE_TO_BATCH_ND", x(2, 3, 4, 2), [2, 3], [[1, 0], [0, 2]])
    case("SPACE_TO_BATCH_ND 1-D", x(2, 5, 2, dynamic=(0, 1)), [3], [[1, 0]])
    case("BATCH_TO_SPACE_ND", x(12, 2, 3, 2), [2, 3], [[1, 0], [0, 2]])
    case("BATCH_TO_SPACE_ND 1-D", x(6, 2, 2, dynamic=(0, 1)), [3], [[0, 1]])
    paddings = [[0, 1], [2, 0], [1, 3]]
    case("PAD", x(2, 3, 4), paddings)
    case("PAD fed", x(2, 3, 4), fed(i32(paddings)))
    case("PADV2", x(2, 3, 4), paddings, f32([2.5]))
    for mode in (0, 1):
        case(f"MIRROR_PAD {mode}", x(2, 3, 4), paddings, options=options("MirrorPad", mode=mode))


def indexing():
    case("SLICE", x(3, 4, 5), [1, 0, 2], [2, -1, 1])
    case("SLICE fed", x(3, 4, 5), fed(i32([1, 0, 2])), fed(i32([2, -1, 1])))
    case("REVERSE_V2", x(2, 3, 4), [1, 2])
    slices = {
        "plain": ([1, -3, 0], [3, 99, -1], [1, 2, 1], {}),
        "backwards": ([2, 0, -1], [0, 0, -99], [-1, -2, -3], {"beginMask": 2, "endMask": 2}),
        "shrink": ([-1, 1, 2], [0, 3, 0], [1, 1, 1], {"shrinkAxisMask": 5}),
        "short": ([1], [2], [1], {"endMask": 1}),
        "ellipsis": ([0, 0, 1], [0, 0, 4], [1, 1, 2], {"newAxisMask": 1, "ellipsisMask": 2}),
        "new axis": ([1, 0, 1], [2, 0, 3], [1, 1, 1], {"newAxisMask": 2, "shrinkAxisMask": 1}),
        "offset": ([1, -3, 2], [2, 2, 1], [1, 1, 1], {"offset": True}),
    }
    for title, (begin, end, strides, masks) in slices.items():
        masked = options("StridedSlice", **masks)
        case(f"STRIDED_SLICE {title}", x(3, 4, 5), begin, end, strides, options=masked)
        if title != "offset":  # which crashes LiteRT when its bounds are fed
            bounds = fed(i32(begin)), fed(i32(end))
            case(f"STRIDED_SLICE {title} fed", x(3, 4, 5), *bounds, strides, options=masked)
    for axis, batch in ((0, 0), (-1, 0), (1, 1), (2, 1), (2, -1)):
        gather = options("Gather", axis=axis, batchDims=batch)
        case(f"GATHER {axis} {batch}", x(2, 3, 4), whole(2, 5, low=0, high=2), options=gather)
    case("GATHER_ND", x(3, 4, 5), whole(2, 3, 2, low=0, high=3))
    case("EMBEDDING_LOOKUP", whole(5, low=0, high=4), normal(4, 3))
    case("SCATTER_ND", fed(i32([[1], [3], [1]])), x(3, 2), [4, 2])
    case("WHERE", flags(3, 4), to=out(np.int64))

    indices = fed(i32([[0, -1, 3], [4, -4, 2]]))
    for axis, dtype in ((-1, np.float32), (0, np.int8), (1, np.bool_), (2, np.int64)):
        values = dtype(5), dtype(0 if dtype is np.bool_ else -2)
        hot = options("OneHot", axis=axis)
        case(f"ONE_HOT {axis}", indices, 4, *values, options=hot, to=out(dtype))
    hot = options("OneHot", axis=-1)
    case("ONE_HOT scalar", fed(i64(2)), 4, f32(1), f32(0), options=hot)
    case("ONE_HOT no depth", indices, 0, f32(1), f32(0), options=hot)
    case("ONE_HOT fed", indices, fed(i32([5])), fed(f32([2])), fed(f32([3])), options=hot)


def quantised():
    for dtype, zero in ((np.int8, -5), (np.uint8, 123)):
        name, limits = np.dtype(dtype).name, np.iinfo(dtype)

        def q(*shape, scale=0.02, dtype=dtype, zero=zero, limits=limits):
            data = rng.integers(limits.min, limits.max + 1, shape).astype(dtype)
            return fed(data, scale=scale, zero_point=zero)

        def y(scale=0.02, dtype=dtype, zero=zero):
            return out(dtype, scale=scale, zero_point=zero)

        def layer(*shape, axis=0, dtype=dtype):
            """Weights and a bias: per channel for int8, per tensor for uint8."""
            signed, channels = dtype is np.int8, shape[axis]
            scale = rng.uniform(0.002, 0.01, channels if signed else 1)
            data = (rng.integers(-127, 128, shape) + (0 if signed else 128)).astype(dtype)
            bias = Tensor(i32(rng.integers(-9000, 9000, channels)), scale=0.02 * scale)
            return Tensor(data, scale=scale, zero_point=0 if signed else 128, axis=axis), bias

        case(f"QUANTIZE {name}", fed(2 * normal(4, 5)), to=y())
        case(f"QUANTIZE {name} again", q(4, 5), to=out(np.int8, scale=0.03, zero_point=7))
        case(f"DEQUANTIZE {name}", q(4, 5))
        conv = window("Conv2D", SAME, (2, 2), fusedActivationFunction=RELU)
        case(f"CONV_2D {name}", q(2, 5, 5, 3), *layer(4, 3, 3, 3), options=conv, to=y(0.05))
        conv = window("DepthwiseConv2D", SAME, (1, 1), depthMultiplier=1)
        inputs = q(2, 5, 5, 3), *layer(1, 3, 3, 3, axis=3)
        case(f"DEPTHWISE_CONV_2D {name}", *inputs, options=conv, to=y(0.05))
        conv, (w, bias) = window("TransposeConv", SAME, (2, 2)), layer(4, 3, 3, 3)
        inputs = [1, 6, 6, 4], w, q(1, 3, 3, 3), bias
        case(f"TRANSPOSE_CONV {name}", *inputs, options=conv, to=y(0.05))
        dense = options("FullyConnected")
        case(f"FULLY_CONNECTED {name}", q(3, 8), *layer(5, 8), options=dense, to=y(0.05))
        if dtype is np.int8:
            w = Tensor(np.arange(-60, 60, 3, dtype).reshape(5, 8), scale=0.01, zero_point=0)
            adjoint = options("BatchMatMul", adjointRhs=True)
            case(
                "BATCH_MATMUL int8",
                fed(w.data[None], scale=0.02, zero_point=zero),
                w,
                options=adjoint,
                to=y(0.05),
            )
        case(f"ADD {name}", q(4, 5), q(5, scale=0.01), options=options("Add"), to=y(0.03))
        case(f"MEAN {name}", q(2, 4, 4, 3), [1, 2], options=options("Reducer"), to=y(0.01))
        case(f"PAD {name}", q(2, 3), [[1, 0], [0, 2]], to=y())
        case(f"LESS {name}", q(4, 5), q(5, scale=0.013), to=out(bool))
        case(f"CONCATENATION {name}", q(2, 3), q(1, 3), options=options("Concatenation"), to=y())
        probabilities = out(dtype, scale=1 / 256, zero_point=limits.min)
        case(f"SOFTMAX {name}", q(3, 5), options=options("Softmax", beta=1.0), to=probabilities)
    joining = options("Concatenation")
    case("CONCATENATION rescales", q(2, 3, scale=0.01), q(1, 3), options=joining, to=y())
    case("QUANTIZE int16", x(4, 5), to=out(np.int16, scale=1e-4))
    rows = rng.integers(-127, 128, (4, 6)).astype(np.int8)
    case("EMBEDDING_LOOKUP int8", whole(5, low=0, high=4), Tensor(rows, scale=[1, 2, 3, 4]))
    mislabelled = Tensor(rows.view(np.uint8), scale=0.5)
    case("EMBEDDING_LOOKUP legacy uint8", whole(5, low=0, high=4), mislabelled)


def stored_weights():
    CASES["DEQUANTIZE float16"] = net = Net()
    net.add("MUL", x(3, 4), net.add("DEQUANTIZE", normal(4).astype(np.float16)))

    def dense_level(size):
        return table("DimensionMetadata", denseSize=size)

    def sparse_level(kind, segments, indices):
        code = {"Int32Vector": 1, "Uint16Vector": 2, "Uint8Vector": 3}[kind]
        level = table("DimensionMetadata", format=1, arraySegmentsType=code, arrayIndicesType=code)
        level.arraySegments = table(kind, values=segments)
        level.arrayIndices = table(kind, values=indices)
        return level

    rows = [dense_level(4), sparse_level("Int32Vector", [0, 2, 2, 3, 5], [0, 5, 2, 1, 3])]
    blocks = [dense_level(2), sparse_level("Uint8Vector", [0, 1, 3], [1, 0, 1])]
    blocks += [dense_level(2), dense_level(3)]
    for title, count, levels, blocked in (("rows", 5, rows, None), ("blocks", 18, blocks, [0, 1])):
        layout = table("SparsityParameters", blockMap=blocked, dimMetadata=levels)
        layout.traversalOrder = list(range(len(levels)))
        CASES[f"DENSIFY {title}"] = net = Net()
        weights = Tensor(normal(count), shape=(4, 6), fields={"sparsity": layout})
        net.add("ADD", x(4, 6), net.add("DENSIFY", weights, to=out(shape=(4, 6))))


for family in (activations, arithmetic, convolutions, layers, recurrent, reductions, shapes):
    family()
for family in (indexing, quantised, stored_weights):
    family()
