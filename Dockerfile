# The base gives ROCm, torch, Triton and vLLM. Any Debian or Ubuntu image with those will do.
ARG BASE_IMAGE=docker.io/vllm/vllm-openai-rocm:v0.32.0
FROM ${BASE_IMAGE}

USER 0
# Triton needs a compiler at run time. A base that has pip keeps its own Python, and one that has
# everything needs no package mirror.
RUN packages="ca-certificates gcc libc6-dev"; \
    if ! python3 -m pip --version; then \
        packages="$packages python3-dev python3-pip"; \
    elif test -s /etc/ssl/certs/ca-certificates.crt && gcc -fsyntax-only -include Python.h -xc /dev/null \
        -I "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include", "posix_prefix"))')"; then \
        exit 0; \
    fi; \
    apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends --no-upgrade $packages \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /srv/app
COPY pyproject.toml ./
COPY constraints/image.txt constraints/
COPY image/install.py image/
RUN python3 image/install.py dependencies

COPY README.md LICENSE ./
COPY image/entrypoint.sh image/vllm.sh image/
COPY server/ server/
RUN python3 image/install.py server

# The server writes only under /tmp, so it runs as any user and on a read-only root file system.
# torch wants USER when the user id has no entry in /etc/passwd.
ENV PATH=/opt/lib/venv/bin:$PATH \
    AYASERVER_HOST=0.0.0.0 \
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
