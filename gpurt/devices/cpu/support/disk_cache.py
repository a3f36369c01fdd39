"""Numba's cache of machine code, made so that it never fails a run or serves the wrong code."""

from __future__ import annotations

import functools
import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, serialize


class Cache(caching.FunctionCache):
    """Whatever goes wrong on the disk, the function is just compiled again."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Numba watches only the function's own file, but the machine code holds its callees and
        # constants too. An upgrade that changed only those would go on running the old ones.
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, _digest_of_package())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):  # a damaged pickle fails in every way there is
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _Files(caching.IndexDataCacheFile):
    """An index and its code are written apart. After a crash, a full disk or a race between
    processes, an entry may lead to damaged code or to another's. So the code carries a seal.
    """

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps(data)
        super().save(key, (self._seal(key, content), content))

    def load(self, key: Any) -> Any:
        seal, content = super().load(key) or (None, b"")
        return pickle.loads(content) if seal == self._seal(key, content) else None

    def _seal(self, key: Any, content: bytes) -> bytes:
        origin = repr((self._version, self._source_stamp, key))
        return hashlib.sha256(origin.encode() + content).digest()

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}  # which the next save then replaces


@functools.cache
def _digest_of_package() -> bytes:
    files = sorted(Path(__file__).parents[3].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
