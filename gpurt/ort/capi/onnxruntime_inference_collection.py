"""Where onnxruntime defines the classes that it writes in Python."""

from gpurt.ort.binding import IOBinding
from gpurt.ort.session import InferenceSession
from gpurt.ort.values import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
