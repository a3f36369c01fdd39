"""What the readers of text share: the model, and not the file, gives each column its type."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import pyarrow as pa

from gpurt.tables.errors import CellError
from gpurt.tables.files import cells
from gpurt.tables.files.job import Reader
from gpurt.tables.files.spelling import Speller
from gpurt.tables.files.text import Text
from gpurt.tables.inputs import Input

# A function of a batch's cells, and of the number of rows above them.
Typist = Callable[[pa.ChunkedArray, int], pa.ChunkedArray]


class TextReader(Reader):
    text: Text

    def typist(
        self, i: int, target: Input | None, decimal: Callable[[], cells.Decimal]
    ) -> Typist | None:
        """None for a column that stays text."""
        if target and not target.is_text:
            return lambda text, _: cells.numbers(text, self.names[i], target, decimal)
        if target and target.categories:
            spell = Speller(target.categories)
            return lambda text, top: spell(text, lambda row, odd: self.warn(top + row, i, odd))
        return None

    def warn(self, row: int, i: int, oddity: str) -> None:
        located = CellError(row, self.names[i], oddity).at(self.place(row))
        warnings.warn(f"{self.text.name}: {located}", stacklevel=1)
