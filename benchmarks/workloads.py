"""The models and feeds of one run: built in, or read from the user's folders."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from benchmarks import answers, resnet_model, transformer_model
from benchmarks.builder import Feeds
from benchmarks.tabular_models import RECIPES

NETWORKS = ("minilm", "minilm-int8", "minilm-float16", "resnet50")
SINGLE_OPERATORS = ("one_hot", "label_encoder")
SIZED = ("integer_keys", "string_keys", "tree_nodes", "graph_nodes")
ONLY_NATIVE = ("counters", "histogram")
NAMES = (*RECIPES, *NETWORKS, *SINGLE_OPERATORS, *SIZED, *ONLY_NATIVE, "int4")

TINY_SCALE = 0.05  # below it, the built-in networks shrink too
TINY_ENCODER = transformer_model.Sizes(2, 32, 4, 64, vocabulary=100, positions=128)
SENTENCE_TOKENS = 32


@dataclass(frozen=True)
class Workload:
    name: str
    model: bytes
    feeds: Callable[[int], Feeds]  # for a number of rows

    @property
    def check(self) -> answers.Check:
        narrow = self.name.endswith(("-int8", "-float16"))
        return answers.check_roughly if narrow else answers.check


@dataclass(frozen=True)
class Settings:
    threads: int
    scale: float = 1.0
    names: Collection[str] = NAMES
    folders: Sequence[Path] = ()  # of stand-ins for built-in models
    networks: Sequence[Path] = ()  # more models, each in a folder with its inputs

    @property
    def tiny(self) -> bool:
        return self.scale < TINY_SCALE

    @property
    def encoder_sizes(self) -> transformer_model.Sizes:
        return TINY_ENCODER if self.tiny else transformer_model.MINILM

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def folder(self, name: str) -> Path | None:
        """Where a model of the user's stands in for the built-in one."""
        candidates = (folder / name for folder in self.folders)
        return next((found for found in candidates if (found / "model.onnx").is_file()), None)

    def workload(self, name: str) -> Workload:
        if folder := self.folder(name):
            return _read(name, folder)
        if name == "minilm-int8":
            return _quantised(name, encoder(self.encoder_sizes))
        if name.startswith("minilm"):
            dtype = np.float16 if name.endswith("-float16") else np.float32
            return replace(encoder(self.encoder_sizes, dtype), name=name)
        return _resnet(self.tiny) if name == "resnet50" else tabular(name)


@functools.cache
def tabular(name: str) -> Workload:
    return Workload(name, RECIPES[name].model().SerializeToString(), RECIPES[name].feeds)


def encoder(sizes: transformer_model.Sizes, dtype: type = np.float32) -> Workload:
    model = transformer_model.build(sizes, dtype).SerializeToString()
    return Workload(
        "minilm",
        model,
        functools.partial(transformer_model.feeds, tokens=SENTENCE_TOKENS, sizes=sizes),
    )


def _quantised(name: str, workload: Workload) -> Workload:
    """As onnxruntime's tool writes it: 8-bit weights, and activations quantised in each run."""
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(onnx.load_from_string(workload.model), path := Path(folder, "model.onnx"))
        return replace(workload, name=name, model=path.read_bytes())


def _resnet(tiny: bool) -> Workload:
    model = resnet_model.build_resnet((1, 1), 8, 32, 10) if tiny else resnet_model.build_resnet()
    feeds = functools.partial(resnet_model.resnet_feeds, image_size=32 if tiny else 224)
    return Workload("resnet50", model.SerializeToString(), feeds)


def _read(name: str, folder: Path) -> Workload:
    feeds = functools.partial(repeat, sample_in(folder))
    return Workload(name, (folder / "model.onnx").read_bytes(), feeds)


def model_in(folder: Path) -> Path:
    return path if (path := folder / "model.tflite").exists() else folder / "model.onnx"


def sample_in(folder: Path) -> Feeds:
    with np.load(folder / "inputs.npz") as saved:
        return {k: x.astype(object) if x.dtype.kind == "U" else x for k, x in saved.items()}


def repeat(sample: Feeds, rows: int) -> Feeds:
    """The sample's rows, over and over until there are enough."""
    return {name: x[np.arange(rows) % len(x)] for name, x in sample.items()}
