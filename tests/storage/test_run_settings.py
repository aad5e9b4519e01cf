"""How settings pass from one operator to the later ones."""

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.storage.run_settings import settings_for
from tests.pipelines import ORIGIN


def test_a_task_that_runs_again_replaces_its_settings_and_takes_none_from_later_tasks(store):
    run = store.start_run("set", "audit", ORIGIN).location

    def limit(task, **given):
        settings = AuditSettings(**given) if given else None
        return settings_for(store, run, settings, AuditSettings, task).max_flagged_share

    limit("scan", max_flagged_share=0.1)
    assert limit("report") == 0.1
    limit("gate", max_flagged_share=0.2)
    assert limit("report") == 0.1
    limit("scan", threshold=9)
    assert limit("report") is None
