"""The fields of a saved model, each checked for its type as it is read."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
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
        return [_checked(f"an item of {name!r}", item, kind) for item in items]

    def count(self, name: str, default: int | None = None) -> int:
        """A parameter, which XGBoost writes as text."""
        text = self.get(name, str, None if default is None else str(default))
        if not re.fullmatch("[0-9]{1,10}", text):
            raise ModelError(f"{name!r} is {text!r:.40}, expected a count")
        return int(text)

    def numbers(self, name: str, dtype: type) -> np.ndarray:
        return joined([self.fields], name, dtype)[0]


@np.errstate(over="ignore", invalid="ignore")
def joined(
    objects: Sequence[dict[str, Any]], name: str, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """The lists of numbers that the objects have under `name`, end to end; and their lengths."""
    lists = [np.asarray(fields.get(name)) for fields in objects]
    kinds = "biuf" if dtype == np.float32 else "biu"
    if any(x.ndim != 1 or (x.dtype.kind not in kinds and x.size) for x in lists):
        expected = "numbers" if "f" in kinds else "integers"
        raise ModelError(f"{name!r} is missing, or is not a list of {expected}")
    values = np.concatenate([np.zeros(0, dtype), *lists], dtype=dtype, casting="unsafe")
    return values, np.fromiter(map(len, lists), np.int64, len(lists))


def _checked(what: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise ModelError(
            f"{what} is missing" if value is None else f"{what} cannot be {value!r:.40}"
        )
    return value
