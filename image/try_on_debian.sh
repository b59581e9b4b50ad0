#!/usr/bin/env bash
# Build the Dockerfile on a plain Debian base, and ask that image for a completion on the CPU. It
# starts as under an LLMInferenceService: by `vllm serve`, with HOME=/home, and as a user that the
# image has never heard of. It needs no registry and no container engine.
# The build trusts this machine's certificates, and honours PIP_INDEX_URL and PIP_FIND_LINKS.
set -euo pipefail
cd "$(dirname "$0")/.."
: "${PYTHON:?Run this with: make test-image}"
if ((EUID != 0)) || ! hash buildah debootstrap; then
  echo "Run this as root, after: apt-get install buildah debootstrap" >&2
  exit 1
fi

work=$(mktemp -d)
buildah() { command buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }
clean_up() {
  if [[ -s $work/tmp/pid ]]; then kill "$(<"$work/tmp/pid")" 2>/dev/null || true; fi
  wait
  rm -rf --one-file-system "$work"
}
trap clean_up EXIT

echo "== A plain Debian base"
base=$(buildah from scratch)
root=$(buildah mount "$base")
debootstrap --variant=minbase bookworm "$root" >"$work/debootstrap.log" ||
  { tail "$work/debootstrap.log"; exit 1; }
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/pip-certificates.crt"
{
  echo "[global]"
  echo "cert = /etc/pip-certificates.crt"
  echo "${PIP_INDEX_URL:+index-url = $PIP_INDEX_URL}"
  echo "${PIP_FIND_LINKS:+find-links = $PIP_FIND_LINKS}"
} >"$root/etc/pip.conf"
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet --rm "$base" localhost/debian

echo "== The image"
wheels=()
if [[ -d ${PIP_FIND_LINKS:-} ]]; then wheels=(--volume "$PIP_FIND_LINKS:$PIP_FIND_LINKS:ro"); fi
buildah bud --isolation chroot "${wheels[@]}" --build-arg BASE_IMAGE=localhost/debian --tag ayaserver .
entrypoint=$(buildah inspect --type image --format '{{index .OCIv1.Config.Entrypoint 0}}' ayaserver)
container=$(buildah from ayaserver)

echo "== A completion"
"$PYTHON" - "$work/model" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download

files = ["*.json", "*.safetensors"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=sys.argv[1], allow_patterns=files)
PYTHON
chmod -R a+rX "$work/model"
mkdir -m 1777 "$work/tmp" "$work/home"
port=$("$PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
run() {
  buildah run --isolation chroot --user 65533:65533 --env HOME=/home --volume "$work/home:/home" \
    --volume "$work/model:/mnt/models:ro" --volume "$work/tmp:/tmp" "$container" -- "$@"
}
run "$entrypoint" --version
run python3 -c 'import os; from ayaserver.settings import parse
assert parse([], os.environ)[1].host == "0.0.0.0"'
# A chroot shares this machine's process ids, so the server's own can be signalled from here.
run sh -c 'echo $$ >/tmp/pid && exec "$@"' sh \
  vllm serve /mnt/models --served-model-name smollm2 --host 127.0.0.1 --port "$port" &
server=$!
run python3 -c "$(<charts/ayaserver/files/completion.py)" "http://127.0.0.1:$port" smollm2 300

echo "== SIGTERM"
[[ $(stat -c %u "$work/tmp/pid") == 65533 ]]
kill "$(<"$work/tmp/pid")"
wait "$server"
rm "$work/tmp/pid"
if find "$(buildah mount "$container")" -uid 65533 | grep .; then
  echo "The server wrote these outside /tmp and HOME, which a read-only root would refuse." >&2
  exit 1
fi
echo "The image answered as user 65533, wrote only under /tmp and HOME, and exited with 0 on SIGTERM."
