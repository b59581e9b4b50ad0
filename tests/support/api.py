"""A small client for a running server, which shows replies as they are on the wire."""

import contextlib
import json
import socket
import time

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

COMPLETIONS, CHAT = "/openai/v1/completions", "/openai/v1/chat/completions"


class Api:
    def __init__(self, server, key=None):
        self.server = server
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(
            base_url=server.url, headers=self.headers, timeout=120, trust_env=False
        )
        self.openai = openai.OpenAI(
            base_url=f"{server.url}/openai/v1",
            api_key=key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def post(self, **fields):
        """Send a chat if there are messages, and else a completion."""
        return self.http.post(_path(fields), json={"model": "tiny"} | fields)

    def whole(self, **fields):
        reply = self.post(**fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def choice(self, **fields):
        [choice] = self.whole(**fields)["choices"]
        return choice

    def events(self, **fields):
        reply = self.post(stream=True, **fields)
        assert reply.headers["content-type"].startswith("text/event-stream"), reply.text
        *events, done, rest = reply.text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    @contextlib.contextmanager
    def unread(self, path=None, **fields):
        """Send a request, read nothing, and hang up at the end of the block."""
        body = json.dumps({"model": "tiny"} | fields).encode()
        headers = self.headers | {"Host": "localhost", "Content-Length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
            connection.connect((self.http.base_url.host, self.http.base_url.port))
            path = path or _path(fields)
            connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
            yield

    def samples(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        named = [sample for sample in self.samples() if sample.name == name]
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.server.log()[-3000:]
            time.sleep(0.02)

    def wait_until_idle(self):
        gauges = {f"vllm:num_requests_{state}" for state in ("running", "waiting")}
        gauges.add("vllm:kv_cache_usage_perc")
        self.wait_for(lambda: not any(s.value for s in self.samples() if s.name in gauges))


def _path(fields):
    return CHAT if "messages" in fields else COMPLETIONS
