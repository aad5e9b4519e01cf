from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest

from lvad_ops.scans.cached import with_unread
from lvad_ops.scans.completion import complete_scan
from lvad_ops.scans.first_reading import FirstReading
from lvad_ops.scans.records import FILES, IDENTITIES, WORK, Scan
from lvad_ops.scans.scan import scan as scan_source
from lvad_ops.settings import ScanSettings
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.tables import Workspace
from tests.pipelines import ORIGIN


@dataclass
class Scanned:
    step: Scan
    rows: dict
    boxes: dict

    @property
    def places(self):
        """The split and label of each readable image."""
        ok = (row for row in self.rows.values() if row["status"] == "ok")
        return {row["path"]: (row["split"], row["label"]) for row in ok}

    @property
    def notes(self):
        return " ".join(self.step.notes)

    def reasons(self, status):
        return {path: row["reason"] for path, row in self.rows.items() if row["status"] == status}


def read_the_rest(store, step, source):
    """Complete a scan as the shards and `fit` would, without a backbone."""
    with Workspace() as db:
        files = db.read(store.folder, step.files, FILES)
        work = db.rows("FROM work", work=with_unread(db, db.from_rows(WORK, []), files))
        identities = SourceReader(source).map(FirstReading([], {}, False).identify, work)
        return complete_scan(db, store, step, db.from_rows(IDENTITIES, identities))


@pytest.fixture
def scan(store):
    def read(path):
        rows = pq.read_table(store.folder.full(path)).to_pylist()
        assert len({row["path"] for row in rows}) == len(rows)
        return {row["path"]: row for row in rows}

    def run(source, **settings):
        place = source if isinstance(source, Folder) else Folder.at(source)
        started = store.start_run("set", "audit", ORIGIN)
        step = scan_source(store, started, place, ScanSettings(**settings))
        if step.unread:
            step = read_the_rest(store, step, place.sibling(step.source))
        return Scanned(step, read(step.files), {} if step.box_count is None else read(step.boxes))

    return run
