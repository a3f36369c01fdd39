"""One look for every report, in a terminal or as a string."""

from __future__ import annotations

import io
import shutil
from collections.abc import Collection, Sequence

from rich.box import Box
from rich.console import Console, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from gpurt.insight.names import summarise
from gpurt.printing import printable

_PLACE_COLOURS = {"cpu": "blue", "upload": "yellow", "download": "yellow"}
_RULED_HEAD = Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


class Report:
    """Shows in colour through rich, and as plain text as wide as the terminal anywhere else."""

    def __rich__(self) -> RenderableType:
        raise NotImplementedError

    def __repr__(self) -> str:
        text, width = io.StringIO(), max(shutil.get_terminal_size((120, 0)).columns, 60)
        Console(file=text, width=width, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def new_table(*headers: str, rigid: Collection[str] = (), right: Collection[str] = ()) -> Table:
    """A table that folds long cells and never cuts them. Figures and `rigid` columns stay whole."""
    table = Table(box=_RULED_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header in headers:
        whole = header in rigid or header in right
        justify: JustifyMethod = "right" if header in right else "left"
        table.add_column(header, justify=justify, no_wrap=whole, overflow="fold")
    return table


def cells(*texts: object) -> list[Text]:
    """Text that may come from a model or a file, and so is never read as markup."""
    return [Text(printable(text)) for text in texts]


def place(name: str) -> Text:
    return Text(name, _PLACE_COLOURS.get(name, "green"))


def step_title(operator: str, nodes: Sequence[str]) -> Text:
    """A step's operator, and the model's nodes that it stands for."""
    nodes = list(dict.fromkeys(nodes))
    origin = ", ".join(summarise(nodes))
    if len(nodes) == 1 and origin.startswith(f"{operator} '"):
        origin = origin.removeprefix(operator)
    elif nodes:
        origin = f" {'fuses' if len(nodes) > 1 else 'for'} {origin}"
    return Text.assemble((operator, "bold"), (printable(origin), "dim"))
