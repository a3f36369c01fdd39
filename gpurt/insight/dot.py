"""Draw a plan in Graphviz's language."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from gpurt.executor.program import DISCARDED, Program
from gpurt.insight.names import summarise
from gpurt.insight.schedule import FIRST_INPUT, TRANSFERS, ShownStep
from gpurt.printing import printable

Links = dict[tuple[str, str], str]  # from one shape to another, and what passes between them
_HOST, _GPU, _TRANSFER = "#cfe2ff", "#c3e88d", "#ffd8a8"
_LINE = 48  # characters


def links(program: Program, outputs: Sequence[str], describe: Callable[[int], str]) -> Links:
    """The arrows between the inputs, the steps and the outputs. Constants have none."""
    source = {slot: f"input {name}" for slot, name in enumerate(program.graph.inputs, FIRST_INPUT)}
    readers = [(f"step {i}", step.inputs) for i, step in enumerate(program.steps)]
    readers += [(f"output {n}", (slot,)) for n, slot in zip(outputs, program.outputs, strict=True)]
    for i, step in enumerate(program.steps):
        source |= {slot: f"step {i}" for slot in step.outputs if slot != DISCARDED}
    passed = defaultdict(list)
    for reader, slots in readers:
        for slot in filter(source.__contains__, dict.fromkeys(slots)):
            passed[source[slot], reader].append(slot)
    return {
        ends: describe(slots[0]) if len(slots) == 1 else f"{len(slots)} values"
        for ends, slots in passed.items()
    }


def draw(
    inputs: Mapping[str, str], steps: Sequence[ShownStep], outputs: Mapping[str, str], arrows: Links
) -> str:
    """`inputs` and `outputs` map names to types."""
    shapes = {}
    for kind, types in ("input", inputs), ("output", outputs):
        for name, type_ in types.items():
            shapes[f"{kind} {name}"] = f'label={_label(name, type_)}, style="rounded"'
    for i, step in enumerate(steps):
        title = step.operator if step.place in TRANSFERS else f"{step.operator} on {step.place}"
        colour = _TRANSFER if step.place in TRANSFERS else _HOST if step.place == "cpu" else _GPU
        shapes[f"step {i}"] = f'label={_label(title, *summarise(step.nodes))}, fillcolor="{colour}"'

    ids = {key: f"n{i}" for i, key in enumerate(shapes)}  # names appear in labels and nowhere else
    lines = [
        'node [shape=box, style=filled, fontname="Helvetica", fontsize=11];',
        'edge [color="#666666", fontname="Helvetica", fontsize=9];',
        *(f"{ids[key]} [{attributes}];" for key, attributes in shapes.items()),
        *(f"{ids[a]} -> {ids[b]} [label={_label(f' {text}')}];" for (a, b), text in arrows.items()),
    ]
    return "digraph plan {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _label(*lines: str) -> str:
    """A quoted string in which Graphviz finds no escape and no entity."""

    def escaped(line: str) -> str:
        if len(line := printable(line)) > _LINE:
            line = f"{line[: _LINE // 2 - 3]}...{line[-_LINE // 2 :]}"
        return line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    return '"' + "\\n".join(map(escaped, lines)) + '"'
