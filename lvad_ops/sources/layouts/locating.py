"""Works out which folder the paths in a label file start from."""

from __future__ import annotations

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from more_itertools import ilen, longest_common_prefix

from lvad_ops.errors import InputError
from lvad_ops.phrases import listed
from lvad_ops.sources.folder_names import split_in
from lvad_ops.sources.layouts.base import Contents

_SAMPLE = 200

Resolver = Callable[[str], str]


def find_images(
    contents: Contents, label_file: str, names: Sequence[str], split: str | None, given: str | None
) -> Resolver | None:
    """Return a function from the names in a label file to paths, or None if none is an image.

    No format says where the images are, and names are often paths on another machine. So the
    folder is the one that holds a sample of them, unless the user has `given` it. If several do
    and none is nearer to the file or has its `split`, `InputError` is raised.
    """
    home = posixpath.dirname(label_file)
    sample = [_parts(name) for name in names[:: len(names) // _SAMPLE + 1]]
    found = defaultdict(list)
    for path in contents.images_named({parts[-1] for parts in sample}):
        found[_parts(path)[-1]].append(_parts(path))
    # Each vote is for a folder, and for how many leading parts of the names to drop.
    votes: Counter[tuple[str, int]] = Counter()
    for parts in sample:
        for path_parts in found[parts[-1]]:
            shared = ilen(longest_common_prefix([parts[::-1], path_parts[::-1]]))
            votes["/".join(path_parts[:-shared]), len(parts) - shared] += 1
    if given is not None:
        wanted = "/".join(_parts(posixpath.join(home, given)))
        votes = Counter({key: n for key, n in votes.items() if key[0] == wanted})
    if not votes:
        return None

    def rank(candidate: tuple[str, int]) -> tuple[int, ...]:
        root, dropped = candidate
        nearness = ilen(longest_common_prefix([_parts(root), _parts(home)]))
        has_split = is_same_split(split_in(root), split)
        return -dropped, nearness, has_split, root == home, votes[candidate]

    most = max(votes.values())
    ranks = {candidate: rank(candidate) for candidate, count in votes.items() if 2 * count >= most}
    highest = max(ranks.values())
    best = [candidate for candidate in ranks if ranks[candidate] == highest]
    if len(best) > 1:
        folders = sorted(posixpath.relpath(f"/{root}", f"/{home}") for root, _ in best)
        raise InputError(
            f"The images that {contents.locate(label_file)} lists may be those in any of: "
            f"{listed(folders)}. Name the right folder with --image-folder, or leave the others "
            "out with --exclude."
        )
    ((root, dropped),) = best

    def resolve(name: str) -> str:
        parts = _parts(name)
        return posixpath.join(root, *parts[min(dropped, len(parts) - 1) :])

    return resolve


def is_same_split(first: str | None, second: str | None) -> bool:
    """Whether two names, such as val and Validation, are one split's."""
    return bool(first and second and first.lower()[:3] == second.lower()[:3])


def _parts(path: str) -> list[str]:
    tidy = posixpath.normpath("/" + unicodedata.normalize("NFC", path).replace("\\", "/"))
    return tidy.lstrip("/").split("/")
