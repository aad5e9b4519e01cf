"""A folder on any fsspec file system."""

from __future__ import annotations

import errno
import inspect
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import unquote_to_bytes

import fsspec
import tenacity
from filelock import FileLock
from fsspec.implementations.local import LocalFileSystem

from lvad_ops.errors import InputError, Unavailable

T = TypeVar("T")
# A local path or a URL.
Location = str | os.PathLike[str]

# A folder that holds this file is the product's own output, and no scan enters it.
OUTPUT_MARKER = ".lvad-ops-output"

# `user:secret@`, where the secret may hold slashes but is not a port; or a signed query.
_CREDENTIALS = re.compile(r"://[^/:@]*:(?![0-9]+/)[^@]*@|\?.*=")
_ATTEMPTS = 3
# These errors describe one path. They are no fault of the storage, so they are not retried.
_PATH_ERRORS = (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError)
_WRITE_REFUSED = (errno.EACCES, errno.EPERM, errno.EROFS)
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)
_LOCK_FILE = ".lvad-ops-lock"
# The codes with which S3 and Azure refuse to read an object in cold storage.
_ARCHIVED = re.compile("InvalidObjectState|BlobArchived|BlobBeingRehydrated")


def to_url(location: str | os.PathLike[str]) -> str:
    """Return the canonical URL of a location.

    A local path becomes a `file://` URL with its links resolved. A URL that holds credentials
    raises `InputError`.
    """
    text = os.fspath(location)
    if not text:
        raise InputError("The path is empty.")
    if "://" not in text:
        return Path(os.path.realpath(Path(text).expanduser())).as_uri()
    if text.startswith("file://"):
        return to_url(local_path(text))
    if _CREDENTIALS.search(text):
        raise InputError(
            "A URL must not hold a password or a query, as it is logged. Use a connection."
        )
    return text.rstrip("/")


def shown(url: str) -> str:
    """Format a URL for display. A `file://` URL becomes a plain path."""
    return printable(local_path(url)) if url.startswith("file://") else url


def shortened(place: str) -> str:
    """Make a local path relative to the working folder or to `~`, if that is shorter."""
    path = Path(place)
    forms = [place]
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        forms.append(str(path.relative_to(Path.cwd())))
    if path.is_relative_to(Path.home()):
        forms.append(f"~/{path.relative_to(Path.home())}")
    return min(forms, key=len)


def printable(name: str) -> str:
    """Return a file name as valid text, with escapes such as `\\xe9` for bytes not in UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def local_path(url: str) -> str:
    """Return the local path that a `file://` URL refers to."""
    return os.fsdecode(unquote_to_bytes(url.removeprefix("file://")))


@dataclass(frozen=True)
class Folder:
    """A local or remote folder, with retried requests and atomic writes.

    The methods take relative paths that are separated by `/` and are never glob patterns. A written
    file appears whole or not at all.
    """

    fs: fsspec.AbstractFileSystem
    root: str
    url: str
    # The id of the Airflow connection that `fs` was made from.
    connection: str | None = None

    @classmethod
    def at(
        cls,
        location: str | os.PathLike[str],
        fs: fsspec.AbstractFileSystem | None = None,
        connection: str | None = None,
    ) -> Folder:
        """Open the folder at a path or URL, on `fs` or else on the file system of its scheme."""
        url = to_url(location)
        if url.startswith("file://"):
            return cls(fs or LocalFileSystem(), local_path(url), url)
        try:
            fs = fs or fsspec.core.url_to_fs(url)[0]
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {url}: {error}") from error
        # Other machines write here too, so a remembered listing would soon be wrong.
        fs.dircache.use_listings_cache = False
        return cls(fs, fs._strip_protocol(url), url, connection)

    def sibling(self, url: str) -> Folder:
        """Open another URL with this folder's file system and connection."""
        return Folder.at(url, self.fs, self.connection)

    def __str__(self) -> str:
        return shown(self.url)

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file://")

    @property
    def is_s3(self) -> bool:
        return hasattr(self.fs, "call_s3")

    def full(self, path: str) -> str:
        """Return the full name that the fsspec file system has for `path`."""
        return f"{self.root.rstrip('/')}/{path}" if path else self.root

    def locate(self, path: str) -> str:
        """Return the local path or the URL at which a user can find `path`."""
        return self.full(path) if self.is_local else f"{self.url}/{path}"

    def exists(self, path: str = "") -> bool:
        """Return whether `path` exists. A storage fault raises `Unavailable`."""
        try:
            # `fs.exists` would answer False for a network fault.
            self.retried(self.fs.info, self.full(path))
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def entries(self, path: str) -> list[dict[str, Any]]:
        """List fsspec's details of the direct children of `path`, with `name` as the base name."""
        folder = self.full(path)
        return [
            {**entry, "name": entry["name"].rstrip("/").rpartition("/")[2]}
            for entry in self.retried(self.fs.ls, folder, detail=True)
            # Object stores list a placeholder for the folder itself.
            if entry["name"].strip("/") != folder.strip("/")
        ]

    def names(self, path: str) -> list[str]:
        """List the names in `path`, sorted and without hidden ones. A missing folder has none."""
        try:
            return sorted(e["name"] for e in self.entries(path) if not e["name"].startswith("."))
        except FileNotFoundError:
            return []

    def read(self, path: str) -> bytes:
        """Return the whole content of the file at `path`."""
        return self._cat(path)

    def read_range(self, path: str, start: int, length: int) -> bytes:
        """Return up to `length` bytes of the file at `path`, from the offset `start`."""
        return self._cat(path, start=start, end=start + length) if length else b""

    def open(self, path: str, read_ahead: bool = True) -> IO[bytes]:
        """Open `path` for reading. Turn `read_ahead` off to fetch only small ranges of it."""
        options = {} if read_ahead else {"cache_type": "none"}
        file: IO[bytes] = self.retried(self.fs.open, self.full(path), "rb", **options)
        return file

    def write(self, path: str, data: bytes) -> None:
        """Create or replace the file at `path` atomically."""
        with self.writing(path) as file:
            file.write(data)

    def create(self, path: str, data: bytes) -> bool:
        """Write `path` only if it is absent, and return whether this call wrote it.

        Of several concurrent writers, exactly one gets True.
        """
        try:
            if self.is_local:
                with self._via_draft(path, publish=_publish_if_absent) as file:
                    file.write(data)
            else:
                self.retried(self._put_if_absent, path, data)
        except FileExistsError:
            # A request whose answer was lost is sent again, and then meets its own write.
            return not self.is_local and self.read(path) == data
        return True

    @contextmanager
    def writing(self, path: str) -> Iterator[IO[bytes]]:
        """Yield a file that appears at `path` when the block ends without an error."""
        if self.is_local:
            with self._via_draft(path, publish=os.replace) as file:
                yield file
        else:
            with (
                _explaining_full_disk(tempfile.gettempdir()),
                tempfile.NamedTemporaryFile() as file,
            ):
                yield file
                file.flush()
                self.retried(self.fs.put_file, file.name, self.full(path))

    def copy(self, path: str, to: str) -> None:
        """Copy the file at `path` to `to`, which is created or replaced atomically."""
        with self.open(path) as original, self.writing(to) as copy:
            shutil.copyfileobj(original, copy)

    def delete(self, path: str) -> None:
        """Delete the file at `path`, if it exists."""
        with suppress(FileNotFoundError), self._changing(path):
            self.retried(self.fs.rm_file, self.full(path))

    def require_writable(self, path: str = "") -> None:
        """Raise an error unless files can be created and deleted in the folder `path`."""
        probe = posixpath.join(path, _draft_name())
        self.write(probe, b"")
        self.delete(probe)

    def retried(self, operation: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call a storage operation, retry it after a fault, and finally raise `Unavailable`."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_be_transient),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=tenacity.wait_exponential(multiplier=0.25),
        )
        try:
            return retrying(lambda: _with_builtin_errors(operation, *args, **kwargs))
        except tenacity.RetryError as gave_up:
            cause = gave_up.last_attempt.exception()
            raise Unavailable(f"Storage at {self} failed {_ATTEMPTS} times: {cause}") from cause
        except PermissionError as error:
            if self.is_local or _ARCHIVED.search(str(error.__cause__)):
                raise
            # From a bucket, unless the object is archived, this means expired or wrong credentials.
            raise Unavailable(
                f"Storage at {self} refused access ({args[0]}): {error}. "
                "Check the credentials, and what they are allowed."
            ) from error

    def _cat(self, path: str, **span: int) -> bytes:
        options = (
            {"max_concurrency": 1} if self.is_s3 and _splits_reads(type(self.fs)._cat_file) else {}
        )
        return bytes(self.retried(self.fs.cat_file, self.full(path), **span, **options))

    def _put_if_absent(self, path: str, data: bytes) -> None:
        try:
            self.fs.pipe_file(self.full(path), data, mode="create")
        except OSError as error:
            # s3fs recognises a lost race only in Amazon's own wording.
            if self.fs.exists(self.full(path)):
                raise FileExistsError(path) from error
            raise

    @contextmanager
    def _via_draft(self, path: str, publish: Callable[[Path, Path], None]) -> Iterator[IO[bytes]]:
        """Yield a temporary file next to `path`, which `publish` moves or links into place."""
        target = Path(self.full(path))
        draft = target.with_name(_draft_name())
        try:
            with _explaining_full_disk(str(self)):
                with self._changing(path):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    file = draft.open("wb")
                with file:
                    # The caller may be refused some other file, which is no fault of this folder.
                    yield file
                    with self._changing(path):
                        file.flush()
                        os.fsync(file.fileno())
                with self._changing(path):
                    publish(draft, target)
        finally:
            # A read-only disk refuses this even for a missing file, which would hide the cause.
            with suppress(OSError):
                draft.unlink()

    def _changing(self, path: str) -> AbstractContextManager[None]:
        return explaining_read_only(self.locate(path).rpartition("/")[0])


@contextmanager
def explaining_read_only(place: str) -> Iterator[None]:
    """Turn a refused write to `place` into an `InputError`, which no task retries."""
    try:
        yield
    except OSError as error:
        if error.errno not in _WRITE_REFUSED:
            raise
        raise InputError(
            f"Cannot write to {printable(place)}: {os.strerror(error.errno)}. Check that this "
            "user may write there, and that the disk is not mounted read-only."
        ) from error


def _with_builtin_errors(operation: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """adlfs lets Azure's own exceptions through, where s3fs raises Python's."""
    try:
        return operation(*args, **kwargs)
    except Exception as error:
        if type(error).__module__.startswith("azure."):
            status = getattr(error, "status_code", None)
            if status in (401, 403) or _ARCHIVED.search(str(error)):
                raise PermissionError(str(error).partition("\n")[0]) from error
            if status == 404:
                raise FileNotFoundError(*args[:1]) from error
        raise


@cache
def _splits_reads(cat_file: Callable[..., Any]) -> bool:
    """From 2026.3, s3fs first asks for an object's size, unless told not to read it in parts."""
    return "max_concurrency" in inspect.signature(cat_file).parameters


def _publish_if_absent(draft: Path, target: Path) -> None:
    """Give `draft` the name `target`, or raise `FileExistsError` if that is taken."""
    try:
        os.link(draft, target)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        # Such volumes, as Azure Files is, do have locks, and release that of a killed process.
        with FileLock(target.with_name(_LOCK_FILE)):
            if os.path.lexists(target):
                raise FileExistsError(target) from None
            draft.replace(target)


def _may_be_transient(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        return False
    return isinstance(error, Exception) and not isinstance(error, (*_PATH_ERRORS, MemoryError))


def _draft_name() -> str:
    """Name a temporary file. Pruning deletes those that a killed writer leaves behind."""
    return f".{uuid.uuid4().hex}.tmp"


@contextmanager
def _explaining_full_disk(place: str) -> Iterator[None]:
    """Turn a full disk or an exceeded quota at `place` into `Unavailable`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Unavailable(f"The disk that holds {place} is full.") from error
