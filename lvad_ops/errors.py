"""Failures that have a message for the user."""


class LvadOpsError(Exception):
    """The message names the cause and, if there is one, the cure."""


class InputError(LvadOpsError):
    """Something that the user gave cannot be used. A retry would fail the same way."""


class Unavailable(LvadOpsError):
    """Storage or the network failed. A retry may succeed."""


class UnreadableImage(LvadOpsError):
    """One file is not a usable image. It gets a row with this reason, and the run goes on."""


class NothingToDo(LvadOpsError):
    """The task is skipped, with this reason."""
