"""The folder that a data set is exported to. Only files that an export made are ever replaced."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from lvad_ops.errors import InputError
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.walking import walk

# It lists the export's files, one a line, and is written before them.
RECORD = ".lvad-ops-export"

_UNSAFE = re.compile(r'[\x00-\x1f\x7f\\/:*?"<>|]|^[. ]|[. ]$')
_LONGEST_NAME_BYTES = 200


def safe_name(text: str) -> str:
    """Turn a label or a member's name into one name that every file system takes."""
    short = text.encode(errors="replace")[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE.sub("_", short) or "_"


class UniqueNames:
    """Hands out paths that differ even where case does not count."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._last: dict[str, int] = {}

    def claim(self, path: str) -> str:
        unique, key = path, path.casefold()
        while unique.casefold() in self._taken:
            self._last[key] = self._last.get(key, 1) + 1
            unique = f"{path}-{self._last[key]}"
        self._taken.add(unique.casefold())
        return unique


class Destination:
    def __init__(self, folder: Folder, overwrite: bool) -> None:
        """Raise `InputError` unless `folder` is empty, or holds an export that may be replaced."""
        self.folder, self._earlier = folder, set[str]()
        if not folder.exists(RECORD):
            if folder.names(""):
                raise InputError(f"{folder} holds files that no export made. Give an empty folder.")
        elif overwrite:
            lines = folder.read(RECORD).decode(errors="replace").split("\n")
            self._earlier = {line for line in lines if _stays_inside(line)}
        else:
            raise InputError(
                f"{folder} holds an export. To replace it, pass --overwrite or overwrite=True."
            )

    @property
    def has_earlier_export(self) -> bool:
        return bool(self._earlier)

    def clear_for(self, paths: Collection[str]) -> None:
        """Delete the earlier export, and record `paths` as this one's.

        Raise `InputError`, and change nothing, if one of them is taken by another file.
        """
        folders = {posixpath.dirname(path) for path in (*paths, *self._earlier)}
        if self.folder.is_local:
            for name in folders:
                if os.path.realpath(place := self.folder.full(name)) != place:
                    raise InputError(f"{place} is a link, through which no export writes.")
            taken = (path for path in paths if os.path.lexists(self.folder.full(path)))
        else:
            taken = (file.path for file in walk(self.folder) if file.path in paths)
        if foreign := next((path for path in taken if path not in self._earlier), None):
            raise InputError(
                f"{self.folder.locate(foreign)} is in the way, and no export made it. Move it, or "
                "give another folder."
            )
        for path in self._earlier:
            self.folder.delete(path)
        self.folder.write(RECORD, "\n".join(sorted(paths)).encode())
        # An empty class folder would stop torchvision's ImageFolder.
        for name in sorted(folders, reverse=True) if self.folder.is_local else []:
            with suppress(OSError):
                os.removedirs(self.folder.full(name))

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        # A local file is not synced to the disk as the store's are, which would take far longer.
        with (
            self._new(path).open("xb")
            if self.folder.is_local
            else self.folder.writing(path) as file
        ):
            file.writelines(chunks)

    def link(self, path: str, original: str) -> None:
        self._new(path).symlink_to(original)

    def _new(self, path: str) -> Path:
        file = Path(self.folder.full(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        return file


def _stays_inside(path: str) -> bool:
    return not any(part in ("", ".", "..") for part in path.split("/"))
