"""The pages in Airflow's UI. They run in the API server, read the store, and import no torch."""
