"""A text file that can be read more than once, though it be compressed or come through a pipe."""

from __future__ import annotations

import io
import itertools
import lzma
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpurt.errors import InputError

STDIN = Path("-")
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": None}  # Arrow's names


class Text:
    def __init__(self, path: Path, name: str, encoding: str) -> None:
        self._path, self.name, self.encoding = path, name, encoding
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError as error:
            raise InputError(f"--encoding is {encoding!r}, which is no text encoding") from error

    def open(self) -> tuple[pa.NativeFile, pa.NativeFile]:
        """Its bytes, and the file under them, whose position shows the progress."""
        file = pa.OSFile(str(self._path))
        return pa.input_stream(file, CODECS.get(self._path.suffix.lower())), file

    def lines(self, errors: str = "strict") -> Iterator[str]:
        with io.TextIOWrapper(self.open()[0], self.encoding, errors, newline="") as file:
            try:
                yield from itertools.chain([file.readline().removeprefix("\ufeff")], file)
            except UnicodeError as error:
                fix = "give its encoding with --encoding"
                raise InputError(f"it is not {self.encoding} text: {error}; {fix}") from error


def display_name(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[Text]:
    """What Arrow cannot open again waits in a temporary file."""
    is_xz = path.suffix.lower() == ".xz"
    if path != STDIN and path.is_file() and not is_xz:
        yield Text(path, str(path), encoding)
        return
    with tempfile.TemporaryDirectory(prefix="gpurt-") as folder:
        copy = Path(folder, "input" + ("" if is_xz else path.suffix))
        opener: Any = lzma.open if is_xz else Path.open
        source: Any
        try:
            with (
                nullcontext(sys.stdin.buffer) if path == STDIN else opener(path, "rb") as source,
                copy.open("wb") as target,
            ):
                # `read` would go back to wait on a pipe without first heeding a signal.
                while block := source.read1(1 << 20):
                    target.write(block)
        except (lzma.LZMAError, EOFError, OSError) as error:
            problem = f"it cannot be unpacked into {Path(folder).parent}"
            raise InputError(f"{problem}: {error}") from error
        yield Text(copy, display_name(path), encoding)
