"""The fields of a saved model, each checked for its type as it is read."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.errors import ModelError
from gpurt.importers.xgboost import ubjson

_UBJSON = re.compile(rb"\{[iUIlL]")  # in JSON, a name starts with a quote


@dataclass(frozen=True)
class Document:
    """A JSON object."""

    fields: dict[str, Any]

    @classmethod
    def parse(cls, content: bytes) -> Document:
        try:
            fields = ubjson.loads(content) if _UBJSON.match(content) else json.loads(content)
        except RecursionError as error:
            raise ModelError("its JSON is nested too deeply") from error
        return cls(_checked("the document", fields, dict))

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def __getitem__(self, name: str) -> Document:
        return Document(self.get(name, dict))

    def get(self, name: str, kind: Any, default: Any = None) -> Any:
        """Without a default, the field must be there."""
        return _checked(repr(name), self.fields.get(name, default), kind)

    def each(self, name: str, kind: type, default: list[Any] | None = None) -> list[Any]:
        items = self.get(name, list, default)
        what = f"an item of {name!r}"
        return [_checked(what, item, kind) for item in items]

    def count(self, name: str, default: int | None = None) -> int:
        """A parameter, which XGBoost writes as text."""
        text = self.get(name, str, None if default is None else str(default))
        if not re.fullmatch("[0-9]{1,10}", text):
            raise ModelError(f"{name!r} is {text!r:.40}, expected a count")
        return int(text)

    def numbers(self, name: str, dtype: type) -> np.ndarray:
        return Records({name: [self.fields.get(name)]}).numbers(name, dtype)[0]

    def records(self, name: str) -> Records:
        if isinstance(columns := self.fields.get(name), ubjson.Columns):
            return Records(columns)
        return Records.of(self.each(name, dict))


@dataclass(frozen=True)
class Records:
    """A list of JSON objects, by field."""

    columns: dict[str, Any]

    @classmethod
    def of(cls, objects: list[dict[str, Any]]) -> Records:
        names = objects[0] if objects else ()
        if any(len(fields) < len(names) for fields in objects):
            raise ModelError("its trees do not all have the same fields")
        return cls({name: [fields.get(name) for fields in objects] for name in names})

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Records:
        column = self.columns.get(name)
        return Records(column) if isinstance(column, dict) else Records.of(self.each(name, dict))

    def each(self, name: str, kind: type) -> list[Any]:
        return Document(self.columns).each(name, kind, None if self.columns else [])

    @np.errstate(over="ignore", invalid="ignore")
    def numbers(self, name: str, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """Each object's list of numbers, end to end; and the lists' lengths."""
        if isinstance(column := self.columns.get(name), ubjson.Ragged):
            lists, lengths = [column.joined()], column.lengths
        else:
            lists = list(map(np.asarray, self.each(name, object)))
            lengths = np.array([x.size for x in lists], np.int64)
        kinds, expected = ("biuf", "numbers") if dtype == np.float32 else ("biu", "integers")
        if any(x.ndim != 1 or (x.size and x.dtype.kind not in kinds) for x in lists):
            raise ModelError(f"{name!r} is missing, or is not a list of {expected}")
        return np.concatenate([np.zeros(0, dtype), *lists], dtype=dtype, casting="unsafe"), lengths


def _checked(what: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        fault = "is missing" if value is None else f"cannot be {value!r:.40}"
        raise ModelError(f"{what} {fault}")
    return value
