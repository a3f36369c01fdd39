"""Write `operators.md` from gpurt's registry and the installed onnx: `python docs/operators.py`."""

from collections import defaultdict
from pathlib import Path

import onnx
from onnx.defs import OpSchema

from gpurt import limits
from gpurt.importers.onnx.support import is_supported
from gpurt.ops import registry

PAGE = Path(__file__).with_suffix(".md")
STAMP = f"<!-- Written by docs/operators.py with onnx {onnx.__version__}. Edit that, not this. -->"

INTRODUCTION = """\
# Operators

A model that needs anything not listed here is refused at load, with all such operators in one
message. Functions that the model itself defines are inlined.

## What runs on the host

In a GPU session, a node's place is fixed at load. These run on the host, in numpy:

| What | Why |
| --- | --- |
| Operators whose devices below are "CPU" | They work on strings or maps, or decode images |
| Any other node whose tensors are strings | The GPU holds none. Encoders and `TfIdfVectorizer` \
look strings up into integer codes on the host, and do the rest on the GPU |
| Arithmetic on shapes, and on small inputs that decide a shape | The host needs the result to \
launch the next kernel, and would otherwise have to wait for it |
| The conditions and counters of `If`, `Loop` and `Scan` | The host steers; the bodies are placed \
like any other graph |
| The mask of a seeded `Dropout` in training mode | The standard's tests define it by numpy's \
legacy generator |

## Reading the tables

- **Versions** are the opsets that changed the operator. Each holds until the next.
- **Host inputs** are read on the host on every device. If the GPU computed one, the run waits for
  it there, and is not replayed as a CUDA graph.
- Where ONNX defines no such version, as for `ImageScaler`, for `LayerNormalization` 1 and in
  `com.microsoft`, the definition is onnxruntime's.
- **Function body** marks the versions that run as the operators by which ONNX defines them.
"""

Schemas = dict[int, OpSchema | None]  # by version; None where only onnxruntime defines it


def render() -> str:
    sections, missing = [STAMP, INTRODUCTION], []
    for domain, operators in sorted(_all_operators().items()):
        rows = []
        for name, schemas in sorted(operators.items()):
            supported = {v: s for v, s in sorted(schemas.items()) if is_supported(domain, name, v)}
            if supported:
                rows.append(_row(domain, name, supported))
            if absent := sorted(schemas.keys() - supported.keys()):
                missing.append([f"`{name}`", domain or "ai.onnx", _listed(absent)])
        columns = ["Operator", "Versions", "Devices", "Host inputs", "Function body"]
        sections.append(_section(domain or "ai.onnx", columns, rows))
    sections.append(_section("Not supported", ["Operator", "Domain", "Versions"], missing))
    return "\n".join(sections)


def _all_operators() -> dict[str, dict[str, Schemas]]:
    domains: dict[str, dict[str, Schemas]] = defaultdict(lambda: defaultdict(dict))
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.since_version <= limits.NEWEST_OPSETS.get(schema.domain, 0):
            domains[schema.domain][schema.name][schema.since_version] = schema
    for (domain, name), versions in registry.all_operators().items():
        for version in versions:
            if not onnx.defs.has(name, version, domain) and is_supported(domain, name, version):
                domains[domain][name][version] = None
    return domains


def _row(domain: str, name: str, schemas: Schemas) -> list[str]:
    operator, schema = registry.find(domain, name, max(schemas)), schemas[max(schemas)]
    on_host = bool(operator and operator.host_only) or bool(schema and _needs_strings(schema))
    formals = schema.inputs if schema and operator and not on_host else []
    host_inputs = [f"`{formal.name}`" for i, formal in enumerate(formals) if i in operator.host]
    expanded = [v for v in schemas if not registry.find(domain, name, v) and name != "Constant"]
    devices = "CPU" if on_host else "CPU, GPU"
    return [f"`{name}`", _listed(schemas), devices, _listed(host_inputs), _listed(expanded)]


def _needs_strings(schema: OpSchema) -> bool:
    """Whether some input or output can hold nothing but strings or maps."""
    return any(
        all("string" in type_ or "map" in type_ for type_ in formal.types)
        for formal in (*schema.inputs, *schema.outputs)
    )


def _listed(items) -> str:
    return ", ".join(map(str, items))


def _section(title: str, columns: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |\n" for cells in (columns, ["---"] * len(columns), *rows)]
    return f"## {title}\n\n{''.join(lines)}"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
