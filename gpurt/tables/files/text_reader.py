"""What the readers of text share: the model, and not the file, gives each column its type."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from gpurt.forks import cached_property
from gpurt.tables.categories import missing_category
from gpurt.tables.errors import CellError
from gpurt.tables.files import cells
from gpurt.tables.files.job import Reader
from gpurt.tables.files.text import Text
from gpurt.tables.inputs import Input

# A function of a batch's cells, and of the number of rows above them.
Typist = Callable[[pa.ChunkedArray, int], pa.ChunkedArray]
Warn = Callable[[int, str], None]  # takes a row and what is odd about it


class TextReader(Reader):
    text: Text

    def typist(
        self, i: int, target: Input | None, decimal: Callable[[], cells.Decimal]
    ) -> Typist | None:
        """None for a column that stays text."""
        if target and not target.is_text:
            return lambda text, _: cells.numbers(text, self.names[i], target, decimal)
        if target and target.categories:
            spell = _Speller(target.categories)
            return lambda text, top: spell(text, lambda row, odd: self.warn(top + row, i, odd))
        return None

    def warn(self, row: int, i: int, oddity: str) -> None:
        located = CellError(row, self.names[i], oddity).at(self.place(row))
        warnings.warn(f"{self.text.name}: {located}", stacklevel=1)


class _Speller:
    """Reads one column's cells as a model's categories, each distinct cell of a batch once."""

    def __init__(self, categories: Mapping[str, int]) -> None:
        self._known, self._warned = categories, False

    def __call__(self, text: pa.ChunkedArray, warn: Warn) -> pa.ChunkedArray:
        coded = text.combine_chunks().dictionary_encode()
        entries = list(map(self._tidy, coded.dictionary.to_pylist()))
        for i, entry in enumerate(entries):
            if self._warned or entry is None or entry in self._known:
                continue
            if (meant := self._lookalikes.get(_skeleton(entry))) is not None:
                self._warned = True
                problem = f"{entry!r:.60} is scored as an unknown category"
                warn(pc.index(coded.indices, i).as_py(), f"{problem}; the model has {meant!r:.60}")
        dictionary = pa.array(entries, pa.string())
        return pa.chunked_array([pa.DictionaryArray.from_arrays(coded.indices, dictionary)])

    def _tidy(self, cell: str) -> str | None:
        """A cell that spells a category is that category, even " a" or "NA"."""
        if cell in self._known or (cell := cell.strip()) in self._known:
            return cell
        if cells.is_missing(cell):
            return "" if "" in self._known and not missing_category(self._known) else None
        return self._same_text.get(unicodedata.normalize("NFC", cell), cell)

    @cached_property
    def _same_text(self) -> dict[str, str]:
        return {unicodedata.normalize("NFC", key.strip()): key for key in self._known}

    @cached_property
    def _lookalikes(self) -> dict[str, str]:
        return {skeleton: key for key in self._known if (skeleton := _skeleton(key))}


def _skeleton(text: str) -> str:
    """Text without its case, its punctuation, or what a spreadsheet does to "007"."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    if number := re.fullmatch(r"0*(\d+?)([.,]0+)?", plain):
        return number[1]
    return re.sub(r"[\W_]+", "", plain)
