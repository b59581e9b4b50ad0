# syntax=docker-registry.wikimedia.org/repos/releng/blubber/buildkit:v1.8.0
version: v4

# The Dockerfile's image, for Blubber. Another base needs ROCm's torch, vLLM, pip and Python's headers.
base: docker.io/vllm/vllm-openai-rocm:v0.32.0

apt:
  packages: [ca-certificates, gcc, libc6-dev]

lives:
  in: /srv/app

runs:
  environment:
    PATH: /opt/lib/venv/bin:$PATH
    AYASERVER_HOST: 0.0.0.0
    HOME: /tmp
    USER: ayaserver
    XDG_CACHE_HOME: /tmp/cache
    XDG_CONFIG_HOME: /tmp/config
    TRITON_CACHE_DIR: /tmp/cache/triton
    PYTHONUNBUFFERED: "1"
    VLLM_NO_USAGE_STATS: "1"

variants:
  production:
    builders:
      - custom:
          requirements: [pyproject.toml, constraints/image.txt, image/install.py]
          command: [python3, image/install.py, dependencies]
      - custom:
          requirements: [README.md, LICENSE, image/entrypoint.sh, image/vllm.sh, server/]
          command: [python3, image/install.py, server]
    entrypoint: [/opt/lib/venv/bin/ayaserver]

  test:
    builders:
      - custom:
          requirements: [pyproject.toml, constraints/image.txt, image/install.py]
          command: [python3, image/install.py, dependencies]
      - custom:
          requirements: [constraints/cpu.txt]
          command: [python3, image/install.py, test-tools]
      - custom:
          requirements: [README.md, LICENSE, image/entrypoint.sh, image/vllm.sh, server/]
          command: [python3, image/install.py, server]
    copies: [local]
    # pytest writes beside the tests. The chart's tests need programs that this image lacks.
    runs:
      insecurely: true
    entrypoint: [/opt/lib/venv/bin/python, -m, pytest, --ignore=tests/deploy]
