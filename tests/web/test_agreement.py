"""Whatever happens to the files and whatever reviewers decide, every view tells the same story."""

import html
import io
import itertools
import json
import re
import shutil
from collections import Counter, defaultdict
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from lvad_ops.errors import InputError
from lvad_ops.folder import Folder
from lvad_ops.settings import AuditSettings
from lvad_ops.stages import review
from lvad_ops.stages.accept import accept, undo
from lvad_ops.store.decisions import Decisions
from lvad_ops.store.store import Store
from tests.airflow.harness import Airflow, log_in
from tests.pictures import blue, green, many, put, red
from tests.pipelines import run_audit

FOLDERS = st.sampled_from(["train/red", "train/green", "test/red"])
PICKS = st.integers(0, 5)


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


def test_manifest_export_counts_and_pages_agree(served, tiny, tmp_path):
    store, pages = served
    names, seeds, seen = itertools.count(), itertools.count(1000), Counter()

    class DataSet(RuleBasedStateMachine):
        @initialize()
        def start(self):
            self.name = f"set{next(names)}"
            self.source = tmp_path / self.name
            files = many("train/red/", red, 14) | many("train/green/", green, 10)
            twins = dict.fromkeys(
                ["train/red/a.png", "test/red/a.png", "train/green/a.png"], red(0)
            )
            put(self.source, files | twins)
            self.audit()

        def pick(self, paths, number):
            """Mostly one of the few files that other steps have touched, so that steps interact."""
            ordered = sorted(paths, key=lambda path: (not re.search(r"/(a|copy|000)", path), path))
            return ordered[number % len(ordered)]

        def file(self, number):
            found = (str(path.relative_to(self.source)) for path in self.source.rglob("*.png"))
            return self.source / self.pick(found, number)

        @rule(folder=FOLDERS, kind=st.sampled_from([red, blue]), count=st.sampled_from([1, 12]))
        def add_and_audit(self, folder, kind, count):
            new = list(itertools.islice(seeds, count))
            put(self.source, {f"{folder}/new{seed}.png": kind(seed) for seed in new})
            self.audit()

        @rule(number=PICKS, folder=FOLDERS)
        def copy(self, number, folder):
            (self.source / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(self.file(number), self.source / folder / f"copy{next(seeds)}.png")

        @rule(number=PICKS, breaks=st.booleans())
        def delete_or_break(self, number, breaks):
            path = self.file(number)
            path.write_bytes(path.read_bytes()[:100]) if breaks else path.unlink()

        @rule()
        def audit(self):
            self.verdict = run_audit(store, self.source, AuditSettings(**tiny), self.name).verdict
            self.is_fresh = True

        @rule(number=PICKS, action=st.sampled_from(["keep", "keep", "remove", "relabel"]))
        def decide(self, number, action):
            path = self.pick(self.results().query("status == 'ok'").index, number)
            label = "green" if action == "relabel" else None
            review.decide(store, self.checks(), action, review.Choice([path]), "ana", label)
            self.is_fresh = False
            seen[action] += 1

        @precondition(lambda self: Decisions(store, self.name).standing())
        @rule(number=PICKS)
        def undo(self, number):
            standing = Decisions(store, self.name).standing()
            undone = undo(store, self.name, "ana", standing[-1 - number % len(standing)].number)
            self.is_fresh = undone.action == "accept"
            seen["undo"] += 1

        @precondition(lambda self: self.verdict.waivable)
        @rule()
        def accept(self):
            before = self.checks()
            with suppress(InputError):
                self.is_fresh |= accept(store, before, "ana").checks != before
                seen["accept"] += 1

        def checks(self):
            return review.last_checks(store, self.name)

        def results(self):
            return pd.read_parquet(store.folder.locate(self.checks().results)).set_index("path")

        def get(self, path="", **query):
            url = f"lvad-ops/{self.checks().run_location}{path}"
            return pages.get(url, params=query).raise_for_status()

        def relative(self, table):
            return table.assign(path=table.path.str.removeprefix(f"{self.source}/")).set_index(
                "path"
            )

        def badges(self):
            """What each tile of the gallery says has been decided."""
            found, pattern = {}, r'class="decided">(.*?)</span>.*?class="path muted">(.*?)</div>'
            for number in range(1, 2 + self.checks().summary.images // 48):
                page = self.get(view="all", page=number).text
                found |= {html.unescape(p): b for b, p in re.findall(pattern, page, re.DOTALL)}
            return found

        @invariant()
        def all_agree(self):
            checks, results, out = self.checks(), self.results(), tmp_path / "out"
            summary = checks.summary
            stored = self.relative(pd.read_parquet(store.folder.locate(checks.clean)))
            counts = review.export(store, checks, Folder.at(out))
            exported = self.relative(pd.read_parquet(out / "clean.parquet"))
            downloaded = pd.read_parquet(io.BytesIO(self.get("/exports/clean.parquet").content))

            sound = results.query("status == 'ok' and not flagged and not held_back")
            assert set(stored.index) == set(sound.index)
            assert (len(stored), results.flagged.sum()) == (summary.clean, summary.flagged)
            assert summary.images == summary.clean + summary.flagged + summary.held_back
            figures = dict(re.findall(r"<dt>(\w+)</dt>\s*<dd.*?>(\d+)", self.get().text))
            assert (int(figures["Images"]), int(figures["Flagged"])) == (
                summary.images,
                summary.flagged,
            )
            assert exported.equals(self.relative(downloaded))
            assert counts["clean"] == len(exported)
            if self.is_fresh:
                assert exported.equals(stored)
            for path, badge in self.badges().items():
                assert not (badge.startswith("removed") and path in exported.index), path
                if badge.startswith("relabelled") and path in exported.index:
                    assert exported.label[path] == "green"

            kept = defaultdict(set)
            for decision in Decisions(store, self.name).standing():
                for target in decision.targets if decision.action == "keep" else ():
                    kept[target.content_id].add(target.path)
            for content_id, twins in exported.groupby("content_id"):
                # A file that was kept and is gone may have been renamed to one of these.
                renamed = kept[content_id] - set(results.query("status != 'unreadable'").index)
                assert len(twins) == 1 or len(set(twins.index) - kept[content_id]) <= len(renamed)

    quick = settings(
        max_examples=5, stateful_step_count=16, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(DataSet, settings=quick)

    assert seen.keys() >= {"keep", "remove", "undo", "accept"}
