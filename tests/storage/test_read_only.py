"""A store or a home that may be read but not written."""

import errno
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.select import select
from lvad_ops.errors import InputError
from lvad_ops.home import Home
from lvad_ops.operators import PruneStoreOperator
from lvad_ops.storage.folder import Folder
from tests.airflow.harness import BIN, run
from tests.pictures import blue, many, part, put
from tests.pipelines import ORIGIN, run_audit, run_training


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny, small):
    """A read-only home with two model versions, and an audit that failed its gate for drift."""
    root = tmp_path_factory.mktemp("read-only")
    home, source = Home.prepare(root / "home"), put(root / "source", many("", part, 30))
    run_audit(home.store, source, AuditSettings(**tiny))
    for seed in range(2):
        settings = RetrainSettings(**small, seed=seed, tolerance=1)
        selection = select(home.store, "set", ORIGIN, settings, None)
        promote(home.store, run_training(home.store, selection))
    run_audit(home.store, put(source, many("new", blue, 20)), AuditSettings(**tiny))
    # The files stay writable, so that only making a new one shows the fault.
    folders = [home.root, *filter(Path.is_dir, home.root.rglob("*"))]
    for folder in folders:
        folder.chmod(0o500)
    yield home
    for folder in folders:
        folder.chmod(0o700)


def lvad_ops(home, *arguments):
    """Run a command, without the capability that lets root ignore file permissions."""
    limited = []
    if os.getuid() == 0:
        if not shutil.which("setpriv") and not os.environ.get("CI"):
            pytest.skip("Needs setpriv.")
        limited = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    return run(*limited, BIN / "lvad-ops", *arguments, "--home", home.root, cwd=home.root.parent)


@pytest.mark.parametrize(
    "command",
    [
        "audit source",
        "train source",
        "inspect source --name set",
        "review remove 000.png",
        "accept",
        "rollback",
        "prune",
    ],
)
def test_a_command_that_writes_gives_one_clear_error(home, command):
    done = lvad_ops(home, *command.split())

    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    assert message.startswith(f"Error: Cannot write to {home.root}")


@pytest.mark.parametrize("command", ["versions", "review list", "export cleaned"])
def test_a_command_that_only_reads_works(home, command):
    done = lvad_ops(home, *command.split())

    assert done.returncode == 0, done.stderr


def refuse(monkeypatch, code, *calls):
    def refused(*_, **__):
        raise OSError(code, os.strerror(code))

    for call in calls:
        monkeypatch.setattr(os, call, refused)


@pytest.mark.parametrize("code", [errno.EACCES, errno.EPERM, errno.EROFS])
@pytest.mark.parametrize("change", ["write", "create", "delete"])
def test_each_refusal_of_each_change_is_explained(tmp_path, monkeypatch, code, change):
    arguments = ["file"] if change == "delete" else ["file", b""]
    refuse(monkeypatch, code, "replace", "link", "remove", "unlink")

    with pytest.raises(InputError, match=f"Cannot write to {tmp_path}: {os.strerror(code)}"):
        getattr(Folder.at(tmp_path), change)(*arguments)


def test_a_refusal_of_another_file_is_not_blamed_on_the_folder(tmp_path):
    with pytest.raises(PermissionError), Folder.at(tmp_path).writing("file"):
        raise PermissionError(errno.EACCES, "Permission denied", "elsewhere")


def test_a_task_fails_with_the_reason_and_is_not_retried(home, monkeypatch):
    task = PruneStoreOperator(task_id="prune", store=home.store.folder.root)
    instance = SimpleNamespace(dag_id="dag", run_id="run", task_id="prune")
    refuse(monkeypatch, errno.EROFS, "link", "replace")

    with pytest.raises(AirflowFailException, match="Cannot write to"):
        task.execute({"ti": instance})
