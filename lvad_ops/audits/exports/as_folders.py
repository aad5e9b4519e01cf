"""Class folders, as torchvision's ImageFolder loads them."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from lvad_ops.audits.exports.destination import UniqueNames, safe_name
from lvad_ops.audits.exports.extra_columns import ExtraColumns
from lvad_ops.audits.exports.formats import Format, LabelFile
from lvad_ops.phrases import listed
from lvad_ops.sources import spreadsheet
from lvad_ops.storage.tables import Relation, Row

UNLABELLED = "unlabelled"
# With these, the folder is also a Hugging Face imagefolder.
_COLUMNS = ("file_name", "label", "source_path")


class ClassFolders(Format):
    def folder_of(self, image: Row) -> str:
        split, label = image["split"], image["label"]
        if len(self._classes_in) > 1 or split is not None:
            above = [safe_name(split or "no-split")]
        else:
            above = []
        if label is not None:
            return "/".join([*above, self._folder_names[label]])
        # ImageFolder passes over the files beside the class folders, but needs at least one folder.
        return "/".join(above if self._classes_in[split] else [*above, UNLABELLED])

    def label_files(self, images: Relation) -> Iterator[LabelFile]:
        yield "metadata.csv", self._metadata(images)

    @cached_property
    def _classes_in(self) -> dict[str | None, set[str]]:
        classes: dict[str | None, set[str]] = defaultdict(set)
        for row in self.db.rows("SELECT DISTINCT split, label FROM images", images=self.images):
            classes[row["split"]] |= {row["label"]} - {None}
        labelled = [labels for labels in classes.values() if labels]
        if labelled and (partial := set.union(*labelled) - set.intersection(*labelled)):
            self.notes.append(
                f"Not every split has images of {listed(sorted(partial))}, so ImageFolder numbers "
                "the classes differently in each. Compare them by their names."
            )
        return classes

    @cached_property
    def _folder_names(self) -> dict[str, str]:
        names = UniqueNames()
        labels = sorted(set().union(*self._classes_in.values()))
        return {label: names.claim(safe_name(label)) for label in labels}

    def _metadata(self, images: Relation) -> Iterator[bytes]:
        extras = self.db.table("FROM images WHERE extra IS NOT NULL", images=images)
        columns = ExtraColumns.of(self.db, extras, taken=[*_COLUMNS, "path", "split"])
        rows = self.db.rows(
            "SELECT file_name: name, label, source_path: path, extra FROM images ORDER BY name",
            images=images,
        )
        file = io.BytesIO()
        names = [*_COLUMNS, *(field.name for field in columns.fields)]
        spreadsheet.write(file, names, (row | columns.values(row["extra"]) for row in rows))
        yield file.getvalue()
