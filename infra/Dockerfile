# One image serves as the Prefect server, the Dask scheduler, a worker and `tidemill up`, so their versions agree.
#
#   docker build -f infra/Dockerfile -t tidemill .
#   docker build -f infra/Dockerfile -t tidemill:cuda --target cuda .

# MinIO no longer publishes images, and conda-forge builds it from source.
FROM mambaorg/micromamba:2 AS minio
RUN micromamba install --yes --name base --channel conda-forge minio-server && micromamba clean --all --yes
USER root
RUN install --directory --owner "$MAMBA_USER" /data
USER $MAMBA_USER

FROM python:3.13-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
# The kernels are compiled on first use, and site-packages is read-only for the user.
ENV NUMBA_CACHE_DIR=/home/tidemill/.cache/numba
RUN useradd --create-home --uid 1000 tidemill && install --directory --owner tidemill /project /keys
COPY pyproject.toml README.md /source/
COPY kernels /source/kernels
COPY src /source/src
COPY flows /source/flows
RUN pip install /source
WORKDIR /project
CMD ["tidemill", "--help"]

# The extra brings the CUDA libraries, so the host needs only NVIDIA's driver and container toolkit.
FROM base AS cuda
ARG CUDA=cuda13
RUN pip install "/source[$CUDA]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000

FROM base AS cpu
USER 1000
