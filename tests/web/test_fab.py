"""With the FAB auth manager, rights are by DAG."""

import sys

import pytest

from tests.airflow.harness import Airflow, log_in, run
from tests.web.test_pages import WRITE, every_route

pytestmark = pytest.mark.slow

ADD_USER = """
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

with get_application_builder() as builder:
    role = builder.sm.add_role("inspectors")
    for action in ("can_read", "can_edit"):
        builder.sm.add_permission_to_role(role, builder.sm.create_permission(action, "DAG:inspect"))
    builder.sm.add_user("ida", "Test", "User", "ida@example.invalid", role, "secret")
"""


def test_a_user_limited_to_one_dag_sees_nothing_of_anothers_data(tmp_path, filled, store_folder):
    airflow = Airflow(
        tmp_path,
        AIRFLOW__LVAD_OPS__STORE=str(store_folder),
        AIRFLOW__CORE__AUTH_MANAGER="airflow.providers.fab.auth_manager.fab_auth_manager"
        ".FabAuthManager",
    )
    added = run(sys.executable, "-c", ADD_USER, env=airflow.env)
    assert added.returncode == 0, added.stderr

    with airflow.serving_pages():
        ida = log_in(airflow.url, "ida", "secret")

        assert 'class="heat"' in ida.get(f"lvad-ops/{filled.inspection}").text
        overview, model = ida.get("lvad-ops/").text, ida.get("lvad-ops/models/parts").text
        assert "<b>parts</b>" in overview
        assert filled.inspection in model
        for hidden in ("photos", "/datasets/", "/retrain/", "AUROC", ">v2<"):
            assert hidden not in overview + model
        assert ida.get(f"lvad-ops/{filled.training}").status_code == 404

        for method, url in every_route(filled):
            if "photos" in url.partition("?")[0] or "/models/parts/" in url:
                # Naming her own DAG in the query must not open another's data.
                own = url.replace("dag_id=photos", "dag_id=inspect")
                assert ida.request(method, own, headers=WRITE).status_code == 404, url
        assert ida.get("lvad-ops/dag-run?dag_id=photos&run_id=first").status_code == 403
