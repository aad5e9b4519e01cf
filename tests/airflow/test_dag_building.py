"""What the DAG factories and task groups build, before anything runs."""

from types import SimpleNamespace

import pytest

import lvad_ops
from lvad_ops.errors import InputError

# Users' alerts and the history of their runs refer to these, so they never change.
AUDIT = {"scan", "plan", "extract", "fit", "score", "check", "report", "gate", "prune"}
RETRAINING = {"select", "cutpaste", "train", "evaluate", "promote"}
INSPECTION = {"scan", "inspect", "report", "gate", "prune"}


def test_the_factories_keep_their_released_dag_and_task_ids():
    dags = [
        lvad_ops.audit_dag("/data/good", name="parts"),
        lvad_ops.retrain_dag("parts"),
        lvad_ops.retrain_dag("parts", approval=True),
        lvad_ops.inspect_dag("/data/incoming", name="parts"),
    ]

    assert [(dag.dag_id, set(dag.task_ids)) for dag in dags] == [
        ("lvad_audit_parts", AUDIT),
        ("lvad_retrain_parts", RETRAINING),
        ("lvad_retrain_parts", RETRAINING | {"approve"}),
        ("lvad_inspect_parts", INSPECTION),
    ]


def test_the_released_examples_build_dags_that_airflow_can_store():
    from airflow.serialization.serialized_objects import DagSerialization

    from lvad_ops import Placement, audit_dag, files_asset, inspect_dag, retrain_dag

    heavy = Placement(queue="gpu", pool="gpus")
    placed = audit_dag("s3://photos/all", source_conn_id="s3", heavy=heavy)
    alerting = audit_dag("/data/photos", default_args={"on_failure_callback": print})
    loop = [
        audit_dag("/data/good", name="parts"),
        audit_dag("/data/good", name="parts", schedule=files_asset("/data/good")),
        retrain_dag("parts"),
        inspect_dag("/data/incoming", name="parts"),
    ]

    for dag in (placed, alerting, *loop):
        dag.validate()
        stored = DagSerialization.from_dict(DagSerialization.to_dict(dag))
        assert set(stored.task_ids) == set(dag.task_ids)
    assert [task.task_id for task in placed.tasks if task.queue == "gpu"] == ["extract"]
    assert alerting.get_task("gate").on_failure_callback == [print]
    assert alerting.get_task("gate").retries == 2


def test_two_task_groups_of_each_kind_fit_in_one_dag():
    from airflow.sdk import DAG
    from airflow.serialization.serialized_objects import DagSerialization

    with DAG("two_lines") as dag:
        for name in "ab":
            audit = lvad_ops.audit_task_group(f"/{name}", name=name, group_id=f"audit_{name}")
            train = lvad_ops.retrain_task_group(name, approval=True, group_id=f"train_{name}")
            inspect = lvad_ops.inspect_task_group(
                f"/new/{name}", name=name, trigger_rule="none_failed", group_id=f"inspect_{name}"
            )
            audit >> train >> inspect

    kinds = {"audit": AUDIT, "train": RETRAINING | {"approve"}, "inspect": INSPECTION}
    expected = {f"{k}_{name}.{task}" for k in kinds for name in "ab" for task in kinds[k]}
    assert set(DagSerialization.from_dict(DagSerialization.to_dict(dag)).task_ids) == expected
    last_tasks = [group.output.operator.task_id for group in (audit, train, inspect)]
    assert last_tasks == ["audit_b.gate", "train_b.promote", "inspect_b.gate"]
    assert dag.get_task("train_b.select").upstream_task_ids == {"audit_b.gate"}

    # Each approval shows the figures of its own group's candidate.
    approve = dag.get_task("train_b.approve")
    assert "train_b.approve" in dag.get_task("train_b.promote").upstream_task_ids
    metrics = {"auroc": 0.98765, "pseudo_auroc": None, "false_alarms": 1, "good_images": 20}
    facts = {"version": "v1", "candidate": metrics, "live_version": None, "live": None}
    ti = SimpleNamespace(xcom_pull=lambda task_ids: {"train_b.evaluate": facts}[task_ids])
    text = dag.get_template_env().from_string(approve.body).render(ti=ti, task=approve)
    assert text.split("--- |\n")[1].strip() == "| Candidate | v1 | 0.988 |  | 1 of 20 |"


def test_an_approval_can_be_made_to_wait_for_other_tasks_too():
    from airflow.providers.standard.operators.empty import EmptyOperator

    with lvad_ops.retrain_dag("parts", approval=True) as dag:
        approve = dag.get_task("approve")
        [EmptyOperator(task_id=f"notify_{number}") for number in range(30)] >> approve

    pulled = []
    facts = dict.fromkeys(["version", "candidate", "live_version", "live"])
    ti = SimpleNamespace(xcom_pull=lambda task_ids: pulled.append(task_ids) or facts)
    dag.get_template_env().from_string(approve.body).render(ti=ti, task=approve)
    assert pulled == ["evaluate"]


@pytest.mark.parametrize(
    ("source", "name"),
    [("{{ var.value.photos }}", None), ("photos", None), ("s3://a:b@c/d", "set")],
)
def test_a_source_with_no_fixed_place_or_with_a_secret_is_refused_at_parse_time(source, name):
    with pytest.raises(InputError):
        lvad_ops.audit_dag(source, name=name)
