"""Which of an audit's images count as good, and which validation images as defective."""

from __future__ import annotations

from dataclasses import dataclass

from lvad_ops.audits.review.apply_decisions import Decided
from lvad_ops.errors import InputError
from lvad_ops.methods.holdout import MIN_IMAGES
from lvad_ops.phrases import class_name
from lvad_ops.scans.cached import WORK_COLUMNS
from lvad_ops.storage.tables import Relation, Row, Workspace

GOOD = "good"
# The limit applies to good and to defective validation images separately.
MOST_VALIDATION_IMAGES = 1000
# The most images of other splits that are checked for copies among the training images.
MOST_TEST_IMAGES = 5000
MOST_KNOWN_DEFECTS = 400
_IS_DEFECT = "lower(label) <> $good AND label IS DISTINCT FROM $named"


@dataclass(frozen=True)
class GoodImages:
    """The images of an audit that a detector may train on, and those that it must not see."""

    label: str | None
    # With the schema WORK, each image's size and place in the feature cache, and `is_outlier`.
    # Outliers are here because they may prove to be a rare variant of the part.
    usable: Relation
    # How many distinct images of that label have other findings, or are filed elsewhere too.
    left_out: int
    # The contents that are also validation images.
    also_validation: list[str]
    # Images of the other splits, with their sizes and places in the feature cache.
    test_images: list[Row]


def find_good_images(
    db: Workspace,
    audit: Decided,
    images: Relation,
    validation: Relation,
    source: str,
    wanted: str | None,
) -> GoodImages:
    """Find the sound images of the train split with the good label, which `wanted` may name.

    `validation` has the files that are set apart: the validation images and the known defects.
    """
    audited = db.table(
        f"""
        SELECT f.* REPLACE (r.label AS label), part, "row", i.width, i.height,
               in_train_split: coalesce({_train_split(db, audit.results, source)}, false),
               -- Of near copies, a held-out one must stand for the rest, whichever the audit keeps.
               flagged: held_back
                   OR NOT list_has_all(['duplicate', 'near_duplicate', 'outlier'], r.issues),
               is_outlier: list_contains(r.issues, 'outlier')
        FROM files f JOIN results r USING (path) JOIN images i ON i.image_id = f.image_id
        WHERE r.status = 'ok'
        """,
        files=audit.files,
        results=audit.results,
        images=images,
    )
    labels = db.rows(
        "SELECT DISTINCT label FROM audited ANTI JOIN validation USING (content_id) "
        "WHERE in_train_split ORDER BY label",
        audited=audited,
        validation=validation,
    )
    label = _choose_label([row["label"] for row in labels], wanted, source)
    candidates = db.table(
        "FROM audited WHERE in_train_split AND label IS NOT DISTINCT FROM $label",
        audited=audited,
        label=label,
    )
    tables = {"audited": audited, "candidates": candidates, "validation": validation}
    # An image that is also filed in another split, or under another label, must not train.
    usable = db.table(
        f"""
        SELECT {WORK_COLUMNS}, part, "row", width, height, is_outlier: bool_or(is_outlier)
        FROM candidates
        WHERE NOT flagged
          AND content_id NOT IN (SELECT content_id FROM validation WHERE content_id IS NOT NULL)
          AND content_id NOT IN (SELECT content_id FROM audited ANTI JOIN candidates USING (path))
        GROUP BY ALL
        """,
        **tables,
    )
    fit = db.count(usable)
    distinct = db.value("SELECT count(DISTINCT image_id) FROM candidates", **tables)
    if fit < MIN_IMAGES:
        files = db.count(candidates)
        raise InputError(
            f"Training needs {MIN_IMAGES} distinct good images, and {source} has {fit}. Of its "
            f"{files:,} files, {files - distinct:,} are identical to another, and "
            f"{distinct - fit:,} were flagged or are also validation, test or defect images."
        )
    shared = db.rows("FROM candidates SEMI JOIN validation USING (content_id)", **tables)
    test_images = db.rows(
        'SELECT DISTINCT image_id, content_id, part, "row", width, height FROM audited '
        "WHERE split IS NOT NULL AND NOT in_train_split ORDER BY image_id LIMIT $most",
        audited=audited,
        most=MOST_TEST_IMAGES,
    )
    also_validation = [row["content_id"] for row in shared]
    return GoodImages(label, usable, distinct - fit, also_validation, list(test_images))


def validation_images(
    db: Workspace, files: Relation, source: str, good_label: str | None
) -> list[Row]:
    """Return the validation images in a scan's `files`. Any label but the good one is a defect."""
    (found,) = db.rows(
        f"""
        SELECT splits: len(list(DISTINCT split) FILTER (status = 'ok')),
               labels: list(DISTINCT label ORDER BY label) FILTER (status = 'ok'),
               unlabelled: min(path) FILTER (status = 'ok' AND label IS NULL),
               unreadable_defect: min(path) FILTER (status = 'unreadable' AND {_IS_DEFECT})
        FROM files
        """,
        files=files,
        good=GOOD,
        named=good_label,
    )
    if (unlabelled := found["unlabelled"]) is not None or found["splits"] > 1:
        fault = f"{unlabelled} is in no such folder" if unlabelled else "it has several splits"
        raise InputError(
            f"The validation folder {source} must hold `{GOOD}/`, and any other folders for "
            f"defects, but {fault}."
        )
    rows = db.rows(
        f"""
        FROM (
            SELECT {WORK_COLUMNS}, role: 'validation', defective: bool_or({_IS_DEFECT})
            FROM files WHERE status = 'ok' GROUP BY image_id, content_id, bit_depth
        )
        QUALIFY row_number() OVER (PARTITION BY defective ORDER BY image_id) <= $most
        ORDER BY image_id
        """,
        files=files,
        good=GOOD,
        named=good_label,
        most=MOST_VALIDATION_IMAGES,
    )
    images = list(rows)
    if all(image["defective"] for image in images):
        raise InputError(
            f"The validation folder {source} has no `{good_label or GOOD}/` folder. "
            f"Its labels are: {', '.join(found['labels'])}."
        )
    # The gate would use pseudo-defects, although the user gave it real ones.
    if found["unreadable_defect"] and not any(image["defective"] for image in images):
        raise InputError(
            f"None of the defective validation images in {source} can be read, such as "
            f"{found['unreadable_defect']}."
        )
    return images


def defect_images(db: Workspace, files: Relation, source: str, good_label: str | None) -> list[Row]:
    """Return the images in a scan's `files`, but for those that are filed as good."""
    rows = db.rows(
        f"""
        SELECT {WORK_COLUMNS}, path: min(path) FROM files
        WHERE status = 'ok' AND coalesce({_IS_DEFECT}, true)
        GROUP BY image_id, content_id, bit_depth ORDER BY image_id LIMIT $most
        """,
        files=files,
        good=GOOD,
        named=good_label or GOOD,
        most=MOST_KNOWN_DEFECTS,
    )
    if not (images := list(rows)):
        raise InputError(f"{source} has no readable image of a defect.")
    return images


def _train_split(db: Workspace, results: Relation, source: str) -> str:
    """Return an SQL condition on `f.split` for the train split, or else for having no split."""
    rows = db.rows("SELECT DISTINCT split FROM results WHERE status = 'ok'", results=results)
    splits = {row["split"] for row in rows}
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
