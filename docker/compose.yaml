# Airflow with two Celery workers that share no data folder. Run ./make-secrets.sh first.
# tests/cluster starts the same cluster from this file's environment and commands.
name: lvad-ops

x-airflow-environment: &airflow-environment
  AIRFLOW__API__SECRET_KEY: ${API_SECRET:?run make-secrets.sh}
  AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run make-secrets.sh}
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run make-secrets.sh}@redis:6379/0
  AIRFLOW__CELERY__WORKER_CONCURRENCY: "1"
  AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
  AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "False"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run make-secrets.sh}
  AIRFLOW__CORE__LOAD_EXAMPLES: "False"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?run make-secrets.sh}@postgres:5432/postgres
  AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER: s3://lvad-ops/logs
  AIRFLOW__LOGGING__REMOTE_LOG_CONN_ID: s3
  AIRFLOW__LOGGING__REMOTE_LOGGING: "True"
  AIRFLOW__LVAD_OPS__STORE: s3://lvad-ops/store
  AIRFLOW__LVAD_OPS__STORE_CONN_ID: s3
  AIRFLOW_CONN_S3: >-
    {"conn_type": "aws", "login": "lvad-ops", "password": "${S3_SECRET:?run make-secrets.sh}",
    "extra": {"endpoint_url": "http://s3:8333", "region_name": "us-east-1"}}
  AWS_EC2_METADATA_DISABLED: "true"

x-airflow: &airflow
  image: lvad-ops
  pull_policy: never
  environment: *airflow-environment
  volumes: [./dags:/opt/airflow/dags:ro]
  restart: unless-stopped
  depends_on:
    init: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: airflow
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make-secrets.sh}
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped
    healthcheck: {test: [CMD, pg_isready, --host=127.0.0.1], interval: 5s, retries: 24}

  redis:
    image: redis:7.0
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?run make-secrets.sh}"]
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for a password, so the others stay inside the container.
    command: [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3, -s3.ip.bind=0.0.0.0,
              -s3.port.iceberg=0, -master.volumeSizeLimitMB=1024, -volume.max=0]
    environment:
      AWS_ACCESS_KEY_ID: lvad-ops
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run make-secrets.sh}
    ports: [127.0.0.1:8333:8333]
    volumes: [s3:/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24

  init:
    <<: *airflow
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BAKED_BACKBONES: ${BAKED_BACKBONES:-}
    command: [bash, /opt/airflow/init.sh]
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run make-secrets.sh}
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
      s3: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [api-server]
    ports: [127.0.0.1:8080:8080]

  dag-processor:
    <<: *airflow
    command: [dag-processor]

  scheduler:
    <<: *airflow
    command: [scheduler]

  triggerer:
    <<: *airflow
    command: [triggerer]

  worker-1: &worker
    <<: *airflow
    command: [celery, worker, --queues, "default,heavy"]
    # Each worker sizes its threads by this, and cannot see the other's tasks.
    cpus: ${CORES_PER_WORKER:-2}
    stop_grace_period: 10m
    environment:
      <<: *airflow-environment
      # So that a stop reaches Celery alone, which lets its task finish.
      DUMB_INIT_SETSID: "0"

  worker-2: *worker

volumes:
  postgres:
  s3:
