"""Circle and TFLite files, lowered to standard operators.

reader -> network -> lowering -> operators/* -> emitter -> graph
"""

from __future__ import annotations

from gpurt.errors import UnsupportedError
from gpurt.importers.circle.network import CIRCLE, TFLITE
from gpurt.importers.model import Model


def is_circle(content: bytes) -> bool:
    """Whether the file's identifier is Circle's or TFLite's."""
    return content[4:8] in (CIRCLE, TFLITE)


def import_circle(content: bytes) -> Model:
    try:
        import circle_schema  # noqa: F401
    except ImportError as error:
        fix = "pip install 'gpurt[circle]'"
        raise UnsupportedError(f"Circle and TFLite models need circle-schema: {fix}") from error

    from gpurt.importers.circle.lowering import lower
    from gpurt.importers.circle.reader import read

    return lower(read(content))
