"""What both devices say about indices."""


def out_of_range(length: int) -> str:
    return f"an index is out of range for an axis of length {length}"
