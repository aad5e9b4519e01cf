"""Phrases that the pages and the command line share."""

from __future__ import annotations

from lvad_ops.audits.review.decisions import Decision
from lvad_ops.audits.summary import Changes, ClassDrift, Drift, Loss, Summary
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.phrases import class_name, count, issue_names

PAST = {"keep": "kept", "remove": "removed", "relabel": "relabelled", "accept": "accepted"}

_MOST_NAMED = 10


def layout(summary: Summary) -> str:
    classes = count(sum(c.label is not None for c in summary.classes), "class", "classes")
    if not summary.has_pixels:
        return (
            f"embeddings in {classes}" if "classes" in summary.layout else "embeddings, no labels"
        )
    origin = "the manifest" if summary.from_manifest else "folder names"
    return {
        "flat": f"{'a manifest' if summary.from_manifest else 'a flat folder'}, no labels",
        "classes": f"{classes}, from {origin}",
        "splits": f"splits from {origin}, no labels",
        "splits and classes": f"splits and {classes}, from {origin}",
    }[summary.layout]


def issue_counts(summary: Summary) -> str | None:
    return (
        ", ".join(f"{files:,} {issue_names([name])}" for name, files in summary.issues.items())
        or None
    )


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
    names = _listed([class_name(label) for label in lost.classes])
    return f"Most of the accepted images of {names} are gone, and no new ones replace them"


def _listed(names: list[str]) -> str:
    others = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {others:,} more" if others > 0 else "")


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
    if made.label and made.label not in {group.label for group in summary.classes}:
        sentences.append(
            f"{made.label} is a new class. If that is a slip, run `lvad-ops review undo`."
        )
    return sentences


def decided(made: Decision) -> str:
    return f"{PAST[made.action]}{f' as {made.label}' if made.label else ''} by {made.by}"


def too_small(summary: Summary) -> str | None:
    """Says which classes were ranked but not judged."""
    small = [class_name(group.label) for group in summary.classes if group.too_small]
    if not small:
        return None
    named = "the data set" if len(summary.classes) == 1 else _listed(small)
    return f"Too small to judge, with fewer than {MIN_TO_JUDGE} distinct images: {named}."
