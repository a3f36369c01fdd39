"""Put results in place: whole or not at all, and never over a folder of someone else's files."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpurt.errors import InputError

# In the footer of each file of an output folder: its own path there, which a copy would not have.
MARK = "gpurt.part"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write to. What is there takes the place of `path` if the block succeeds."""
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            yield path  # a pipe or a device, whose reader waits at this very one
        else:
            with _staged(path.resolve(), path.suffix) as draft:  # a link stays a link
                yield draft
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from error


@contextmanager
def _staged(target: Path, suffix: str) -> Iterator[Path]:
    # On Windows, what is made in one of `tempfile`'s folders stays its owner's alone when moved.
    folder = target.parent / f".gpurt-{secrets.token_hex(8)}"
    draft, old = folder / f"new{suffix}", folder / "old"
    try:
        folder.mkdir()
        with suppress(OSError):  # not every file system has modes
            folder.chmod(folder.stat().st_mode & ~0o077)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        if draft.is_dir() and target.is_dir():  # a folder cannot be renamed over another
            target.rename(old)
        draft.replace(target)
    finally:
        if old.exists() and draft.exists():
            old.rename(target)
        shutil.rmtree(folder, ignore_errors=True)


def require_own(output: Path, source: Path, columns: Sequence[str] | None = None) -> None:
    """Refuse an output folder that holds any file but gpurt's results.

    The first release left no mark. Its files are known by the name of an input file in `source`,
    the result's `columns` if those are known yet, and a footer with nothing else in it.
    """
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is no folder, so it is not replaced by one")
    for path in output.rglob("*"):
        is_folder, part = path.is_dir() and not path.is_symlink(), path.relative_to(output)
        if not is_folder and not _is_own(path, part, source, columns):
            fix = "move it, or name another output"
            raise InputError(f"gpurt did not write {path}, so {output} is not replaced; {fix}")


def _is_own(path: Path, part: Path, source: Path, columns: Sequence[str] | None) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        footer = pq.read_metadata(path)
    except (pa.ArrowException, OSError):
        return False
    tags = footer.metadata or {}
    if (mark := tags.get(MARK.encode())) is not None:
        return mark == part.as_posix().encode(errors="replace")
    is_bare = set(tags) == {b"ARROW:schema"} and (source / part).is_file()
    return is_bare and columns in (None, footer.schema.to_arrow_schema().names)
