"""Failures that have a message for the user."""


class LvadOpsError(Exception):
    """The base of this package's errors. The message names the cause, and any cure.

    A failed gate is a result, and not an error.

    Examples
    --------
    >>> import lvad_ops
    >>> try:
    ...     lvad_ops.audit_embeddings([1, 2, 3])
    ... except lvad_ops.LvadOpsError as error:
    ...     print(error)
    X must have the shape (images, features), not (3,).
    """


class InputError(LvadOpsError):
    """Something that the user gave cannot be used. A retry would fail the same way.

    Examples
    --------
    >>> import lvad_ops
    >>> lvad_ops.audit("photos", name="my photos")
    Traceback (most recent call last):
        ...
    lvad_ops.errors.InputError: 'my photos' cannot be a name. ...
    """


class Pruned(InputError):
    """A file of an old run is no longer in the store."""

    def __init__(self, location: str) -> None:
        super().__init__(
            f"{location} is no longer in the store, as old runs are pruned. An audit's working "
            "files are made again if you clear its task `plan`."
        )


class Unavailable(LvadOpsError):
    """Storage or the network failed. A retry may succeed."""


class UnreadableImage(LvadOpsError):
    """One file is not a usable image. It gets a row with this reason, and the run goes on."""


class NothingToDo(LvadOpsError):
    """The task is skipped, with this reason."""
