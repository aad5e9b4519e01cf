"""Airflow DAGs for the whole loop, on the Compose cluster's bucket."""

from lvad_ops import Placement, audit_dag, files_asset, inspect_dag, retrain_dag

good = "s3://lvad-ops/good"
common = {"name": "parts", "source_conn_id": "s3", "heavy": Placement(queue="heavy")}

audit_dag(good, schedule=files_asset(good, conn_id="s3"), **common)
retrain_dag(**common)
inspect_dag("s3://lvad-ops/incoming", **common)
