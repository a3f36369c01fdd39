"""Make names and cell text from models and files safe to show."""

from __future__ import annotations


def printable(text: object) -> str:
    """The text on one line, with whatever could steer a terminal spelled out as an escape."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


class Note(UserWarning):
    """Something that a user should be told, though nothing is known to be wrong."""
