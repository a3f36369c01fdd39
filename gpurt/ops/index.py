"""Which files register each operator, so that a model imports only those that it needs.

A name that is not listed is looked for in every file, which is slower but just as right.
"""

from __future__ import annotations

import functools
import importlib

from gpurt import ops

# `python tests/ops/test_index.py` writes this table.
FILES = {
    "activations": """Celu Elu GeGLU Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu
        Shrink Sigmoid Softplus Softsign SwiGLU Swish ThresholdedRelu""",
    "arithmetic": """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Clip Cos Cosh Div Erf Exp Expm1
        Floor Log Log1p Max Mean Min Mod Mul Neg Pow Reciprocal Round Sign Sin Sinh Sqrt Sub Sum Tan
        Tanh""",
    "attention": "Attention FusedAttention",
    "caches": "Append CacheAttention TokenPlaces",
    "casts": "BitCast Cast CastLike",
    "channel_norms": "BatchNormalization LRN",
    "control": "Identity If Loop Scan",
    "convolution": "CausalConvWithState Col2Im Conv ConvTranspose FusedConv",
    "detection": "MaxRoiPool NonMaxSuppression RoiAlign",
    "dimensions": "Dimensions",
    "distances": "CDist Distances",
    "early_norms": "LayerNormalization SimplifiedLayerNormalization",
    "einsum": "Einsum",
    "embeddings": "EmbedLayerNormalization QEmbedLayerNormalization",
    "experimental": """Affine Crop CropImage DynamicSlice ImageScaler MeanVarianceNormalization
        ParametricSoftplus Scale ScaledTanh ThresholdedRelu""",
    "fills": "ConstantOfShape EyeLike Range",
    "fused_layers": "FusedConv FusedGemm FusedMatMul TransposeMatMul",
    "gathering": "Gather GatherElements GatherND ReverseSequence",
    "gelus": "BiasGelu FastGelu Gelu QuickGelu",
    "gguf": "DequantizePacked",
    "group_query": "GroupQueryAttention",
    "hashing": "MurmurHash3",
    "images": "ImageDecoder",
    "integer_layers": "IntegerLayer",
    "key_masks": "KeyMask",
    "legacy_broadcast": "Add And Div Equal Greater Less Mul Or PRelu Pow Sub Xor",
    "linear_attention": "LinearAttention",
    "logic": """And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Equal Greater GreaterOrEqual
        IsInf IsNaN Less LessOrEqual Not Or Where Xor""",
    "masks": "Compress NonZero",
    "matmul": "Det Gemm GroupedMatMul Layer MatMul MatMulInteger QLinearMatMul",
    "ml.counters": "CityHash Counters",
    "ml.curves": "NormalQuantile Ufunc YeoJohnson",
    "ml.encoders": """CategoryMapper Encode Indicator Indicators LabelEncoder Lookup OneHotEncoder
        Take Truncate""",
    "ml.interpolation": "Interpolate",
    "ml.linear": "Linear LinearClassifier LinearRegressor",
    "ml.linear_leaves": "LinearLeaves",
    "ml.maps": "CastMap DictVectorizer ZipMap",
    "ml.preprocessing": """ArrayFeatureExtractor Binarizer Checked Columns ExceedsInteger
        FeatureVectorizer Featurewise Imputer Normalizer ReplaceIntegers Scaler""",
    "ml.shapley": "Shapley",
    "ml.svm": "SVMClassifier SVMRegressor SupportVectors",
    "ml.trees": "Forest TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
    "multi_head": "HeadAttention MultiHeadAttention",
    "narrow": "Widen",
    "ngrams": "CountNgrams TfIdfVectorizer TokenCodes",
    "normalization": """GroupNormalization InstanceNormalization LayerNormalization LogSoftmax
        LpNormalization MeanVarianceNormalization Normalize RMSNormalization Softmax""",
    "one_hot": "OneHot",
    "packed_gather": "GatherBlockQuantized",
    "packed_matmul": "MatMulNBits",
    "packing": "Pack Unpack",
    "padding": "CenterCropPad Pad",
    "pooling": "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool MaxUnpool",
    "quantize": "DequantizeLinear DynamicQuantizeLinear QuantizeLinear",
    "quantized_arithmetic": "QLinearAdd QLinearMul",
    "quantized_convolution": "ConvInteger QLinearConv",
    "quantized_forms": """DequantizeLinear DynamicQuantizeMatMul MatMulIntegerToFloat QLinearWhere
        QuantizeLinear""",
    "quantized_layers": """DynamicQuantizeLSTM QGemm QLinearAveragePool QLinearConcat
        QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid QLinearSoftmax""",
    "random": """Bernoulli Dropout Multinomial OnesLike RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike TrainingDropout""",
    "rearranging": "DepthToSpace SpaceToDepth Tile Trilu",
    "recurrent": "GRU LSTM RNN",
    "reductions": """ArgMax ArgMin CumProd CumSum Hardmax LogCumSumExp ReduceL1 ReduceL2
        ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ReduceSumSquare""",
    "resize": "Resize Upsample",
    "rotary": "RotaryEmbedding",
    "rotary_tables": "Angles RotaryEmbedding Rotate",
    "rules": "Elementwise",
    "scattering": "Scatter ScatterElements ScatterND TensorScatter",
    "self_attention": "Attention QAttention",
    "sequences": """ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt
        SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
        SplitToSequence""",
    "shapes": "Expand Flatten Reshape Shape Size Squeeze Transpose Unsqueeze",
    "signal": "BlackmanWindow DFT HammingWindow HannWindow MelWeightMatrix STFT",
    "skip_norms": "SkipLayerNormalization SkipSimplifiedLayerNormalization Statistics",
    "slicing": "Concat Slice Split",
    "sorting": "TopK Unique",
    "strings": "RegexFullMatch StringConcat StringNormalizer StringSplit Tokenizer",
    "training": "Adagrad Adam Momentum NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    "views": "View",
    "warping": "AffineGrid DeformConv GridSample",
}


def import_for(name: str) -> None:
    """Import the files that register this name, in any domain."""
    if name not in _files_by_name():
        import_all()
    for file in _files_by_name().get(name, ()):
        importlib.import_module(f"{ops.__name__}.{file}")


@functools.cache
def import_all() -> None:
    import pkgutil

    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)


@functools.cache
def _files_by_name() -> dict[str, list[str]]:
    files: dict[str, list[str]] = {"Constant": []}  # importers make a value of it
    for file, names in FILES.items():
        for name in names.split():
            files.setdefault(name, []).append(file)
    return files
