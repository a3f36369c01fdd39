"""The node tests of the installed onnx. Generating them is slow, so they are kept in an archive."""

import os
import pickle
import tempfile
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper


@dataclass
class Case:
    model: onnx.ModelProto
    data_sets: list  # of (inputs, expected outputs)
    rtol: float
    atol: float


class Cases:
    """Each case by its name. `folder` keeps the archive between runs."""

    def __init__(self, folder):
        versions = (f"{module.__name__}-{module.__version__}" for module in (onnx, np, ml_dtypes))
        path = folder / f"{'-'.join(versions)}.zip"
        if not path.exists():
            _write(path)
        self._archive = zipfile.ZipFile(path)
        # The operator that each case is about, or "" if it has several nodes.
        self.operators = {info.filename: info.comment.decode() for info in self._archive.infolist()}

    def __getitem__(self, name):
        return pickle.loads(self._archive.read(name))

    def close(self):
        self._archive.close()


_CASES = pytest.StashKey[Cases]()


def cases_of(config):
    """The one archive of a pytest run, kept in pytest's cache if that is on."""
    if _CASES not in config.stash:
        if hasattr(config, "cache"):
            folder = config.cache.mkdir("standard")
        else:
            temporary = tempfile.TemporaryDirectory()
            config.add_cleanup(temporary.cleanup)
            folder = Path(temporary.name)
        cases = config.stash[_CASES] = Cases(folder)
        config.add_cleanup(cases.close)
    return config.stash[_CASES]


def _write(path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):  # some overflow on purpose
        tests = collect_testcases(None)
    unfinished = path.with_suffix(f".{os.getpid()}")  # parallel workers may all be here
    with zipfile.ZipFile(unfinished, "w") as archive:
        for test in sorted(tests, key=lambda test: test.name):
            case = _generated(test)
            entry = zipfile.ZipInfo(test.name)
            nodes = case.model.graph.node
            entry.comment = nodes[0].op_type.encode() if len(nodes) == 1 else b""
            archive.writestr(entry, pickle.dumps(case))
    unfinished.replace(path)


def _generated(test):
    def values(items):
        return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in items]

    data_sets = [(values(inputs), values(outputs)) for inputs, outputs in test.data_sets]
    return Case(test.model, data_sets, test.rtol, test.atol)
