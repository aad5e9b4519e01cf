"""Phrases that the pages and the command line share."""

from __future__ import annotations

from collections.abc import Mapping

from lvad_ops.audits.review.decisions import Decision
from lvad_ops.audits.summary import BoxSummary, Changes, ClassDrift, Drift, Loss, Summary
from lvad_ops.methods.defaults import MIN_BOX_SIDE, MIN_TO_JUDGE
from lvad_ops.phrases import class_name, count, issue_names, listed, part_of
from lvad_ops.scans.wording import describe_layout

PAST = {"keep": "kept", "remove": "removed", "relabel": "relabelled", "accept": "accepted"}

_MOST_NAMED = 10
# A class with a lower estimate is not named, as clean data gets that much.
_NOISY = 0.05


def layout(summary: Summary) -> str:
    groups = summary.boxes.classes if summary.boxes else summary.classes
    classes = sum(group.label is not None for group in groups)
    if not summary.has_pixels:
        named = count(classes, "class", "classes")
        return f"embeddings in {named}" if classes else "embeddings, no labels"
    return describe_layout(summary.layout, summary.from_manifest, summary.archives, classes)


def classes(summary: Summary) -> str | None:
    """The largest classes with their sizes, by which a misread layout shows at a glance."""
    groups = summary.boxes.classes if summary.boxes else summary.classes
    if all(group.label is None for group in groups):
        return None
    largest_first = sorted(groups, key=lambda group: -group.images)
    return listed([f"{class_name(group.label)} ({group.images:,})" for group in largest_first], 6)


def noisy_classes(summary: Summary) -> str | None:
    """The classes with the highest estimated shares of wrong labels."""
    rates = {group.label: group.error_rate or 0 for group in (summary.boxes or summary).classes}
    noisy = sorted((label for label in rates if rates[label] >= _NOISY), key=lambda c: -rates[c])
    return listed([f"{label} (about {rates[label]:.0%} wrong)" for label in noisy], 4) or None


def confused_pairs(summary: Summary) -> str | None:
    pairs = (summary.boxes or summary).confused_pairs[:3]
    return ", ".join(f"{p.images:,} {p.suggested_label} filed as {p.label}" for p in pairs) or None


def alike_classes(summary: Summary) -> str | None:
    if not summary.alike_classes:
        return None
    first, *others = (" and ".join(group) for group in summary.alike_classes[:_MOST_NAMED])
    also = "".join(f", nor can {names}" for names in others)
    return (
        f"The classes {first} cannot be told apart{also}. They may hold "
        "the same thing, or differ only in fine detail. No image is flagged for looking like "
        "the other."
    )


def splits(summary: Summary) -> str | None:
    return listed([f"{name} ({images:,})" for name, images in summary.splits.items()]) or None


def issue_counts(issues: Mapping[str, int]) -> str | None:
    return ", ".join(f"{items:,} {issue_names([name])}" for name, items in issues.items()) or None


def boxes(found: BoxSummary) -> str:
    told = [f"{found.count:,}, of which {part_of(found.flagged, found.count)} are flagged"]
    if found.issues:
        told[0] += f": {issue_counts(found.issues)}"
    if found.too_small:
        told.append(f"{found.too_small:,} too small to judge, under {MIN_BOX_SIDE} pixels")
    if found.removed:
        told.append(f"{found.removed:,} more removed by review")
    return "; ".join(told)


def box_title(title: str) -> str:
    """The title of an issue where it concerns boxes."""
    return title if "box" in title.lower() else f"Boxes: {title[:1].lower()}{title[1:]}"


def changes(changed: Changes) -> str:
    files = changed.model_dump(include={"added", "changed", "renamed", "removed"})
    told = ", ".join(f"{number:,} {kind}" for kind, number in files.items() if number)
    return (
        f"{f'files: {told}' if told else 'the same files'}; findings: "
        f"{changed.new_findings:,} new, {changed.resolved_findings:,} resolved"
    )


def drift(found: Drift | None) -> str:
    if found is None:
        return "Not tested: there is no accepted audit to compare with."
    images = count(found.arrivals, "image")
    since = f"since the accepted audit of {found.since:%Y-%m-%d %H:%M} UTC"
    if found.unsettled:
        return "Large: a batch that was refused before is still among the images."
    if not found.arrivals:
        return f"No image is new {since}."
    if found.untested and not found.large:
        return (
            f"Not tested: {count(found.untested, 'image')} new {since} cannot be compared with "
            "those before. These are no longer in the source, and the cache has no features of "
            "them for the present settings."
        )
    if found.p_value is None or found.effect is None:
        return f"Not tested: too few known images to compare with the {images} new {since}."
    chance = "p < 0.0001" if found.p_value < 1e-4 else f"p = {found.p_value:.2g}"
    if not found.detected:
        return f"None in the {images} new {since} ({chance})."
    return (
        f"{'Large' if found.large else 'Slight'}: of the {images} new {since}, "
        f"{found.effect:.0%} are unlike those before ({chance})"
        f"{''.join(map(_class_drift, found.classes[:_MOST_NAMED]))}."
    )


def loss(lost: Loss | None) -> str | None:
    if lost and lost.classes:
        return emptied_classes(lost)
    if lost is None or not lost.missing:
        return None
    return f"{lost.missing:,} of {lost.expected:,} accepted images are gone and not replaced"


def emptied_classes(lost: Loss) -> str:
    names = listed([class_name(label) for label in lost.classes])
    return f"Most of the accepted images of {names} are gone, and no new ones replace them"


def _class_drift(found: ClassDrift) -> str:
    if found.label is None and not found.pooled and not found.earlier:
        return ""
    where = "new or very small classes" if found.pooled else found.label or "all"
    earlier = f", of which {found.earlier:,} came before that audit" if found.earlier else ""
    return f"; in {where}, {found.effect:.0%} of {found.arrivals:,}{earlier}"


def decision(made: Decision) -> str:
    if not made.targets:
        return "accept the lost or unreadable images"
    first, others = made.targets[0].path, len(made.targets) - 1
    return (
        f"{made.action} {first}{f' and {others:,} more' if others else ''}"
        f"{f' as {made.label}' if made.label else ''}"
    )


def side_effects(made: Decision, summary: Summary, chosen_issue: str | None) -> list[str]:
    """A sentence for each consequence of a decision that the reviewer may not expect."""
    sentences = []
    if twins := {path for target in made.targets for path in target.staying}:
        others = f"{len(twins):,} with the same bytes"
        if made.action == "remove":
            sentences.append(f"{others} will stay, such as {min(twins)}.")
        elif made.action == "keep":
            sentences.append(
                f"{others}, such as {min(twins)}, are clean only if you keep them too."
            )
    also = {issue for target in made.targets for issue in target.issues} - {chosen_issue}
    if made.action == "keep" and chosen_issue and also:
        sentences.append(f"This also drops their other findings: {issue_names(sorted(also))}.")
    classes = summary.classes + (summary.boxes.classes if summary.boxes else [])
    if made.label and made.label not in {group.label for group in classes}:
        sentences.append(
            f"{made.label} is a new class. If that is a slip, run `lvad-ops review undo`."
        )
    return sentences


def decided(made: Decision) -> str:
    return f"{PAST[made.action]}{f' as {made.label}' if made.label else ''} by {made.by}"


def too_small(summary: Summary) -> str | None:
    """Says which classes were ranked but not judged."""
    sentences = []
    if small := [class_name(group.label) for group in summary.classes if group.too_small]:
        named = "the data set" if len(summary.classes) == 1 else listed(small)
        sentences.append(
            f"Too small to judge, with fewer than {MIN_TO_JUDGE} distinct images: {named}."
        )
    of_boxes = summary.boxes.classes if summary.boxes else []
    if small := [group.label for group in of_boxes if group.too_small and group.label]:
        sentences.append(
            f"Classes with fewer than {MIN_TO_JUDGE} boxes that can be judged: {listed(small)}."
        )
    return " ".join(sentences) or None
