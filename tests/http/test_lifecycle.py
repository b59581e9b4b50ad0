"""Starting, stopping and dying, seen from outside the process."""

import contextlib
import json
import signal
import socket
import time

import httpx
import psutil
import pytest

from tests.support.server import running_server

READY_PATHS = ["/v2/health/ready", "/v2/models/tiny/ready", "/v1/models/tiny", "/openai/health"]
LIVE_PATHS = ["/", "/v2/health/live", "/metrics"]
ONE_AT_A_TIME = ("--max_num_seqs", "1")
CHOICES, TOKENS = 4, 400


def statuses(server, paths):
    return {server.status(path) for path in paths}


def engine_of(server):
    def engines():
        found = []
        for child in psutil.Process(server.process.pid).children():
            with contextlib.suppress(psutil.Error):
                found += [child] if "ayaserver.engine" in child.cmdline() else []
        return found

    server.wait_for(engines)
    return engines()[0]


def assert_ends(process):
    deadline = time.monotonic() + 30
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "a process was left behind"
            time.sleep(0.05)


def complete(server, **fields):
    body = {"model": "tiny", "prompt": "hello", "max_tokens": 2} | fields
    return httpx.post(f"{server.url}/openai/v1/completions", json=body, timeout=120)


@contextlib.contextmanager
def paused_stream(server):
    """Yield the engine, paused in the middle of a stream, and that stream's later events."""
    engine = engine_of(server)
    body = {"model": "tiny", "prompt": "hello", "max_tokens": TOKENS, "n": CHOICES, "seed": 0}
    body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    url = f"{server.url}/openai/v1/completions"
    with httpx.stream("POST", url, json=body, timeout=120) as reply:
        assert reply.status_code == 200
        engine.suspend()
        try:
            yield engine, (line.removeprefix("data: ") for line in reply.iter_lines() if line)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                engine.resume()


def error_in(events):
    [error] = [json.loads(event)["error"] for event in events if event.startswith('{"error"')]
    return error["message"]


def test_live_while_loading_then_ready_with_a_quiet_staged_log(tiny):
    with running_server(tiny(), "--log_format", "json", wait=False) as server:
        engine = engine_of(server)
        engine.suspend()
        try:
            assert statuses(server, LIVE_PATHS) == {200}
            assert statuses(server, READY_PATHS) == {503}
            assert complete(server).status_code == 503
        finally:
            engine.resume()
        server.wait_until_ready()
        assert statuses(server, LIVE_PATHS + READY_PATHS) == {200}
        assert server.status("/v2/models/other/ready") == 404
        for verb in ("unload", "load"):
            httpx.post(f"{server.url}/v2/repository/models/tiny/{verb}")
            assert complete(server).status_code == 200

        front = psutil.Process(server.process.pid)
        assert [each.path for each in front.memory_maps() if "libtorch" in each.path] == []
        sockets = front.connections()
        listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
        assert [f"http://{host}:{port}" for host, port in listening] == [server.url]

        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        assert not engine.is_running()
        lines = [json.loads(line) for line in server.log().splitlines()]

    assert {line["level"] for line in lines} == {"INFO"}
    assert "/health" not in json.dumps(lines)
    messages = [line["message"] for line in lines]
    assert (messages[0], messages[-1]) == ("listening", "stopped")
    stages = [line for line in lines[: messages.index("ready")] if "stage" in line]
    assert {"checkpoint", "tokenizer"} < {line["stage"] for line in stages}
    assert all({"seconds", "host_gib", "gpu_gib"} <= set(line) for line in stages)


def test_sigterm_lets_open_streams_finish(tiny):
    with (
        running_server(tiny(), *ONE_AT_A_TIME, "--grace_period", "300") as server,
        paused_stream(server) as (engine, events),
    ):
        server.process.terminate()
        server.wait_for(lambda: server.status("/v2/health/ready") == 503)
        server.process.terminate()  # as a parent does that passes the signal on
        assert statuses(server, LIVE_PATHS) == {200}
        assert complete(server).status_code == 503
        engine.resume()
        *_, last, done = events
        assert json.loads(last)["usage"]["completion_tokens"] == CHOICES * TOKENS
        assert done == "[DONE]"
        assert server.process.wait(60) == 0
        assert not engine.is_running()
        assert server.termination_log() == ""


@pytest.mark.parametrize("cause", ["grace period", "second Ctrl-C"])
def test_streams_that_are_cut_short_are_told(tiny, cause):
    seconds = 0.5 if cause == "grace period" else 300
    with (
        running_server(tiny(), *ONE_AT_A_TIME, "--grace_period", seconds) as server,
        paused_stream(server) as (engine, events),
    ):
        server.process.terminate()
        if cause == "second Ctrl-C":
            server.wait_for(lambda: "stopping" in server.log())
            server.process.send_signal(signal.SIGINT)
        assert "stopping" in error_in(events)
        assert server.process.wait(60) == 0
        assert not engine.is_running()
        assert "--grace_period" in server.log()
        assert "shutting_down" in server.log() and "engine_dead" not in server.log()
        assert "ERROR" not in server.log()
        assert "Traceback" not in server.log()


def test_sigterm_while_loading(tiny):
    with running_server(tiny(), wait=False) as server:
        engine = engine_of(server)
        engine.suspend()
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert not engine.is_running()
        assert "ERROR" not in server.log()


def test_sigterm_before_the_http_server_runs(tiny):
    with running_server(tiny(), wait=False) as server:
        server.wait_for(lambda: "listening" in server.log())
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_sigterm_while_downloading(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(120)
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_ETAG_TIMEOUT": "600",
            "HF_HUB_DOWNLOAD_TIMEOUT": "600",
            "no_proxy": "127.0.0.1",
        }
        with (
            running_server(None, "--model_id", "org/model", env=env, wait=False) as server,
            silent_hub.accept()[0],
        ):
            assert statuses(server, LIVE_PATHS) == {200}
            server.process.terminate()
            assert server.process.wait(60) == 0


@pytest.mark.parametrize(("fault", "seconds"), [("killed", 300), ("hung", 8)])
def test_a_failed_engine_fails_open_streams_and_the_process(tiny, fault, seconds):
    with (
        running_server(tiny(), *ONE_AT_A_TIME, "--engine_timeout", seconds) as server,
        paused_stream(server) as (engine, events),
    ):
        if fault == "killed":
            engine.kill()
        assert fault in error_in(events)
        assert server.process.wait(60) == 1
        assert not engine.is_running()
        assert fault in server.termination_log()
        assert "Traceback" not in server.log()


@pytest.mark.parametrize("ready", [False, True], ids=["loading", "ready"])
def test_the_engine_goes_when_the_front_is_killed(tiny, ready):
    with running_server(tiny(), wait=ready) as server:
        engine = engine_of(server)
        server.process.kill()
        assert_ends(engine)


def failure_of(server):
    """The one message of a start that fails."""
    assert server.process.wait(120) == 1
    assert server.log().count(" ERROR ") == 1
    assert "Traceback" not in server.log()
    assert server.termination_log().splitlines()[0] in server.log()
    return server.termination_log()


def test_a_missing_checkpoint_is_explained(tmp_path):
    with running_server(tmp_path / "absent", wait=False) as server:
        assert str(tmp_path / "absent") in failure_of(server)


def test_a_flag_for_vllm_is_refused_once_torch_is_chosen(tiny):
    with running_server(tiny(), "--cpu-offload-gb", "4", wait=False) as server:
        assert "--cpu-offload-gb" in failure_of(server)


def test_a_port_in_use_is_explained(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with running_server(tiny(), "--http_port", port, wait=False) as server:
            assert f"port {port}: the port is in use" in failure_of(server)


def test_a_grpc_port_in_use_is_explained(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--enable_grpc", "--grpc_port", taken.getsockname()[1])
        with running_server(tiny(), *flags, wait=False) as server:
            assert "Change --grpc_port" in failure_of(server)
            assert "WARNING" not in server.log()


def test_a_bad_certificate_is_explained(tiny, tmp_path):
    flags = ("--ssl_certfile", tmp_path / "cert", "--ssl_keyfile", tmp_path / "key")
    with running_server(tiny(), *flags, wait=False) as server:
        assert f"--ssl_certfile {tmp_path / 'cert'}" in failure_of(server)
