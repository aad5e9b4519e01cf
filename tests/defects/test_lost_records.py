from pathlib import Path

import pytest

from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.versions import Models
from lvad_ops.errors import InputError
from tests.pictures import many, part, put


def test_a_lost_version_or_change_of_the_live_model_is_named(store, audit, source, candidate):
    audit(put(source, many("", part, 30)))
    for seed in range(2):
        promote(store, candidate(seed=seed, tolerance=1))
    models = Models(store, "set")

    for kind in ("versions", "live"):
        for record in sorted(Path(store.folder.full(f"models/set/{kind}")).iterdir()):
            data = record.read_bytes()
            record.unlink()
            with pytest.raises(InputError, match=f"The record {record} is missing"):
                (models.versions(), models.roll_back("someone"))
            record.write_bytes(data)

    assert models.roll_back("someone").version == "v1"
