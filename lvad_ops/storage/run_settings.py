"""The settings that a run's operators were given, for the later ones that were given none."""

from __future__ import annotations

from typing import Any, TypeVar

from lvad_ops.settings import Settings
from lvad_ops.storage.records import Step
from lvad_ops.storage.store import Store

S = TypeVar("S", bound=Settings)


class RunSettings(Step):
    kind = "settings"

    # Only those that the user set, so that another operator's defaults override none of them.
    given: dict[str, Any]


def settings_for(store: Store, run_location: str, given: S | None, kind: type[S]) -> S:
    """The settings that one step is to use: those `given`, or else those of the steps before."""
    record = store.latest(run_location, RunSettings)
    earlier = record.given if record else {}
    if given is None:
        return kind(**{name: earlier[name] for name in kind.model_fields if name in earlier})
    merged = earlier | given.model_dump(mode="json", exclude_unset=True)
    if merged != earlier:
        store.commit(RunSettings(location=store.new_step(run_location, RunSettings), given=merged))
    return given
