"""Read the cells of delimited text as a model's categories."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from gpurt.forks import cached_property
from gpurt.tables.categories import missing_category
from gpurt.tables.files.cells import is_missing

Warn = Callable[[int, str], None]  # takes a row and what is odd about it


class Speller:
    """One column's. It looks at each distinct cell of a batch once."""

    def __init__(self, categories: Mapping[str, int]) -> None:
        self._known, self._warned = categories, False

    def __call__(self, cells: pa.ChunkedArray, warn: Warn) -> pa.ChunkedArray:
        coded = cells.combine_chunks().dictionary_encode()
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
        if is_missing(cell):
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
