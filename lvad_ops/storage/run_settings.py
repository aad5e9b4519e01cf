"""The settings that a run's operators were given, for the later ones that were given none."""

from __future__ import annotations

from itertools import takewhile
from typing import Any, TypeVar

from lvad_ops.settings import Settings
from lvad_ops.storage.records import Step
from lvad_ops.storage.store import Store

S = TypeVar("S", bound=Settings)


class RunSettings(Step):
    kind = "settings"

    # By task, in the order that the tasks first ran. Only the settings that the user set are here,
    # so that one operator's defaults override none of another's.
    given: dict[str, dict[str, Any]]


def settings_for(store: Store, run_location: str, given: S | None, kind: type[S], task: str) -> S:
    """The settings that `task` is to use: those `given`, or else those of the tasks before it.

    A task that runs again replaces its own settings, so that one the user has taken out is gone.
    """
    record = store.latest(run_location, RunSettings)
    by_task = record.given if record else {}
    own = given.model_dump(mode="json", exclude_unset=True) if given else {}
    if by_task.get(task) != own:
        location = store.new_step(run_location, RunSettings)
        store.commit(RunSettings(location=location, given=by_task | {task: own}))
    if given is not None:
        return given
    earlier: dict[str, Any] = {}
    for other in takewhile(lambda other: other != task, by_task):
        earlier |= by_task[other]
    return kind(**{name: earlier[name] for name in kind.model_fields if name in earlier})
