"""Models and files for `gpurt run`, and ways to run it and read what it writes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from models import graph

# It gives back what it was fed, so that any misreading shows.
MIRROR = graph(
    """g (double[N, 1] unit_price, int64[N] count, string[N, 1] code) => (p, n, c) {
        p = Identity(unit_price)
        n = Identity(count)
        c = ai.onnx.ml.LabelEncoder(code)
    }""",
    LabelEncoder={"keys_strings": ["007", "7", "café", "NA"], "values_int64s": [1, 2, 3, 4]},
)
MATRIX = graph("g (float[N, 2] X) => (y) { y = Identity(X) }")
CLEAN = "id,unit_price,count,code\n01,1250.5,3,007\n02,,-4,café\n03,0.25,5,\n04,2,6,NA\n"
RESULT = '"id","p","n","c"\n"01",1250.5,3,1\n"02",nan,-4,3\n"03",0.25,5,-1\n"04",2,6,4\n'


def load(path):
    if path.endswith(".npz"):
        with np.load(path) as arrays:
            return pd.DataFrame(dict(arrays))
    if path.endswith(".parquet"):
        return pd.read_parquet(path)
    return pd.read_csv(path, sep="\t" if path.endswith(".tsv") else ",", dtype={"id": str})


_PEAK = """
import re, sys, gpurt.cli
try:
    gpurt.cli.main(sys.argv[1:])
finally:
    print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def peak_kilobytes(*arguments):
    command = [sys.executable, "-c", _PEAK, "run", *arguments]
    return int(subprocess.check_output(command, env=os.environ | {"GPURT_DEVICE": "cpu"}))


def save(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
