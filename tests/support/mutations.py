"""Damage ONNX models at random, and try any format's mutants in processes of their own."""

import contextlib
import copy
import faulthandler
import os
import pickle
import resource
import signal
import subprocess
import sys
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import numpy_helper

import gpurt

from models import INF, NAN, assert_types_hold, session
from processes import child_environment

MAX_BYTES = 3 << 30  # of address space, beyond what the imports took
MAX_SECONDS = 30  # of CPU time for one mutant, which may have to compile kernels
_INTEGERS = [0, 1, 2, 3, 7, -1, -2, -9, 255, 2**16, 2**31 - 1, 2**32, 2**62, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.3, 2.0, 1e-40, 1e9, 3e38, INF, -INF, NAN]
_STRINGS = ["", "?", "\0", "é", "{0}%s", "NONE", "SAME_UPPER", "BRANCH_EQ", "LEAF", "ai.onnx.ml"]
_IGNORED = {"doc_string", "producer_name", "ir_version"}
_OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()} - {"Loop"})


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _fields(message):
    """Every field that is set, at any depth, with the message that has it."""
    for field, value in message.ListFields():
        if field.name not in _IGNORED:
            yield message, field
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(item)


def _other_value(rng, field, old, names):
    match old:
        case float():
            return _pick(rng, _FLOATS)
        case str():
            return _pick(rng, _OPERATORS if field.name == "op_type" else names + _STRINGS[:2])
        case bytes() if field.name == "raw_data":
            return _pick(rng, [old[:-1], old * 2, old[::-1], rng.bytes(len(old))])
        case bytes():
            return _pick(rng, [b"\xff", old[1:], *map(str.encode, _STRINGS)])
    if field.type != FieldDescriptor.TYPE_INT64 or field.name == "version":
        return int(rng.integers(27))  # a type's code, or an opset
    return _pick(rng, [*_INTEGERS, old // 2, old ^ 1, ~old])


def _change_field(rng, model):
    owner, field = _pick(rng, list(_fields(model)))
    names = [name for node in model.graph.node for name in (*node.input, *node.output)]
    value = getattr(owner, field.name)
    if rng.random() < 0.15 or hasattr(value, "ListFields"):
        owner.ClearField(field.name)
    elif isinstance(value, str | bytes | int | float):
        setattr(owner, field.name, _other_value(rng, field, value, names))
    elif not field.message_type and rng.random() < 0.6:
        i = rng.integers(len(value))
        value[i] = _other_value(rng, field, value[i], names)
    elif rng.random() < 0.5:
        del value[rng.integers(len(value))]
    else:
        value.append(_pick(rng, value))


def _schema(model, node):
    versions = {opset.domain: opset.version for opset in model.opset_import}
    return onnx.defs.get_schema(node.op_type, versions[node.domain], node.domain)


def _set_attribute(rng, model):
    """One that the node's schema has, whether the node has it yet or not."""
    node = _pick(rng, model.graph.node)
    formal = _pick(rng, list(_schema(model, node).attributes.values()))
    pool = {"I": _INTEGERS, "F": _FLOATS, "S": _STRINGS}[formal.type.name[0]]
    values = [_pick(rng, pool[: _pick(rng, [4, None])]) for _ in range(rng.integers(1, 5))]
    kept = [attribute for attribute in node.attribute if attribute.name != formal.name]
    new = onnx.helper.make_attribute(
        formal.name, values if formal.type.name[-1] == "S" else values[0]
    )
    node.ClearField("attribute")
    node.attribute.extend([*kept, new])


def _distorted(rng, x):
    """An array of the same dtype, with another shape or with awkward elements."""
    if rng.random() < 0.5:
        shape = list(x.shape)
        at = rng.integers(len(shape) + 1)
        shape[at : at + rng.integers(2)] = _pick(rng, [[], [0], [1], [2], [5]])
        return np.resize(x, shape) if x.size else np.zeros(shape, x.dtype)
    pool = {"i": _INTEGERS, "u": _INTEGERS, "f": _FLOATS, "O": _STRINGS}.get(x.dtype.kind, [0, 1])
    x = x.copy()
    with np.errstate(all="ignore"):
        x.flat[rng.integers(x.size)] = np.array(_pick(rng, pool)).astype(x.dtype)[()]
    return x


def _change_constant(rng, model):
    tensor = _pick(rng, model.graph.initializer)
    array = _distorted(rng, numpy_helper.to_array(tensor))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_input(rng, model, feeds):
    """Make it a constant, which inference and folding then see, or feed something else."""
    value = _pick(rng, model.graph.input)
    x = feeds[value.name]
    x = feeds[value.name] = _distorted(rng, x) if rng.random() < 0.8 else x
    if rng.random() < 0.4:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
        model.graph.input.remove(value)
    else:
        code, shape = value.type.tensor_type.elem_type, _pick(rng, [x.shape, None])
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, shape))


def _change_dtype(rng, model, feeds):
    """Of all the inputs that share one, so that the model is often still valid."""
    old, code = _pick(rng, list(feeds.values())).dtype, int(rng.integers(1, 24))
    for value in model.graph.input:
        if (x := feeds[value.name]).dtype == old:
            x = x.astype(str) if code == onnx.TensorProto.STRING else x
            feeds[value.name] = x.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
            value.type.tensor_type.elem_type = code
    for value in model.graph.output:
        value.ClearField("type")


def _go_back(rng, model):
    """To an older version of each operator, without the inputs and attributes that it lacks."""
    for opset in model.opset_import:
        opset.version = rng.integers(1, opset.version + 1)
    for node in model.graph.node:
        schema = _schema(model, node)
        kept = [attribute for attribute in node.attribute if attribute.name in schema.attributes]
        node.ClearField("attribute")
        node.attribute.extend(kept)
        del node.input[schema.max_input :]


def mutant(content, feeds, seed):
    """A damaged copy of a model's bytes, and feeds for it."""
    rng, feeds = np.random.default_rng(seed), dict(feeds)
    if rng.random() < 0.15:
        damaged = bytearray(content)
        for place in rng.integers(len(content), size=rng.integers(1, 4)):
            damaged[place] = _pick(rng, [damaged[place] ^ 1 << rng.integers(8), 0, 0x7F, 0xFF])
        return bytes(damaged), feeds
    model = onnx.load_from_string(content)
    changes = [_change_field, _change_field, _set_attribute, _change_constant]
    changes += [partial(f, feeds=feeds) for f in (_change_input, _change_input, _change_dtype)]
    if rng.random() < 0.4:
        older = copy.deepcopy(model)
        with contextlib.suppress(onnx.defs.SchemaError, KeyError):
            _go_back(rng, older)
            model = older
    left = rng.integers(1, 4)
    for _ in range(20):
        # The model may have nothing for the change to work on.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            _pick(rng, changes)(rng, model)
            if not (left := left - 1):
                break
    return model.SerializeToString(), feeds


def _attempt(content, feeds, device):
    try:
        loaded = session(content, device, threads=1)
        names = [y.name for y in loaded.get_outputs()]
        feeds = {x.name: feeds.get(x.name) for x in loaded.get_inputs()}
        loaded.run(None, feeds)
        if device == "cpu":  # unoptimised, since a pass may drop the part that cannot run
            plain = session(content, device, optimize=False, threads=1)
            assert_types_hold(plain, feeds, dict(zip(names, plain.run(None, feeds), strict=True)))
    except gpurt.Error as error:
        if type(error) is gpurt.DeviceError and "out of memory" not in str(error):
            raise  # a kernel has gone astray


def _attempt_native(content, x, device):
    with contextlib.suppress(gpurt.ModelError, gpurt.UnsupportedError, gpurt.InputError):
        options = gpurt.SessionOptions(intra_op_num_threads=1)
        fast = gpurt.Predictor(content, device=device, options=options)
        for method in fast.predict, fast.apply, fast.contributions:
            with contextlib.suppress(gpurt.UnsupportedError):
                method(x)


def _work(jobs, device, progress):
    """Try the mutants in turn, noting in `progress` which one is under way."""
    if device == "cpu":  # CUDA reserves far more addresses than it uses
        taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + MAX_BYTES,) * 2)
    faulthandler.enable(sys.stdout)
    faulthandler.register(signal.SIGPROF, sys.stdout, chain=True)
    for title, content, feeds, seed in jobs:
        os.write(progress, b".")
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
        try:
            if seed is None:  # a native model, which is damaged already
                _attempt_native(content, feeds, device)
            else:
                _attempt(*mutant(content, feeds, seed), device)
        except Exception:
            print(f"{title}, seed {seed}: {traceback.format_exc(-3)}", flush=True)


def survive(jobs, device, folder):
    """Fail with a report of each job, `(title, content, feeds, seed)`, whose mutant goes wrong."""
    path = Path(folder, "jobs.pickle")
    path.write_bytes(pickle.dumps(jobs))
    environment = child_environment(Path(gpurt.__file__).parents[1], OPENBLAS_NUM_THREADS="1")
    command = [sys.executable, __file__, path, device]
    if report := subprocess.check_output(command, env=environment, text=True):
        pytest.fail(report, pytrace=False)


def main(path, device):
    """Print a report of each mutant that gives neither a result nor a `gpurt.Error`."""
    jobs = pickle.loads(Path(path).read_bytes())
    while jobs:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            _work(jobs, device, writer)
            os._exit(0)
        os.close(writer)
        with os.fdopen(reader, "rb") as progress:
            started = len(progress.read())
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            title, _, _, seed = jobs[started - 1]
            print(f"{title}, seed {seed}: the process ended with {code}", flush=True)
        jobs = jobs[max(started, 1) :]


if __name__ == "__main__":
    main(*sys.argv[1:])
