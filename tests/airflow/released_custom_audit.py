"""The operators in an Airflow DAG of your own, which goes on to use the results."""

from airflow.sdk import DAG, task

from lvad_ops.operators import (
    ExtractFeaturesOperator,
    FitLVADOperator,
    ScanImagesOperator,
    ScoreLVADOperator,
)


@task
def list_outliers(scores: dict) -> list[str]:
    import pyarrow.parquet as pq

    flagged = pq.read_table(scores["results"], filters=[("flagged", "=", True)])
    return flagged["path"].to_pylist()[:20]


with DAG("lvad_custom_audit", params={"folder": "~/.lvad-ops/demo/photos"}) as dag:
    scan = ScanImagesOperator(task_id="scan", source="{{ params.folder }}")
    extract = ExtractFeaturesOperator(task_id="extract", scan=scan.output)
    fit = FitLVADOperator(task_id="fit", features=extract.output)
    score = ScoreLVADOperator(task_id="score", models=fit.output)
    list_outliers(score.output)
