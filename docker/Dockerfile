# From the repository's root: docker build --file docker/Dockerfile --tag lvad-ops .
FROM apache/airflow:slim-3.3.2-python3.11

COPY --chown=airflow:0 pyproject.toml constraints.txt README.md LICENSE /tmp/lvad-ops/
COPY --chown=airflow:0 lvad_ops /tmp/lvad-ops/lvad_ops
RUN pip install --no-cache-dir --constraint /tmp/lvad-ops/constraints.txt \
        "/tmp/lvad-ops[cluster]" apache-airflow-providers-fab \
    && rm -r /tmp/lvad-ops

# For closed networks: timm names with spaces between them, such as the four defaults that
# docs/operations.md lists. An image with weights never asks the hub.
ARG BAKED_BACKBONES=""
ENV HF_HOME=/opt/airflow/weights
RUN umask 0002 \
    && python -c "import sys, timm; [timm.create_model(n, pretrained=True) for n in sys.argv[1:]]" \
        $BAKED_BACKBONES
ENV HF_HUB_OFFLINE=${BAKED_BACKBONES:+1}

COPY docker/init.sh /opt/airflow/init.sh
