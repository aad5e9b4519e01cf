"""Which changes to a source wake the DAGs that watch it."""

from benchmarks.writers import write_tar
from tests.pictures import encoded, put, red


def digest(source, **settings):
    from lvad_ops import AuditSettings, files_asset

    (watcher,) = files_asset(source, settings=AuditSettings(**settings)).watchers
    trigger = watcher.trigger
    return type(trigger)(**trigger.serialize()[1])._digest()


def test_shards_and_label_files_count_but_logs_and_excluded_files_do_not(source):
    write_tar(source / "0.tar", [("1.png", encoded(red(0)))])
    seen = [digest(source)]
    for name in ("1.tar", "labels/1.txt", "_annotations.coco.json", "metadata.csv"):
        seen.append(digest(put(source, {name: b"new"})))

    assert None not in seen
    assert len(set(seen)) == len(seen)
    put(source, {"camera.txt": b"a log", "state.json": b"{}", "old/1.png": red(1)})
    assert digest(source, exclude="old") == seen[-1]
