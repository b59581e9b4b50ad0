"""KServe's own options and Wikimedia's variables, on running servers."""

import shutil
import ssl
import subprocess

import grpc
import httpx
import psutil
import pytest
from kserve import InferInput, InferRequest, InferResponse
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

from tests.support.server import free_port, running_server

ALIAS = "publishers/ns/models/aya"


@pytest.fixture(scope="module")
def served(tiny, tmp_path_factory):
    """A server that is set up only by Wikimedia's variables, and its gRPC client."""
    link, folder = tmp_path_factory.mktemp("mnt") / "models", tiny()
    env = {"MODEL_NAME": "aya", "MODEL_PATH": f"{link}/", "LLM_CLASS": "llm.Aya"}
    env |= {"MODEL_INIT_MODE": "async"}  # as for oci://, whose container links the folder later
    env |= {"DTYPE": "float32", "BITSANDBYTES_DTYPE": "int4", "DEVICE": "cpu"}
    port = free_port()
    flags = ("--enable_grpc", "true", "--grpc_port", port, "--event-loop", "asyncio")
    flags += ("--model_aliases", ALIAS)
    with (
        running_server(None, *flags, "--enable_docs_url", "true", env=env, wait=False) as server,
        grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        server.wait_for(lambda: "waiting for the model folder" in server.log())
        link.symlink_to(folder)
        server.wait_until_ready()
        yield server, GRPCInferenceServiceStub(channel)


def infer(client, name="aya", datatype="BYTES", data="Grüß dich", **parameters):
    prompt = InferInput("prompt", [1], datatype, [data])
    request = InferRequest(name, [prompt], parameters=parameters)
    return InferResponse.from_grpc(client.ModelInfer(request.to_grpc(), timeout=120))


def test_a_wikimedia_deployment_answers(served):
    server, _ = served
    body = {"prompt": "Grüß dich", "result_length": 3}
    reply = httpx.post(f"{server.url}/v1/models/aya:predict", json=body, timeout=120).json()
    assert reply["model_name"] == "aya"
    assert "Grüß dich" in reply["response"]
    assert "BITSANDBYTES_DTYPE=int4 means --quantization nf4" in server.log()


def test_v2_over_http(served):
    server, _ = served

    def post(**changes):
        prompt = {"name": "prompt", "shape": [1], "datatype": "BYTES", "data": ["Grüß dich"]}
        body = {"inputs": [prompt | changes], "parameters": {"result_length": 3}}
        return httpx.post(f"{server.url}/v2/models/aya/infer", json=body, timeout=120)

    assert "Grüß dich" in post().json()["outputs"][0]["data"][0]
    for wrong in ({"data": [1]}, {"data": []}, {"datatype": "TEXT"}, {"shape": "x"}):
        assert post(**wrong).is_client_error
    for route in ("v2/models/aya/infer", "v1/models/aya:explain"):
        assert httpx.post(f"{server.url}/{route}", content=b"{").is_client_error
    assert httpx.post(f"{server.url}/v1/models/aya:explain", json={}).status_code == 501
    assert "Traceback" not in server.log()


def test_a_second_name_with_slashes_works_in_kserves_protocols(served):
    server, client = served
    prompt = {"name": "prompt", "shape": [1], "datatype": "BYTES", "data": ["."]}
    body = {"inputs": [prompt], "parameters": {"result_length": 1}}
    with httpx.Client(base_url=f"{server.url}/v2/models", timeout=120, trust_env=False) as http:
        assert http.post(f"/{ALIAS}/infer", json=body).json()["model_name"] == ALIAS
        assert http.get(f"/{ALIAS}/ready").json() == {"name": ALIAS, "ready": True}
        assert http.get(f"/{ALIAS}").json()["name"] == ALIAS
        assert http.get("/other/name").status_code == 404
    assert infer(client, ALIAS, result_length=1).model_name == ALIAS


def test_every_port_keeps_to_loopback_and_a_foreign_host_is_refused(served):
    server, _ = served
    front = psutil.Process(server.process.pid)
    ours = {each.pid for each in (front, *front.children(recursive=True))}
    listening = [each for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]
    addresses = [each.laddr.ip for each in listening if each.pid in ours]
    assert [address.removeprefix("::ffff:") for address in addresses] == ["127.0.0.1"] * 2
    assert httpx.get(server.url, headers={"host": "pages.example"}).status_code == 403


def test_the_docs_page_is_served_when_asked_for(served):
    server, _ = served
    assert (server.status("/docs"), server.status("/openapi.json")) == (200, 200)


def test_grpc_predicts_and_cannot_unload(served):
    _, client = served
    with pytest.raises(grpc.RpcError, match="cannot be unloaded"):
        client.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name="aya"))
    assert client.ServerReady(messages.ServerReadyRequest()).ready
    [text] = infer(client, result_length=3).outputs[0].data
    assert "Grüß dich" in text.decode()


@pytest.mark.parametrize(
    ("wrong", "code"),
    [
        ({"name": "other"}, "NOT_FOUND"),
        ({"datatype": "INT32", "data": 1}, "INVALID_ARGUMENT"),
        ({"data": b"\xff"}, "INVALID_ARGUMENT"),
        ({"result_length": -1}, "INVALID_ARGUMENT"),
    ],
)
def test_grpc_refuses_bad_calls(served, wrong, code):
    with pytest.raises(grpc.RpcError) as caught:
        infer(served[1], **wrong)
    assert caught.value.code().name == code


def test_grpc_refuses_a_million_values_before_it_reads_them(served):
    call = messages.ModelInferRequest(model_name="aya", raw_input_contents=[bytes(4_000_000)])
    call.inputs.add(name="prompt", datatype="BYTES", shape=[1_000_000])
    with pytest.raises(grpc.RpcError, match="one input"):
        served[1].ModelInfer(call, timeout=120)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_https_with_a_certificate_that_is_renewed(tiny, tmp_path):
    def issue(cert, key):
        make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=t"
        make += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            [*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
        )
        return ssl.create_default_context(cafile=cert)

    def is_live(trust):
        url = f"{server.url.replace('http', 'https')}/v2/health/live"
        return httpx.get(url, verify=trust, timeout=120).status_code == 200

    cert, key, next_key = (tmp_path / name for name in ("cert.pem", "key.pem", "next.pem"))
    first = issue(cert, key)
    flags = ("--ssl_certfile", cert, "--ssl_keyfile", key, "--enable-ssl-refresh")
    with running_server(tiny(), *flags, wait=False) as server:
        server.wait_for(lambda: "listening" in server.log())
        assert is_live(first)
        second = issue(cert, next_key)  # the pair does not match yet
        assert is_live(first) and is_live(first)
        assert server.log().count("earlier certificate stays") == 1
        next_key.replace(key)
        assert is_live(second)
