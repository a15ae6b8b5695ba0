"""The failure that callers of `crowd` can act on."""


class CrowdError(ValueError):
    """A model, an image or a setting cannot be used. The message says why."""


class NotFiniteError(CrowdError):
    """A network has answered with infinity or NaN."""


class TooLargeError(CrowdError):
    """A picture would have too many pixels at the scale that was asked for."""


class OutOfGpuMemoryError(CrowdError):
    """Unlike the others, this may pass."""
