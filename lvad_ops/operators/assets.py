"""The assets that connect the pipelines to each other and to users' DAGs."""

from airflow.sdk import Asset

from lvad_ops.settings import check_name


def audited_asset(name: str) -> Asset:
    """Updated each time that an audit of the data set `name` passes its gate."""
    return Asset(f"lvad-ops/{check_name(name)}/audited", group="lvad-ops")
