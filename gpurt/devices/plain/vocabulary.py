"""Arrow strings to codes, by a search for each."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

from gpurt.devices import Array, Namespace
from gpurt.ml.vocabulary import Strings, Vocabulary


def prepare(xp: Namespace, vocabulary: Vocabulary) -> Callable[[Strings, Array], None]:
    keys, places = vocabulary.keys, range(len(vocabulary.codes) - 1)

    def place(string: tuple[int, bytes]) -> int:
        at = bisect_left(places, string, key=lambda i: _sized(keys, i))
        return at if at in places and _sized(keys, at) == string else -1

    def search(strings: Strings, out: Array) -> None:
        wanted = [_sized(strings, i) for i in range(len(out))]
        codes = {string: vocabulary.codes[place(string)] for string in set(wanted)}
        out[:] = [codes[string] for string in wanted]

    return search


def _sized(strings: Strings, i: int) -> tuple[int, bytes]:
    """A string as the keys are ordered."""
    content = strings.data[strings.offsets[i] : strings.offsets[i + 1]].tobytes()
    return len(content), content
