"""Which of an audit's images count as good, and which validation images as defective."""

from __future__ import annotations

from lvad_ops.errors import InputError
from lvad_ops.methods.holdout import MIN_IMAGES
from lvad_ops.report.wording import class_name
from lvad_ops.stages.outcomes import WORK_COLUMNS
from lvad_ops.stages.pictures import Row
from lvad_ops.store.tables import Workspace

GOOD = "good"
# Of good and of defective validation images, each.
MOST_VALIDATION_IMAGES = 1000


def line_up_good_images(db: Workspace, source: str, wanted: str | None) -> tuple[str | None, int]:
    """Make the table `good`, from `files`, `results`, `images` and `validation`.

    Returns the label that was taken, and how many of its images were left out.
    """
    in_train_split = _train_split(db, source)
    db.run(f"""
        CREATE VIEW audited AS
        SELECT f.* REPLACE (r.label AS label), coalesce({in_train_split}, false) AS in_train_split,
               -- Of near copies, a held-out one must stand for the rest, whichever the audit keeps.
               held_back OR NOT list_has_all(['duplicate', 'near_duplicate'], r.issues) AS flagged
        FROM files f JOIN results r USING (path) WHERE r.status = 'ok'
    """)
    labels = db.rows(
        "SELECT DISTINCT label FROM audited ANTI JOIN validation USING (content_id) "
        "WHERE in_train_split ORDER BY label"
    )
    label = _choose_label([row["label"] for row in labels], wanted, source)
    db.run(
        "CREATE TABLE candidates AS FROM audited "
        "WHERE in_train_split AND label IS NOT DISTINCT FROM $label",
        label=label,
    )
    # An image that is also filed in another split, or under another label, must not train.
    db.run(f"""
        CREATE TABLE good AS
        SELECT {WORK_COLUMNS}, part, "row", width, height
        FROM candidates JOIN images USING (image_id)
        WHERE NOT flagged
          AND content_id NOT IN (SELECT content_id FROM validation WHERE content_id IS NOT NULL)
          AND content_id NOT IN (SELECT content_id FROM audited ANTI JOIN candidates USING (path))
        GROUP BY ALL
    """)
    fit, distinct = (
        db.value(f"SELECT count(DISTINCT image_id) FROM {t}") for t in ("good", "candidates")
    )
    if fit < MIN_IMAGES:
        files = db.value("SELECT count(*) FROM candidates")
        raise InputError(
            f"Training needs {MIN_IMAGES} distinct good images, and {source} has {fit}. Of its "
            f"{files:,} files, {files - distinct:,} are identical to another, and "
            f"{distinct - fit:,} were flagged or are also validation, test or defect images."
        )
    return label, distinct - fit


def validation_images(db: Workspace, source: str, good_label: str | None) -> list[Row]:
    """From the table `validation`. Every label but the good one is a kind of defect."""
    splits = [
        row["split"] for row in db.rows("SELECT DISTINCT split FROM validation WHERE status = 'ok'")
    ]
    unlabelled = db.value("SELECT min(path) FROM validation WHERE status = 'ok' AND label IS NULL")
    if unlabelled is not None or len(splits) > 1:
        fault = f"{unlabelled} is in no such folder" if unlabelled else "it has several splits"
        raise InputError(
            f"The validation folder {source} must hold `{GOOD}/`, and any other folders for "
            f"defects, but {fault}."
        )
    rows = db.rows(
        f"""
        FROM (
            SELECT {WORK_COLUMNS}, 'validation' AS role,
                   bool_or(lower(label) <> $good AND label IS DISTINCT FROM $named) AS defective
            FROM validation WHERE status = 'ok' GROUP BY image_id, content_id, bit_depth
        )
        QUALIFY row_number() OVER (PARTITION BY defective ORDER BY image_id) <= $most
        ORDER BY image_id
        """,
        good=GOOD,
        named=good_label,
        most=MOST_VALIDATION_IMAGES,
    )
    images = list(rows)
    if all(image["defective"] for image in images):
        labels = db.value(
            "SELECT list(DISTINCT label ORDER BY label) FROM validation WHERE status = 'ok'"
        )
        raise InputError(
            f"The validation folder {source} has no `{good_label or GOOD}/` folder. "
            f"Its labels are: {', '.join(labels)}."
        )
    return images


def _train_split(db: Workspace, source: str) -> str:
    """A condition on `f.split`: the train split if there is one, or else no split at all."""
    splits = {
        row["split"] for row in db.rows("SELECT DISTINCT split FROM results WHERE status = 'ok'")
    }
    if not splits:
        raise InputError(f"Every image of {source} has been removed in review.")
    if any(split and split.lower() in ("train", "training") for split in splits):
        return "lower(f.split) IN ('train', 'training')"
    if None not in splits:
        raise InputError(f"{source} has no train split, only: {', '.join(sorted(splits))}.")
    return "f.split IS NULL"


def _choose_label(labels: list[str | None], wanted: str | None, source: str) -> str | None:
    if not labels:
        raise InputError(f"Every training image in {source} is also a validation image.")
    good = [label for label in labels if label and label.lower() == GOOD]
    if wanted is not None and wanted in labels:
        return wanted
    if wanted is None and (len(labels) == 1 or len(good) == 1):
        return (good or labels)[0]
    fault = f"has no label {wanted!r}" if wanted else f"has several labels, and not one `{GOOD}`"
    raise InputError(
        f"{source} {fault}. Name the good one with --label, or `label=` in the settings. "
        f"Its labels are: {', '.join(map(class_name, labels))}."
    )
