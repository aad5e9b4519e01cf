"""An Airflow DAG of your own: ingest new photos, audit them, and train on the clean manifest.

Its parameters default to the photos that `lvad-ops demo` makes.
"""

import shutil
from pathlib import Path

from airflow.sdk import DAG, task

from lvad_ops import AuditSettings, audit_task_group


@task
def ingest(params: dict) -> str:
    """Copy the photos that have landed into the data set."""
    landing, data_set = (Path(params[name]).expanduser() for name in ("folder", "data_set"))
    shutil.copytree(landing, data_set, dirs_exist_ok=True)
    return str(data_set)


@task
def train(audit: dict, params: dict) -> int:
    """Fit a small classifier on the images that passed. This runs only if the gate did."""
    import joblib
    import numpy as np
    import pandas as pd
    from PIL import Image
    from sklearn.neighbors import KNeighborsClassifier

    clean = pd.read_parquet(audit["clean_manifest"]).dropna(subset="label")
    pixels = [np.ravel(Image.open(path).convert("RGB").resize((16, 16))) for path in clean.path]
    model = KNeighborsClassifier().fit(pixels, clean.label.tolist())
    joblib.dump(model, Path(params["model"]).expanduser())
    return len(clean)


places = {
    "folder": "~/.lvad-ops/demo/photos",
    "data_set": "~/.lvad-ops/demo/ingested",
    "model": "~/.lvad-ops/demo/classifier.joblib",
}
with DAG("lvad_custom_audit", params=places) as dag:
    settings = AuditSettings(max_flagged_share=0.3)
    audit = audit_task_group(ingest(), name="ingested", settings=settings)
    train(audit.output)
