"""Everything that gpurt raises."""


class Error(Exception):
    """The base of all gpurt's errors."""


class ModelError(Error):
    """The model cannot be read, or is not valid."""


class UnsupportedError(Error):
    """The model may be valid, but uses something that gpurt does not implement."""


class InputError(Error):
    """An argument or a feed is not what the model expects."""


class DeviceError(Error):
    """The device is missing, broken or out of memory."""


class OutOfMemoryError(DeviceError):
    """Internal: the kind of DeviceError after which a smaller batch may still run."""


# What numpy, CuPy and protobuf raise over bad data. Whoever knows the file or node at fault
# catches these and raises one of the above in their place. A TypeError or a KeyError is our bug.
DATA_ERRORS = (ValueError, IndexError, ArithmeticError)
MISFITS = (Error, *DATA_ERRORS)  # all that bad data can raise, ours and theirs
