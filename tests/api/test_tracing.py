"""Spans, as a real collector's two protocols receive them."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import SimpleQueue

import grpc
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services

from ayaserver.api.http import routes
from ayaserver.api.service import Service
from ayaserver.errors import StartupError
from ayaserver.settings import Settings
from tests.support.front import OneToken, attach

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture(params=["http", "grpc"])
def collector(request, monkeypatch):
    received = SimpleQueue()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Http(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path == "/v1/traces":
                received.put(messages.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    class Grpc(services.TraceServiceServicer):
        def Export(self, export, _):
            received.put(export)
            return messages.ExportTraceServiceResponse()

    if request.param == "http":
        with HTTPServer(("127.0.0.1", 0), Http) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}", received
            server.shutdown()
    else:
        server = grpc.server(ThreadPoolExecutor(1))
        services.add_TraceServiceServicer_to_server(Grpc(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"grpc://127.0.0.1:{port}", received
        server.stop(None)


def test_spans_continue_the_callers_trace_without_its_text(collector, model, caplog):
    caplog.set_level("INFO", "ayaserver")
    settings = Settings(otlp_traces_endpoint=collector[0], lora_modules=(("tuned", "folder"),))
    service, app = Service(settings), FastAPI()
    attach(service, OneToken(), model.tokenizer, 64)
    routes.install(app, service)
    for parent in (f"00-{TRACE}-{PARENT}-00", f"00-{TRACE}-{PARENT}-01"):  # the first is unsampled
        body, headers = {"model": "tuned", "prompt": "Secret"}, {"traceparent": parent}
        TestClient(app).post("/v1/completions", json=body, headers=headers)
    service.tracer.flush()

    export = collector[1].get(timeout=60)
    *stages, whole = export.resource_spans[0].scope_spans[0].spans
    assert (whole.trace_id.hex(), whole.parent_span_id.hex()) == (TRACE, PARENT)
    assert [span.name for span in stages] == ["prepare", "queue", "prefill", "decode"]
    assert {span.parent_span_id for span in stages} == {whole.span_id}
    assert stages[0].start_time_unix_nano == whole.start_time_unix_nano
    assert stages[-1].end_time_unix_nano == whole.end_time_unix_nano
    attributes = {each.key: each.value for each in whole.attributes}
    assert attributes["gen_ai.usage.input_tokens"].int_value == 7
    assert attributes["gen_ai.request.model"].string_value == "tuned"
    assert b"Secret" not in export.SerializeToString()
    assert [r.fields["trace_id"] for r in caplog.records if r.message == "request"] == [TRACE] * 2


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(StartupError, match=r"ayaserver\[tracing\]"):
        Service(Settings(otlp_traces_endpoint="http://127.0.0.1:1"))
