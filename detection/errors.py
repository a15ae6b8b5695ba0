"""The errors that this package raises for its callers to show."""


class DetectionError(ValueError):
    """A detector, a setting or the frames cannot be used; the message says why."""
