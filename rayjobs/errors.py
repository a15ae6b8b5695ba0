"""Failures that a user can act on. Each message is one line that names the file or setting, and the cause."""


class JobError(Exception):
    """The job cannot go on."""


class SettingsError(JobError):
    """The job was asked for wrongly."""


class StorageError(JobError):
    """The store as a whole is missing, unreachable or refuses us. No single file is to blame."""


class BadInputError(JobError):
    """One input cannot be used. A scan records it as a row with this `status`, and goes on."""

    def __init__(self, status: str, cause: str) -> None:
        super().__init__(status, cause)
        self.status = status
        self.cause = cause

    def __str__(self) -> str:
        return self.cause


def root_cause(error: BaseException | None) -> BaseException | None:
    """What went wrong in a worker. Ray keeps that as `cause`, amid tracebacks and advice."""
    while isinstance(inner := getattr(error, "cause", None), BaseException):
        error = inner
    return error


def remote_cause(error: BaseException | None) -> str:
    """The root cause, as one line."""
    error = root_cause(error)
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
