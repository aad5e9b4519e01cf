"""Numbers in words, for messages and pages."""


def count(number: int, one: str, many: str | None = None) -> str:
    """Such as "1 image" or "1,200 images"."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def listed(names: list[str], most: int = 10) -> str:
    """Such as "cat, dog and 8 more"."""
    others = len(names) - most
    return ", ".join(names[:most]) + (f" and {others:,} more" if others > 0 else "")


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def part_of(part: int, whole: int) -> str:
    """Such as "12 (2.4%)"."""
    return f"{part:,} ({part / (whole or 1):.1%})"


def issue_names(issues: list[str]) -> str:
    return ", ".join(name.replace("_", " ") for name in issues)


def class_name(label: str | None) -> str:
    return "(no label)" if label is None else label
