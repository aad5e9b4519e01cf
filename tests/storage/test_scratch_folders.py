import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lvad_ops.storage.scratch_folders import ScratchFolder

HOLD = """
from lvad_ops.storage.scratch_folders import ScratchFolder
folder = ScratchFolder()
print(folder.name, flush=True)
input()
"""


def test_only_the_folder_of_a_killed_process_is_deleted(tmp_path, monkeypatch):
    def holder():
        line, pipe = [sys.executable, "-c", HOLD], subprocess.PIPE
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        return subprocess.Popen(line, stdin=pipe, stdout=pipe, text=True, env=environment)

    with holder() as killed, holder() as running:
        abandoned, in_use = (Path(each.stdout.readline().strip()) for each in (killed, running))
        killed.kill()
        killed.wait()
        not_ours, just_made = tmp_path / "lvad-ops-notes", tmp_path / "lvad-ops-scratch-new"
        not_ours.mkdir()
        just_made.mkdir()
        for folder in (abandoned, in_use, not_ours):
            os.utime(folder, (0, 0))
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

        with ScratchFolder():
            pass

        assert set(tmp_path.iterdir()) == {in_use, not_ours, just_made}
        running.communicate("\n")
