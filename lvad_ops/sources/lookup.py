"""Finds the file that a manifest means, where its text is not exactly the file's name."""

from __future__ import annotations

import posixpath
import threading
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cache

from lvad_ops.sources import listing
from lvad_ops.sources.listing import ListedFile
from lvad_ops.storage.folder import Folder


class Finder:
    """Looks files up under a folder. A name may be in another Unicode form, or lack its suffix."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._names_in = cache(self._list_names)
        # Otherwise every thread would list the same folder at once.
        self._listing = threading.Lock()

    def find(self, path: str) -> ListedFile:
        found = listing.look_up(self._folder, path)
        # An id such as 1.2.840 seems to have a suffix, but not an image's.
        if found.reason != listing.NOT_FOUND or (path.isascii() and _has_image_suffix(path)):
            return found
        matches = self._matches(path)
        if len(matches) > 1:
            names = ", ".join(map(posixpath.basename, matches))
            return ListedFile(path, None, "unreadable", f"it may be any of {names}")
        return listing.look_up(self._folder, matches[0]) if matches else found

    def _matches(self, path: str) -> list[str]:
        above, _, name = path.rpartition("/")
        folders = [above] if above.isascii() else self._matches(above)
        with self._listing:
            return [
                posixpath.join(folder, match)
                for folder in folders
                for match in self._names_in(folder).get(unicodedata.normalize("NFC", name), [])
            ]

    def _list_names(self, folder: str) -> dict[str, list[str]]:
        """Map the ways to write each name in `folder` to the names that may be meant."""
        names = defaultdict(list)
        with suppress(NotADirectoryError, PermissionError):
            for name in self._folder.names(folder):
                composed = unicodedata.normalize("NFC", name)
                names[composed].append(name)
                if _has_image_suffix(name):
                    names[posixpath.splitext(composed)[0]].append(name)
        return names


def _has_image_suffix(path: str) -> bool:
    return posixpath.splitext(path)[1].lower() in listing.IMAGE_SUFFIXES
