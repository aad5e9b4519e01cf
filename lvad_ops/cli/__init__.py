"""The `lvad-ops` command and its embedded Airflow."""
