"""A throw-away Kubernetes API server on loopback. It validates and stores objects; nothing runs."""

import contextlib
import json
import secrets
import ssl
import subprocess
import time

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.deploy.chart import program
from tests.support.server import free_port

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def eventually(attempt, seconds=180):
    """Repeat `attempt` until it stops failing."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except (AssertionError, OSError, httpx.TransportError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


@contextlib.contextmanager
def daemon(name, folder, *arguments):
    with open(folder / f"{name}.log", "wb") as log:
        process = subprocess.Popen([program(name), *arguments], stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


class Cluster:
    def __init__(self, client, kubeconfig):
        self.client = client
        self.kubeconfig = kubeconfig

    def get(self, path):
        response = self.client.get(path)
        assert response.is_success, response.text
        return response.json()

    def post(self, item, *, dry_run=True):
        group = "api" if item["apiVersion"] == "v1" else "apis"
        scope = f"namespaces/{name}/" if (name := item["metadata"].get("namespace")) else ""
        kind = item["kind"].lower()
        path = f"/{group}/{item['apiVersion']}/{scope}{kind}{'es' if kind[-1] == 's' else 's'}"
        options = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return self.client.post(path, params=options, json=item)

    def accept(self, item, *, dry_run=True):
        response = self.post(item, dry_run=dry_run)
        assert response.is_success, response.text

    def create(self, kind, **metadata):
        self.accept({"apiVersion": "v1", "kind": kind, "metadata": metadata}, dry_run=False)

    def define(self, crd):
        """Return the path that lists the new kind."""
        plural, group = crd["metadata"]["name"].split(".", 1)
        listing = f"/apis/{group}/{crd['spec']['versions'][0]['name']}/{plural}"
        self.accept(crd, dry_run=False)
        eventually(lambda: self.get(listing))
        return listing

    @contextlib.contextmanager
    def defining(self, crd):
        name, listing = crd["metadata"]["name"], self.define(crd)
        yield
        self.client.delete(f"{CRDS}/{name}")

        def gone():
            assert self.client.get(f"{CRDS}/{name}").status_code == 404
            assert self.client.get(listing).status_code == 404

        eventually(gone)


@contextlib.contextmanager
def running_cluster(folder):
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex()
    url, certificate = f"https://127.0.0.1:{port}", folder / "apiserver.crt"
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "accounts.key").write_bytes(
        rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    etcd = [
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    ]
    api_server = [
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens.csv",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={folder}/accounts.key",
        f"--service-account-signing-key-file={folder}/accounts.key",
        f"--service-account-issuer={url}",
        "--service-cluster-ip-range=10.96.0.0/16",
    ]
    cluster = {"server": url, "certificate-authority": str(certificate)}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    with daemon("etcd", folder, *etcd), daemon("kube-apiserver", folder, *api_server):
        options = {
            # The API server writes its own certificate as it starts.
            "verify": eventually(lambda: ssl.create_default_context(cafile=certificate)),
            "headers": {"Authorization": f"Bearer {token}"},
        }
        with httpx.Client(base_url=url, timeout=120, trust_env=False, **options) as client:

            def ready():
                assert client.get("/readyz").is_success, f"See the logs in {folder}"

            eventually(ready)
            yield Cluster(client, folder / "kubeconfig")
