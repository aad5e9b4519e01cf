"""Airflow DAGs that keep a defect detector trained on new good photos, and inspect with it.

The folders are those that `lvad-ops demo` makes. Watching them needs Airflow's triggerer.
"""

from pathlib import Path

from lvad_ops import audit_dag, files_asset, inspect_dag, retrain_dag

parts = Path.home() / ".lvad-ops/demo/parts"

audit = audit_dag(parts / "good", name="parts", schedule=files_asset(parts / "good"))
retrain = retrain_dag("parts")
inspect = inspect_dag(parts / "incoming", name="parts")
