# The base gives ROCm, torch, Triton and vLLM. Any Debian or Ubuntu image with those will do.
ARG BASE_IMAGE=docker.io/vllm/vllm-openai-rocm:v0.24.0
FROM ${BASE_IMAGE}

USER 0
# Triton needs a compiler at run time. A base that has pip keeps its own Python.
RUN packages="ca-certificates gcc libc6-dev" \
    && { python3 -m pip --version || packages="$packages python3-dev python3-pip"; } \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends --no-upgrade $packages \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /srv/app
COPY pyproject.toml ./
COPY constraints/image.txt constraints/
COPY image/install.py image/
RUN python3 image/install.py dependencies

COPY README.md LICENSE ./
COPY server/ server/
RUN python3 image/install.py server

# The server writes only under /tmp, so it runs as any user and on a read-only root file system.
# torch wants USER when the user id has no entry in /etc/passwd.
ENV PATH=/opt/lib/venv/bin:$PATH \
    HOME=/tmp \
    USER=ayaserver \
    XDG_CACHE_HOME=/tmp/cache \
    XDG_CONFIG_HOME=/tmp/config \
    TRITON_CACHE_DIR=/tmp/cache/triton \
    PYTHONUNBUFFERED=1 \
    VLLM_NO_USAGE_STATS=1

USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["/opt/lib/venv/bin/ayaserver"]
CMD []
