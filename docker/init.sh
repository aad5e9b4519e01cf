#!/usr/bin/env bash
# Prepares the database, the user `admin` and the bucket. It can be run again.
set -euo pipefail

airflow db migrate
airflow users create --username admin --password "$ADMIN_PASSWORD" --role Admin \
    --firstname Admin --lastname Admin --email admin@example.invalid
python - <<'PYTHON'
from lvad_ops.operators.connections import open_folder

bucket = open_folder("s3://lvad-ops", "s3")
if not bucket.exists():
    bucket.fs.mkdir(bucket.root)
PYTHON
