"""One data set in every layout, through whole audits, training and inspection."""

from benchmarks.writers import CLASSIFICATION, Sample, as_parquet, write_tar
from lvad_ops.audits.result import AuditResult
from lvad_ops.defects.training.promote import promote
from lvad_ops.storage.folder import Folder
from tests.pictures import blue, broken_part, encoded, green, part, red


def samples():
    drawn = [(kind.__name__, kind(n)) for kind in (red, green) for n in range(14)]
    drawn += [("red", green(50)), ("green", blue(0)), ("red", red(3))]
    return [
        Sample(f"{n:02}.png", encoded(image), "test" if n % 5 == 0 else "train", label)
        for n, (label, image) in enumerate(drawn)
    ]


def test_every_layout_gives_the_same_findings_in_a_bucket_too(audit, tmp_path):
    found = {}
    for number, (name, write) in enumerate(CLASSIFICATION.items()):
        source = write(samples(), local := tmp_path / str(number))
        if number % 2:
            bucket = Folder.at(f"memory://{local}")
            for file in local.rglob("*.*"):
                bucket.write(str(file.relative_to(local)), file.read_bytes())
            source = Folder.at(f"memory://{source}")
        result = audit(source, store=tmp_path / f"store-{number}")
        columns = ("label", "split", "score", "issues", "suggested_label")
        found[name] = {path[-6:]: [row[c] for c in columns] for path, row in result.rows.items()}
        assert "2 classes" in AuditResult(result.stored).describe()

    expected = found.pop("class folders")
    assert {path: row[3] for path, row in expected.items() if row[3]} == {
        "28.png": ["label", "outlier"],
        "29.png": ["outlier"],
        "03.png": ["leak", "duplicate"],
    }
    assert found == dict.fromkeys(found, expected)


def test_a_detector_trains_on_shards_and_inspects_an_archive(
    audit, candidate, inspection, store, tmp_path
):
    good = [Sample(f"{n}.png", encoded(part(n)), "train", "good") for n in range(24)]
    labelled = [(f"good/{n}.png", encoded(part(100 + n))) for n in range(4)]
    labelled += [(f"broken/{n}.png", encoded(broken_part(n))) for n in range(4)]
    validation = write_tar(tmp_path / "validation/set.tgz", labelled, "w:gz")
    audit(as_parquet(good, tmp_path / "good"))

    evaluation = candidate(validation.parent)
    promote(store, evaluation)
    inspected = inspection(validation.parent)

    assert evaluation.candidate.auroc == 1
    assert inspected.summary.images == 8
    assert inspected.flagged >= {f"set.tgz/broken/{n}.png" for n in range(4)}
