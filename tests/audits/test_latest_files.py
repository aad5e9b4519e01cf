"""The stable copies of an audit's files, when runs overlap or are interrupted."""

import pyarrow.parquet as pq

from lvad_ops.audits.review.accept import accept
from lvad_ops.report.latest import latest_path
from tests.pictures import blue, many, put, red


def clean_images(store):
    return pq.read_table(store.folder.locate(latest_path("set", "clean.parquet"))).num_rows


def test_an_audit_that_passes_after_a_later_one_has_failed_is_published(
    audit, store, source, tmp_path
):
    audit(put(source, many("", red, 20)))
    other = put(tmp_path / "other", many("", blue, 30))

    def fail_meanwhile(*_):
        assert not audit(other).verdict.accepted

    audit(put(source, many("", red, 24)), meanwhile=fail_meanwhile)

    assert clean_images(store) == 24


def test_repeating_an_interrupted_acceptance_publishes_it(audit, store, source):
    audit(put(source, many("", red, 20)))
    refused = audit(put(source, many("new", blue, 20)))
    accept(refused.stored, "ana")
    store.folder.delete(latest_path("set", "clean.parquet"))

    accept(refused.stored, "ana")

    assert clean_images(store) == 40
