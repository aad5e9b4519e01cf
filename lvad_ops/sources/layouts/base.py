"""The interface of a layout's reader, and what it sees of a source."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from lvad_ops.settings import SourceSettings
from lvad_ops.sources.folder_names import Place, assign, note_hidden_levels, split_in


class Contents(Protocol):
    """The files of a source, with those inside its archives. Patterns are regular expressions."""

    @property
    def is_one_archive(self) -> bool:
        """Whether the source is itself an archive."""

    def image_folders(self) -> list[str]:
        """Return the folders that hold images. The source's own is the empty text."""

    def images_named(self, names: Collection[str]) -> Iterator[str]:
        """Yield the images, excluded ones too, whose file name in Unicode NFC is in `names`."""

    def other_files(self, pattern: str, beside_images: bool | None = None) -> Iterator[str]:
        """Yield the paths that match `pattern`, of files that are no images.

        `beside_images` chooses those that do or do not share their stem with an image.
        """

    def read(self, path: str) -> bytes:
        """Return a file's bytes, or raise `InputError`."""

    def texts(self, pattern: str) -> Iterator[tuple[str, bytes | None]]:
        """Yield the small files that match `pattern`, sorted by stem. An unreadable one is None.

        Unlike `read`, this does not read a file again that is unchanged since the last scan.
        """

    def locate(self, path: str) -> str:
        """Return a path as messages give it."""


class Box(NamedTuple):
    """One annotated object, as its file has it."""

    label: str | None = None
    # The top left corner and the size: in pixels, or as shares of the image if `is_relative`.
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    is_relative: bool = False
    is_crowd: bool = False
    # Its id in COCO, or its line's number in YOLO.
    annotation_id: str | None = None
    # Its whole JSON object or line, which an export in the same format keeps.
    original: str | None = None
    # Why it could not be understood, with the file and the place.
    fault: str | None = None


@dataclass(frozen=True)
class Entry:
    """What a label file says of one image."""

    # The image's path, or its path without the suffix if the layout has `names_stems`.
    name: str
    # The label file, and the place in it if it is about several images.
    origin: str
    place: str | None = None
    label: str | None = None
    split: str | None = None
    # The other columns or fields, as a JSON object.
    extra: str | None = None
    # The width and height of the image that the boxes were drawn on, if the file says.
    size: tuple[float, float] | None = None
    boxes: Iterable[Box] = ()


class Layout:
    """The reader of one way to arrange a data set. By default, it has no label files."""

    name: ClassVar[str]
    # What `find` looks for, worded to follow "it has no".
    needs: ClassVar[str] = ""
    names_stems: ClassVar[bool] = False
    has_boxes: ClassVar[bool] = False

    def __init__(self, contents: Contents, settings: SourceSettings) -> None:
        self.contents, self.settings = contents, settings
        # The files about the whole data set that were used.
        self.label_files: list[str] = []
        # Sentences for the summary. `entries` and `places` may add to them.
        self.notes: list[str] = []
        # What an export needs beside the entries, as JSON can hold it. `entries` may fill it.
        self.header: dict[str, Any] = {}

    @classmethod
    def find(cls, contents: Contents, settings: SourceSettings, only: str | None) -> Self | None:
        """Return a reader if the source has this layout. `only` is a label file that was named."""
        return cls(contents, settings)

    def entries(self) -> Iterator[Entry]:
        """Yield what the label files say of each image. A malformed file raises `InputError`."""
        return iter(())

    def places(self, folders: Collection[str], has_labels: bool) -> dict[str, Place]:
        """Give each folder the split and label that its images have where no entry gives one.

        `has_labels` says that entries or rows label some images, so that folders are no classes.
        """
        if has_labels:
            return {folder: Place(split_in(folder, self.has_boxes), None) for folder in folders}
        places = assign(folders, self.contents.is_one_archive)
        self.notes += note_hidden_levels(places)
        return places


class Folders(Layout):
    """Folder names are splits and classes."""

    name = "folders"


class Flat(Layout):
    """Folders are cameras, batches or the like. They may be splits, but are never classes."""

    name = "flat"

    def places(self, folders: Collection[str], has_labels: bool) -> dict[str, Place]:
        return super().places(folders, has_labels=True)


class Manifest(Layout):
    """The listing itself has the labels and splits, and folders say nothing."""

    name = "manifest"

    def places(self, folders: Collection[str], has_labels: bool) -> dict[str, Place]:
        return dict.fromkeys(folders, Place(None, None))


def stem(path: str) -> str:
    return posixpath.splitext(path)[0]
