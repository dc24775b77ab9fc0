# One image for every service. Build it from the repository's root:
#   docker build -f infra/Dockerfile -t fbops .
ARG CUDA_IMAGE=nvidia/cuda:12.9.1-runtime-ubuntu24.04
FROM ${CUDA_IMAGE}

# cuda12 or cuda13, to go with CUDA_IMAGE.
ARG EXTRA=cuda12

# Ubuntu drops a package's old versions, so a pin would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/fbops
ENV PATH=/opt/fbops/bin:$PATH

COPY . /usr/src/fbops
RUN pip install --no-cache-dir --constraint "/usr/src/fbops/constraints/${EXTRA}.txt" \
    "/usr/src/fbops[${EXTRA}]"

# A container may run as a user who has no home. Kernels and ingested files are kept in /data.
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    HOME=/tmp \
    FBOPS_CACHE_DIR=/data/.cache
WORKDIR /data
RUN chown 1000:1000 /data
USER 1000:1000

CMD ["fbops", "doctor"]
