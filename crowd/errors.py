"""The failure that callers of `crowd` can act on."""


class CrowdError(ValueError):
    """A model, an image or a setting cannot be used. The message says why."""
