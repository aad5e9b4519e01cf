"""Who may see and change what. Airflow leaves a plugin's routes open, so each goes through here."""

from functools import lru_cache
from typing import Annotated, Literal

from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.core_api.security import get_user, requires_access_dag
from fastapi import Depends, HTTPException, Request

from lvad_ops.defects.versions import Models, Version
from lvad_ops.operators.connections import configured_store
from lvad_ops.storage.records import Run, run_location_of
from lvad_ops.storage.store import Store

# No other site can make a browser send a header of its own choosing.
CSRF_HEADER = "X-Lvad-Ops"


def refuse_forged_writes(request: Request) -> None:
    is_ours = CSRF_HEADER in request.headers
    # A permissive CORS setting in Airflow would let another site send that header after all.
    from_here = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if request.method not in ("GET", "HEAD") and not (is_ours and from_here):
        raise HTTPException(403, f"A write must come from these pages, with {CSRF_HEADER} set.")


class Visitor:
    """A logged-in user, for one request. A run is theirs to see if its DAG is."""

    def __init__(self, request: Request, user: Annotated[BaseUser, Depends(get_user)]) -> None:
        self.request, self._user = request, user
        self.may = lru_cache(maxsize=None)(self._may)

    @property
    def name(self) -> str:
        return str(self._user.get_name())

    def sees(self, run: Run) -> bool:
        return self.may("GET", run.origin.dag_id)

    def edits(self, *runs: Run) -> bool:
        return all(self.may("PUT", run.origin.dag_id) for run in runs)

    def require_edit(self, *runs: Run) -> None:
        if not self.edits(*runs):
            raise HTTPException(403, "This needs the right to edit the DAG.")

    def _may(self, method: Literal["GET", "PUT"], dag_id: str) -> bool:
        try:
            # Named here, or Airflow would take the DAG from the request's own parameters.
            requires_access_dag(method, param_dag_id=dag_id)(self.request, self._user)
        except HTTPException:
            return False
        return True


def not_found() -> HTTPException:
    """Also for what the user may not see, so that even its name stays unknown."""
    return HTTPException(404, "There is nothing here, or you may not see its DAG.")


def known_name(store: Store, name: str) -> str:
    if name not in store.folder.names("runs"):
        raise not_found()
    return name


def run_of_version(store: Store, version: Version) -> Run:
    return store.run(run_location_of(version.selection))


def visible_versions(
    store: Store, visitor: Visitor, models: Models
) -> dict[str, tuple[Version, Run]]:
    with_runs = ((version, run_of_version(store, version)) for version in models.versions())
    return {version.version: (version, run) for version, run in with_runs if visitor.sees(run)}


VisitorDep = Annotated[Visitor, Depends()]
StoreDep = Annotated[Store, Depends(lambda: configured_store())]
