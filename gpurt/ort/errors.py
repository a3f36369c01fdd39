"""The distinctions that onnxruntime's errors make and ours do not."""

from gpurt.errors import InputError, ModelError


class NoSuchFile(ModelError):
    """The model's file cannot be opened."""


class InvalidProtobuf(ModelError):
    """The bytes are not a model."""


class InvalidGraph(ModelError):
    """The model can be read, but is not valid."""


class MissingInput(InputError, ValueError):
    """A required input is not fed."""


class Misuse(InputError, RuntimeError):
    """What onnxruntime reports as a RuntimeError: a fault in a binding, a value or an option."""
