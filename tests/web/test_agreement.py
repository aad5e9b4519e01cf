"""Whatever happens to the files and whatever reviewers decide, every view tells the same story."""

import html
import io
import itertools
import json
import random
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import lvad_ops
from lvad_ops.audits.review.accept import undo
from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.errors import InputError
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests.airflow.harness import Airflow, log_in
from tests.pictures import blue, green, many, noisy, put, red
from tests.pipelines import run_audit

pytestmark = pytest.mark.slow

FOLDERS = ["train/red", "train/green", "test/red"]
STEPS = 24


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A store, and a client of the pages that show it."""
    root = tmp_path_factory.mktemp("agreement")
    airflow = Airflow(
        root / "airflow",
        AIRFLOW__LVAD_OPS__STORE=str(root / "store"),
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS="eddy:user",
    )
    passwords = airflow.home / "simple_auth_manager_passwords.json.generated"
    passwords.write_text(json.dumps({"eddy": "e"}))
    with airflow.serving_pages():
        yield Store(Folder.at(root / "store")), log_in(airflow.url, "eddy", "e")


class DataSet:
    """A folder with its audits. Each public method but `check` is one step of a random history."""

    def __init__(self, served, settings, source, seed):
        (self.store, self.pages), self.settings, self.source = served, settings, source
        self.name, self.rng, self.seeds = f"set{seed}", random.Random(seed), itertools.count(1000)
        files = many("train/red/", red, 24) | many("train/green/", green, 10)
        put(source, files | {f"{folder}/a.png": red(0) for folder in FOLDERS})
        self.audit()

    def audit(self):
        run_audit(self.store, self.source, self.settings, self.name)
        # Until the next decision, the stored manifest must equal a fresh export.
        self.is_fresh = True

    def add(self):
        self._arrive(self.rng.choice(FOLDERS), self.rng.choice([red, blue]), 2)

    def drift(self):
        colour = self.rng.choice([(30, 60, 220), (90, 40, 120), (40, 150, 150)])
        self._arrive("train/red", lambda seed: noisy(colour, seed), 12)

    def copy(self):
        put(
            self.source,
            {self._new_path(self.rng.choice(FOLDERS), "copy"): self._file().read_bytes()},
        )

    def delete(self):
        self._file().unlink()

    def damage(self):
        path = self._file()
        path.write_bytes(path.read_bytes()[:100])

    def keep(self):
        self._decide("keep")

    def remove(self):
        self._decide("remove")

    def relabel(self):
        self._decide("relabel", label="green")

    def undo(self):
        if standing := Decisions(self.store, self.name).standing():
            undone = undo(self.store, self.name, "ana", self.rng.choice(standing).number)
            self.is_fresh = undone.action == "accept"

    def accept(self):
        before = self._result().to_dict()
        with suppress(InputError):
            self.is_fresh |= self._result().accept().to_dict() != before

    def check(self, out):
        result = self._result()
        summary, results = result.summary, result.to_pandas().set_index("path")
        stored = self._manifest(result.to_dict()["clean_manifest"])
        counts = result.export(out, overwrite=True)
        exported = self._manifest(out / "clean.parquet")
        figures = dict(re.findall(r"<dt>(\w+)</dt>\s*<dd.*?>(\d+)", self._get().text))

        sound = results.query("status == 'ok' and not flagged and not held_back")
        assert set(stored.index) == set(sound.index)
        assert (len(stored), results.flagged.sum()) == (summary.clean, summary.flagged)
        assert summary.images == summary.clean + summary.flagged + summary.held_back
        assert [int(figures["Images"]), int(figures["Flagged"])] == [
            summary.images,
            summary.flagged,
        ]
        assert exported.equals(
            self._manifest(io.BytesIO(self._get("/exports/clean.parquet").content))
        )
        assert counts["clean"] == len(exported)
        assert exported.equals(stored) or not self.is_fresh
        for path, badge in self._badges(summary.images):
            assert not (badge.startswith("removed") and path in exported.index), path
            if badge.startswith("relabelled") and path in exported.index:
                assert exported.label[path] == "green"

        kept = defaultdict(set)
        for decision in Decisions(self.store, self.name).standing():
            for target in decision.targets if decision.action == "keep" else ():
                kept[target.content_id].add(target.path)
        for content_id, twins in exported.groupby("content_id"):
            # A file that was kept and is gone may have been renamed to one of these.
            gone = kept[content_id] - set(results.index[results.content_id == content_id])
            assert len(twins) == 1 or len(set(twins.index) - kept[content_id]) <= len(gone)

    def _arrive(self, folder, kind, count):
        put(self.source, {self._new_path(folder): kind(next(self.seeds)) for _ in range(count)})
        self.audit()

    def _new_path(self, folder, stem="new"):
        return f"{folder}/{stem}{next(self.seeds)}.png"

    def _pick(self, paths):
        """Mostly one of the identical files, so that the steps affect each other."""
        paths = sorted(paths)
        weights = [40 if re.search(r"/(a|copy\d+|red/000)\.png", path) else 1 for path in paths]
        return self.rng.choices(paths, weights)[0]

    def _file(self):
        return Path(self._pick(map(str, self.source.rglob("*.png"))))

    def _decide(self, action, **label):
        result = self._result()
        result.decide(action, self._pick(result.to_pandas().query("status == 'ok'").path), **label)
        self.is_fresh = False

    def _result(self):
        return lvad_ops.last_audit(self.name, store=self.store.folder.url)

    def _get(self, path="", **query):
        url = f"lvad-ops/{next(self.store.runs(self.name, 'audit')).location}{path}"
        return self.pages.get(url, params=query).raise_for_status()

    def _manifest(self, file):
        table = pd.read_parquet(file)
        return table.set_index(table.path.str.removeprefix(f"{self.source}/"))

    def _badges(self, images):
        """Each tile's path, and what it says has been decided."""
        pattern = r'class="decided">(.*?)</span>.*?class="path muted">(.*?)</div>'
        for number in range(1, 2 + images // 48):
            for badge, path in re.findall(
                pattern, self._get(view="all", page=number).text, re.DOTALL
            ):
                yield html.unescape(path), badge


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.release) for n in (1, 2))])
def test_manifest_export_counts_and_pages_agree(served, tiny, tmp_path, seed):
    data_set = DataSet(served, AuditSettings(**tiny), tmp_path / "source", seed)
    kinds = ["audit", "add", "drift", "copy", "delete", "damage"]
    kinds += ["keep", "remove", "relabel", "undo", "accept"]
    # Every kind of step comes at least once, and one acceptance has something to accept.
    steps = kinds + data_set.rng.choices([*kinds, "keep"], k=STEPS - len(kinds) - 2)
    data_set.rng.shuffle(steps)
    steps[5:5] = ["drift", "accept"]

    for step in steps:
        print(step)
        getattr(data_set, step)()
        data_set.check(tmp_path / "out")
