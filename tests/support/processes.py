"""Run part of a test in a process of its own."""

import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]


def child_environment(root=ROOT, **variables):
    """This process's environment, in which a child imports the same gpurt and test helpers."""
    path = os.pathsep.join([str(root), str(SUPPORT), os.environ.get("PYTHONPATH", "")])
    return os.environ | {"PYTHONPATH": path} | variables


def in_fresh_process(function, *arguments, timeout=300, root=ROOT, eager=True, **environment):
    """Call a local function that uses only its arguments and its module's globals.

    If `eager`, even small batches wait for the compiled kernels, as they do in other tests.
    """
    definition = textwrap.dedent(inspect.getsource(function))
    folder = str(Path(inspect.getfile(function)).parent)
    imports = f"import sys; sys.path.append({folder!r}); from {function.__module__} import *"
    if eager:
        imports += "; import gpurt.devices.switch; gpurt.devices.switch.LARGE = 0"
    source = f"{imports}\n{definition}\n{function.__name__}(*{arguments!r})"
    child = subprocess.run(
        [sys.executable, "-P", "-c", source],
        env=child_environment(root, **environment),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert child.returncode == 0, child.stderr[-3000:]
    return child
