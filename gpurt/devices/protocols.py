"""What each kernel does. `cpu/NAME.py` and `cuda/NAME.py` both implement `Kernels.NAME`.

Kernels are the few things that numpy and CuPy cannot express well: Numba loops on one side, CUDA on
the other. `plain/NAME.py` stands in for the CPU's until they have been compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

    from gpurt.devices import Array, Namespace
    from gpurt.devices.attention import ScoreMod, Tokens
    from gpurt.devices.epilogue import Activation, Epilogue
    from gpurt.devices.formula import Formula
    from gpurt.devices.integers import IntegerLayer, Run
    from gpurt.devices.normalization import Normalization, Normalized
    from gpurt.devices.packed import PackedMatrix
    from gpurt.devices.recurrent import Recurrence, TimeStep
    from gpurt.ml.columns import PackedColumns
    from gpurt.ml.counters import Counters
    from gpurt.ml.forest import Forest
    from gpurt.ml.keys import LookupTable
    from gpurt.ml.linear_leaves import LinearLeaves
    from gpurt.ml.scoring import Scoring
    from gpurt.ml.tours import Tours
    from gpurt.ml.vocabulary import Strings, Vocabulary
    from gpurt.types import TensorType
    from gpurt.windows import Window


class AttentionKernels(Protocol):
    def attend(self, xp: Namespace, q: Array, k: Array, v: Array, score_mod: ScoreMod) -> Array:
        """The weighted values for each query. The arrays have one dtype, and none is empty."""

    def weigh(self, xp: Namespace, products: Array, score_mod: ScoreMod, dtype: np.dtype) -> Array:
        """The weights that follow from products of queries and keys."""


class ColumnsKernels(Protocol):
    def prepare(
        self, xp: Namespace, packed: PackedColumns, sources: Sequence[TensorType], dtype: np.dtype
    ) -> Callable[[Sequence[Array], int], Array]:
        """The function from the inputs, each `[rows, its width]`, and `rows` to the matrix."""


class ConvolutionKernels(Protocol):
    WORKSPACE_BYTES: int  # the most to unfold at once

    def working_dtype(self, dtype: np.dtype) -> np.dtype: ...
    def dense(self, xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue) -> Array:
        """Convolve with `w`, of shape [groups, filters of a group, channels of a group, taps]."""

    def depthwise(
        self, xp: Namespace, x: Array, w: Array, window: Window, epilogue: Epilogue
    ) -> Array:
        """Convolve with `w`, of shape [channels, filters of a channel, taps]."""

    def fold(self, xp: Namespace, columns: Array, window: Window, out: Array) -> None:
        """Add `columns` [plane, tap, position] to the pixels of `out` [plane, pixel] under them."""


class CopyKernels(Protocol):
    def concatenate(self, xp: Namespace, arrays: Sequence[Array], axis: int) -> Array:
        """`numpy.concatenate` for arrays of one dtype; the result is new and dense."""

    def append(self, xp: Namespace, past: Array, new: Array, ends: Array, capacity: int) -> Array:
        """A new cache [batch, heads, capacity, width]: some of `past`, then `new`, then zeros.

        In each sample `new` stops at its int64 in `ends`, which fails the run if it leaves a gap.
        """

    def pad(
        self,
        xp: Namespace,
        x: Array,
        shape: Sequence[int],
        place: tuple[slice, ...],
        value: Array | None,
    ) -> Array:
        """A new array of a scalar `value`, or else zeros or empty strings, with `x` at a place."""


class CountersKernels(Protocol):
    def prepare(self, xp: Namespace, counters: Counters) -> Callable[[Array, Array], Array]:
        """From rows of int32 hashes and of float32 numbers, to the numbers and then the values."""


class DeterminantKernels(Protocol):
    def determinants(self, xp: Namespace, matrices: Array) -> Array:
        """Of a contiguous stack of float64 matrices, which may be overwritten."""


class DistancesKernels(Protocol):
    def distances(self, xp: Namespace, x: Array, points: Array, power: float) -> Array:
        """`sum(abs(x[i] - points[:, j]) ** power)` at `[i, j]`, for contiguous inputs."""


class ElementwiseKernels(Protocol):
    def astype(self, xp: Namespace, x: Array, dtype: Any) -> Array:
        """`x` as another numpy dtype, with the same result on both devices; see `Term.astype`."""

    def evaluator(self, formula: Formula, spare: tuple[int, ...] = ()) -> Callable[..., Array]:
        """The formula as a function of `xp` and arrays. It may overwrite the `spare` inputs."""


class FftKernels(Protocol):
    def fft(self, xp: Namespace, x: Array, length: int) -> Array: ...
    def ifft(self, xp: Namespace, x: Array, length: int) -> Array: ...
    def rfft(self, xp: Namespace, x: Array, length: int) -> Array:
        """The first `length // 2 + 1` frequencies of a real signal."""

    def irfft(self, xp: Namespace, x: Array, length: int) -> Array:
        """The real signal with these first frequencies."""


class ForestKernels(Protocol):
    def prepare(self, xp: Namespace, forest: Forest) -> Callable[[Array], Array]:
        """The function from `[rows, features]` to raw scores `[parts, rows, targets]`."""


class GatherKernels(Protocol):
    def checked(self, xp: Namespace, indices: Array, length: int) -> Array:
        """The indices as int64, from 0 to `length - 1`, even where the run is going to fail."""

    def take(self, xp: Namespace, data: Array, indices: Array, axis: int) -> Array:
        """`numpy.take`, with an array as the result even at rank 0."""

    def take_along(self, xp: Namespace, data: Array, indices: Array) -> Array:
        """`data[i, indices[i, j, k], k]` at `[i, j, k]`. The indices' outer axes may broadcast."""


class GemmKernels(Protocol):
    def matmul(self, xp: Namespace, a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
        """`a @ b`, in `dtype` if that is wider than theirs. Integers are exact, and wrap around."""

    def layer(
        self, xp: Namespace, x: Array, weights: Array, bias: Array, activation: Activation
    ) -> Array:
        """The float32 `activation(x @ weights + bias)`."""


class GroupedGemmKernels(Protocol):
    def matmul(
        self,
        xp: Namespace,
        x: Array,
        weights: Array,
        picks: Array,
        bias: Array | None,
        message: str,
    ) -> Array:
        """`x[m] @ weights[picks[m, i]] + bias[picks[m, i]]`; a bad pick fails with `message`."""


class IntegerLayersKernels(Protocol):
    def prepare(self, xp: Namespace, layer: IntegerLayer) -> Run:
        """Pack the weights, which may have any strides, and give `run(x, scale, zero, window)`.

        `x` is int8 or uint8, and not empty: `[..., channels]` if `window` is None, or else an
        image, whose padding counts as the zero point. That has the dtype of `x`, the scale is
        float32, and both are arrays of rank 0 on the device.
        """


class LinearKernels(Protocol):
    def gather_scores(
        self, xp: Namespace, x: Array, numbers: int, offsets: Array, weights: Array
    ) -> Array:
        """Scores for rows of `numbers` numbers and then codes, in double.

        Number `j` is multiplied by row `j` of `weights`; code `j` picks row `offsets[j] + code`.
        """

    def leaf_scores(
        self, xp: Namespace, x: Array, leaves: Array, models: LinearLeaves, targets: int
    ) -> Array:
        """`[rows, targets]` sums, in double, of the models in `[rows, trees]` of int32 `leaves`.

        Leaves are counted within their trees, and tree `t` votes for target `t % targets`.
        """


class LinearAttentionKernels(Protocol):
    def recur(
        self,
        xp: Namespace,
        tokens: Tokens,
        scale: float,
        state: Array,
        y: Array,
        history: Array | None,
    ) -> None:
        """Advance `state`, and fill `y` and `history`."""


class LookupKernels(Protocol):
    def prepare(self, xp: Namespace, table: LookupTable) -> Callable[[Array], Array]: ...


class NormalizeKernels(Protocol):
    def normalize(self, xp: Namespace, x: Array, how: Normalization) -> Normalized: ...


class OneHotKernels(Protocol):
    def scatter(
        self, xp: Namespace, indices: Array, depth: int, axis: int, values: Array, lowest: int
    ) -> Array:
        """Insert an axis of `depth`, with `values[1]` at each index and `values[0]` elsewhere.

        `indices` are int32 or int64. Those from `lowest` to -1 count from the end.
        """


class PackedGemmKernels(Protocol):
    def matmul(self, xp: Namespace, x: Array, weights: PackedMatrix, bias: Array | None) -> Array:
        """`x @ weights + bias`, for a matrix that is not empty and has the dtype of the scales."""


class PoolingKernels(Protocol):
    def maximum(
        self, xp: Namespace, x: Array, window: Window, lowest: float, with_indices: bool
    ) -> tuple[Array, Array | None]:
        """Each window's first greatest value, a NaN above all, and its index in flat `x`.

        A window that holds only padding gives `lowest` and -1.
        """

    def average(self, xp: Namespace, x: Array, window: Window, count_padding: bool) -> Array: ...
    def norm(self, xp: Namespace, x: Array, window: Window, p: float) -> Array: ...


class QuantizeKernels(Protocol):
    def over_range(self, xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
        """DynamicQuantizeLinear: the uint8 codes of float32 `x`, their scale and zero point."""


class RandomKernels(Protocol):
    def uniform(self, xp: Namespace, shape: tuple[int, ...], key: tuple[int, int]) -> Array:
        """float64 in [0, 1), for a key of two 64-bit words."""


class RecurrentKernels(Protocol):
    def all_steps(self, xp: Namespace, layer: Recurrence) -> list[Array] | None:
        """The output and the last states, or None if the layer is better run step by step."""

    def rnn_step(self, xp: Namespace, step: TimeStep, recurrent: Array) -> None: ...
    def gru_reset(self, xp: Namespace, step: TimeStep, recurrent: Array) -> Array:
        """The state times the reset gate. `recurrent` covers the update and reset gates."""

    def gru_step(
        self, xp: Namespace, step: TimeStep, recurrent: Array, candidate: Array | None, bias: Array
    ) -> None:
        """`candidate` is the reset state's share of the last gate.

        Without it, the reset applies to that gate's part of `recurrent`, plus `bias`.
        """

    def lstm_step(
        self,
        xp: Namespace,
        step: TimeStep,
        recurrent: Array,
        cell: Array,
        peepholes: Array | None,
        coupled: bool,
    ) -> None:
        """Also update `cell`. If `coupled`, the forget gate is one minus the input gate."""


class ReduceKernels(Protocol):
    def fold(self, xp: Namespace, x: Array, how: str) -> Array:
        """`how` is "add", "mul", "max", "min" or, for floats, "mean". The dtype is kept."""

    def position(self, xp: Namespace, x: Array, how: str, last: bool) -> Array:
        """Where the first or last "max" or "min" is. NaN beats every number."""


class RegionsKernels(Protocol):
    def align(
        self, xp: Namespace, x: Array, regions: Sequence[Array], use_max: bool, y: Array
    ) -> None:
        """Fill `y` by RoiAlign. `regions` are images, then starts, bins and samples as (x, y)."""

    def maximum(
        self, xp: Namespace, x: Array, images: Array, rows: Array, columns: Array, y: Array
    ) -> None:
        """Fill `y` with each bin's maximum, or 0. Spans are [region, bin, first or end]."""

    def suppress(
        self, xp: Namespace, boxes: Array, scores: Array, eligible: Array, most: int, overlap: float
    ) -> Array:
        """The boxes that survive, best first, as [image, class, `most`], filled up with -1.

        A box is its two low coordinates, then its two high ones.
        """


class ResamplingKernels(Protocol):
    def along_axis(
        self, xp: Namespace, x: Array, indices: np.ndarray, weights: np.ndarray
    ) -> Array:
        """`y[a, i, b] = sum(weights[i] * x[a, indices[i], b])`, from tables on the host.

        A tap of weight zero is skipped, so that an infinity does not spread to its neighbours.
        """

    def at_points(self, xp: Namespace, x: Array, indices: Array, weights: Array) -> Array:
        """`y[n, c, i] = sum(weights[:, n, i] * x[n, c, indices[:, n, i]])`, skipping zeros.

        The indices lie on the device, and within the axis.
        """


class ScatterKernels(Protocol):
    def scatter(
        self, xp: Namespace, rows: Array, targets: Array, updates: Array, how: str
    ) -> Array:
        """A copy in which row `targets[i]`, which must exist, has been combined with `updates[i]`.

        `how` is "add", "mul", "max", "min", or "none" to replace.
        """


class ScoresKernels(Protocol):
    def prepare(self, xp: Namespace, scoring: Scoring) -> Callable[[Array], tuple[Array, ...]]:
        """From raw scores `[parts, rows, width]` to the labels, if any, and the scores."""


class ShapleyKernels(Protocol):
    def prepare(self, xp: Namespace, tours: Tours) -> Callable[[Array], Array]:
        """From `[rows, features]` to SHAP values `[rows, targets, features + 1]`, the bias last."""


class SoftmaxKernels(Protocol):
    def softmax(self, xp: Namespace, x: Array, log: bool = False) -> Array:
        """Softmax, or its logarithm, along the middle one of three axes."""


class SvmKernels(Protocol):
    BLOCK_ELEMENTS: int  # of the kernel matrix, at a time

    def radial_basis(self, xp: Namespace, x: Array, vectors: Array, gamma: float) -> Array:
        """`exp(-gamma |x - v|**2)` for each row and each column of `vectors`.

        Differences are taken directly: an expanded square cancels on unscaled features.
        """

    def vote(self, xp: Namespace, decisions: Array, labels: Array) -> Array:
        """The label that wins the most pairs; a positive decision goes to a pair's first class."""

    def couple(self, xp: Namespace, pairwise: Array, classes: int) -> Array:
        """Class probabilities from pairwise ones, with libsvm's stopping rule.

        The second method of Wu, Lin and Weng (2004): minimise p'Qp one coordinate at a time.
        """


class TopKKernels(Protocol):
    def top_k(self, xp: Namespace, x: Array, k: int, largest: bool) -> tuple[Array, Array]:
        """The values and their indices, best first, for 0 < k <= the length of a row.

        Ties keep their order, and NaN is larger than any number.
        """


class VocabularyKernels(Protocol):
    def prepare(self, xp: Namespace, vocabulary: Vocabulary) -> Callable[[Strings, Array], None]:
        """A function that writes the codes of host strings to a contiguous int32 array."""


class Kernels:
    """One device's kernels. Each is imported when it is first used, since Numba loads slowly."""

    attention: AttentionKernels
    columns: ColumnsKernels
    convolution: ConvolutionKernels
    copy: CopyKernels
    counters: CountersKernels
    determinant: DeterminantKernels
    distances: DistancesKernels
    elementwise: ElementwiseKernels
    fft: FftKernels
    forest: ForestKernels
    gather: GatherKernels
    gemm: GemmKernels
    grouped_gemm: GroupedGemmKernels
    integer_layers: IntegerLayersKernels
    linear: LinearKernels
    linear_attention: LinearAttentionKernels
    lookup: LookupKernels
    normalize: NormalizeKernels
    one_hot: OneHotKernels
    packed_gemm: PackedGemmKernels
    pooling: PoolingKernels
    quantize: QuantizeKernels
    random: RandomKernels
    recurrent: RecurrentKernels
    reduce: ReduceKernels
    regions: RegionsKernels
    resampling: ResamplingKernels
    scatter: ScatterKernels
    scores: ScoresKernels
    shapley: ShapleyKernels
    softmax: SoftmaxKernels
    svm: SvmKernels
    top_k: TopKKernels
    vocabulary: VocabularyKernels

    def __init__(self, package: str, otherwise: Kernels | None = None) -> None:
        """`otherwise` has the kernels that the package lacks."""
        self._package, self._otherwise = package, otherwise

    if TYPE_CHECKING:  # a kernel that either device lacks, or spells differently, fails here
        from gpurt.devices.cpu import (
            attention, columns, convolution, copy, counters, determinant, distances, elementwise,
            fft, forest, gather, gemm, grouped_gemm, integer_layers, linear, linear_attention,
            lookup, normalize, one_hot, packed_gemm, pooling, quantize, random, recurrent, reduce,
            regions, resampling, scatter, scores, shapley, softmax, svm, top_k, vocabulary,
        )  # fmt: skip
        from gpurt.devices.cuda import (
            attention, columns, convolution, copy, counters, determinant, distances, elementwise,
            fft, forest, gather, gemm, grouped_gemm, integer_layers, linear, linear_attention,
            lookup, normalize, one_hot, packed_gemm, pooling, quantize, random, recurrent, reduce,
            regions, resampling, scatter, scores, shapley, softmax, svm, top_k, vocabulary,
        )  # fmt: skip
        from gpurt.devices.plain import (
            attention, columns, convolution, counters, distances, elementwise, forest, gemm,
            integer_layers, linear, lookup, normalize, pooling, quantize, recurrent, resampling,
            scores, softmax, svm, top_k, vocabulary,
        )  # fmt: skip
    else:

        def __getattr__(self, name: str) -> Any:
            if name not in Kernels.__annotations__:
                raise AttributeError(name)
            module = f"{self._package}.{name}"
            if self._otherwise and not find_spec(module):
                return vars(self).setdefault(name, getattr(self._otherwise, name))
            return vars(self).setdefault(name, import_module(module))
