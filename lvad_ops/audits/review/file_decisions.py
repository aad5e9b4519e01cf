"""Works out which files each decision applies to, after renames and among identical files."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

import pyarrow as pa

from lvad_ops.audits.review.decisions import Decision, Target
from lvad_ops.storage.tables import Relation, Row, Workspace

# The paths of the files that have one content, each with the label that its source gives it.
IdenticalFiles = Mapping[str, str | None]


@dataclass
class FileDecision:
    """What all the decisions so far mean for one file."""

    # Who removed it, and when.
    removal: str | None = None
    new_label: str | None = None
    kept: bool = False
    # The findings about its picture are dismissed: it was kept, or an identical file of its class.
    cleared: bool = False
    may_repeat: bool = False
    may_leak: bool = False
    # It belongs to a drifted batch that was accepted.
    accepted: bool = False
    may_be_outlier: bool = False
    # Its batch was accepted, and then that was undone.
    withdrawn: bool = False
    # The decision that the pages show on it.
    last: Decision | None = None


_FLAGS = ("kept", "cleared", "may_repeat", "may_leak", "accepted", "may_be_outlier", "withdrawn")
_DECIDED = pa.schema(
    dict.fromkeys(["path", "removal", "new_label"], "string") | dict.fromkeys(_FLAGS, "bool")
)


class DecisionIndex:
    """A data set's history of decisions, arranged by the content that each concerns."""

    def __init__(self, history: Sequence[Decision]) -> None:
        self._undone = {decision.undoes for decision in history}
        self._by_content: dict[str, list[tuple[Decision, list[Target]]]] = defaultdict(list)
        for decision in history:
            if decision.number in self._undone and decision.action != "accept":
                continue
            for target in decision.targets:
                entries = self._by_content[target.content_id]
                if not entries or entries[-1][0] is not decision:
                    entries.append((decision, []))
                entries[-1][1].append(target)

    @property
    def contents(self) -> Iterable[str]:
        return self._by_content.keys()

    def files_seen(self, content_id: str) -> IdenticalFiles:
        """Every file that decisions have seen with this content, and the chosen ones' labels."""
        targets = [t for _, chosen in self._by_content.get(content_id, []) for t in chosen]
        others = dict.fromkeys(
            path for target in targets for path in (*target.staying, *target.removed_before)
        )
        return others | {target.path: target.source_label for target in targets}

    def rejected_contents(self) -> Iterator[str]:
        """Those of which no file may be used any more, whether or not the source still has one."""
        for content_id in self._by_content:
            states = self.resolve(content_id, self.files_seen(content_id))
            if all(state.removal or state.withdrawn for state in states.values()):
                yield content_id

    def resolve(self, content_id: str, files: IdenticalFiles) -> dict[str, FileDecision]:
        """The state of each file that has this content. Later decisions override earlier ones."""
        states = {path: FileDecision() for path in files}
        picture_is_removed = False
        for decision, targets in self._by_content.get(content_id, []):
            removes_picture = decision.action == "remove" and _leaves_no_file(targets[0], states)
            picture_is_removed |= removes_picture
            for_all = removes_picture or not (decision.per_file or decision.action == "remove")
            chosen = dict.fromkeys(files, targets[0]) if for_all else _chosen(targets, files)
            classes = {files[path] for path in chosen} or {t.source_label for t in targets}
            for path, state in states.items():
                if path in chosen:
                    _apply(decision, chosen[path], state, decision.number in self._undone)
                elif files[path] in classes:
                    _apply_to_twin(decision, state)
        # Removing spare copies never takes the last one, even if the file that was to stay is gone.
        if not picture_is_removed and all(state.removal for state in states.values()):
            states[min(states)].removal = states[min(states)].last = None
        return states


def decisions_by_file(db: Workspace, files: Relation, history: Sequence[Decision]) -> Relation:
    """A row with `path` and the fields of `FileDecision` for each file that a decision concerns.

    `files` has the columns `path`, `content_id` and `source_label`.
    """
    index = DecisionIndex(history)

    def states() -> Iterator[Row]:
        for row in db.rows(
            "SELECT content_id, paths: list(path ORDER BY path), "
            "labels: list(source_label ORDER BY path) "
            "FROM files SEMI JOIN contents USING (content_id) GROUP BY content_id",
            files=files,
            contents=_contents(db, index.contents),
        ):
            identical = dict(zip(row["paths"], row["labels"], strict=True))
            for path, state in index.resolve(row["content_id"], identical).items():
                yield {"path": path, **vars(state)}

    return db.from_rows(_DECIDED, states() if history else [])


def rejected_contents(db: Workspace, history: Sequence[Decision]) -> Relation:
    """The column `content_id` of the pictures that were removed, or whose acceptance was undone."""
    return _contents(db, DecisionIndex(history).rejected_contents())


def _contents(db: Workspace, content_ids: Iterable[str]) -> Relation:
    rows = ({"content_id": content_id} for content_id in content_ids)
    return db.from_rows(pa.schema({"content_id": "string"}), rows)


def _leaves_no_file(removal: Target, states: Mapping[str, FileDecision]) -> bool:
    """Whether a removal took the last file. It did not if an earlier one has been undone since."""
    earlier = [states[path] for path in removal.removed_before if path in states]
    return not removal.staying and all(state.removal for state in earlier)


def _chosen(targets: list[Target], files: IdenticalFiles) -> dict[str, Target]:
    """The files that one decision chose, by the paths that they have now.

    A path that the decision did not see is a renamed file if one that it saw is gone. In doubt, it
    counts as one that was not chosen.
    """
    by_path = {target.path: target for target in targets}
    seen = {*by_path, *targets[0].staying, *targets[0].removed_before}
    gone = sorted(seen - files.keys(), key=lambda path: (path in by_path, path))
    paths = _pair_renamed(gone, sorted(files.keys() - seen)) | {
        path: path for path in files.keys() & seen
    }
    return {paths[path]: target for path, target in by_path.items() if path in paths}


def _pair_renamed(gone: list[str], unseen: list[str]) -> dict[str, str]:
    """The new path of each of `gone`: one of its name, else one in its folder, else any."""
    pairs: dict[str, str] = {}
    for key in (basename, dirname, lambda _path: ""):
        taken = set(pairs.values())
        free: dict[str, deque[str]] = defaultdict(deque)
        for path in unseen:
            if path not in taken:
                free[key(path)].append(path)
        for path in gone:
            if path not in pairs and free[key(path)]:
                pairs[path] = free[key(path)].popleft()
    return pairs


def _apply(decision: Decision, target: Target, state: FileDecision, undone: bool) -> None:
    state.withdrawn = undone
    if decision.action == "accept":
        if not undone:
            state.accepted, state.may_be_outlier = True, "outlier" in target.issues
            state.last = state.last or decision
        return
    state.last, state.removal = decision, None
    if decision.action == "remove":
        state.removal = f"removed by {decision.by} on {decision.at:%Y-%m-%d}"
        state.kept = state.may_repeat = state.may_leak = False
    elif decision.action == "relabel":
        state.new_label = decision.label
    else:
        state.kept = state.cleared = True
        # Keeping a blurry image says nothing of a copy that later leaks into the test split.
        state.may_repeat |= not {"duplicate", "near_duplicate"}.isdisjoint(target.issues)
        state.may_leak |= "leak" in target.issues


def _apply_to_twin(decision: Decision, state: FileDecision) -> None:
    """What is true of a picture in a class is true of an identical file in that class."""
    if decision.action == "keep":
        state.cleared, state.withdrawn = True, False
    elif decision.action == "relabel":
        state.new_label = decision.label
        state.last = state.last if state.removal else decision
