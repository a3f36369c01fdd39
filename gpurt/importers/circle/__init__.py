"""Circle and TFLite files, lowered to standard ONNX so that nothing later knows the difference.

reader -> network -> lowering -> operators/* -> emitter -> ModelProto
"""

from __future__ import annotations

import onnx

from gpurt.errors import UnsupportedError
from gpurt.importers.circle.network import CIRCLE, TFLITE


def is_circle(content: bytes) -> bool:
    """Whether the file's identifier is Circle's or TFLite's."""
    return content[4:8] in (CIRCLE, TFLITE)


def parse_circle(content: bytes) -> onnx.ModelProto:
    """The ONNX model that computes the same."""
    try:
        import circle_schema  # noqa: F401
    except ImportError as error:
        fix = "pip install 'gpurt[circle]'"
        raise UnsupportedError(f"Circle and TFLite models need circle-schema: {fix}") from error

    from gpurt.importers.circle.lowering import lower
    from gpurt.importers.circle.reader import read

    return lower(read(content))
