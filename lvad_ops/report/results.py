"""What the result objects of all pipelines have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lvad_ops.report import pages
from lvad_ops.report.latest import latest_path
from lvad_ops.storage.folder import shortened
from lvad_ops.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

# How many images a notebook shows.
PICTURES_SHOWN = 12


@dataclass(frozen=True)
class Picture:
    """One image of a notebook's summary."""

    jpeg: bytes | None
    caption: str
    note: str = ""
    # A translucent PNG to lay over it.
    heat: bytes | None = None


class Result(ABC):
    """The outcome of one run. It prints as the command's summary, and a notebook adds pictures.

    Attributes
    ----------
    name : str
        The name of the data set or model.
    """

    def __init__(self, store: Store, name: str) -> None:
        self._store, self.name = store, name

    @property
    @abstractmethod
    def breaches(self) -> list[str]:
        """A sentence for each reason why the gate failed. It is empty if the gate passed."""

    @property
    def accepted(self) -> bool:
        """Whether the gate passed."""
        return not self.breaches

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The paths and counts that the command prints with `--json`."""

    @abstractmethod
    def to_pandas(self) -> pd.DataFrame:
        """A table with a row for each image."""

    def describe(self) -> str:
        """The summary that the command prints, without the reasons why a gate failed."""
        rows = (
            f"  {'' if number else heading:<12}{line}"
            for heading, text in self._rows().items()
            for number, line in enumerate(text.split("\n") if text else [])
        )
        return "\n".join([self._headline(), *rows])

    def __repr__(self) -> str:
        failure = [f"The gate failed. {' '.join(self.breaches)}"] if self.breaches else []
        return "\n".join([self.describe(), *failure])

    def _repr_html_(self) -> str:
        rows = {heading: text for heading, text in self._rows().items() if text}
        template = pages.environment().get_template("notebook.html")
        return template.render(
            headline=self._headline(), breaches=self.breaches, rows=rows, pictures=self._pictures()
        )

    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _rows(self) -> dict[str, str | None]:
        """The summary's lines by their headings. Empty ones are left out."""

    @abstractmethod
    def _pictures(self) -> list[Picture]: ...

    def _latest(self, file: str) -> str:
        """The stable path of one of this name's latest files, as a person would write it."""
        return shortened(self._store.folder.locate(latest_path(self.name, file)))
