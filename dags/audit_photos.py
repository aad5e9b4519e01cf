"""An Airflow DAG that audits a folder each night, and stops if over 10% of it is flagged.

Set the variable `lvad_photos` to your folder. It defaults to the one that `lvad-ops demo` makes.
"""

from lvad_ops import AuditSettings, audit_dag

dag = audit_dag(
    "{{ var.value.get('lvad_photos', '~/.lvad-ops/demo/photos') }}",
    name="photos",
    settings=AuditSettings(max_flagged_share=0.1),
)
