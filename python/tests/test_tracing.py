"""Spans of operations are children of the program's own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

TRACE, SPAN = "1" * 32, "2" * 16


def test_only_the_blocks_operations_have_the_parent(launch):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            for resource in request["resourceSpans"]:
                spans.extend(span for scope in resource["scopeSpans"] for span in scope["spans"])
            self.send_response(200)
            self.end_headers()

    program = f"""
    import sluice
    with sluice.init() as rt, rt.alloc(2, "int8") as region:
        with sluice.parent_span("00-{TRACE}-{SPAN}-01"):
            rt.copy(region[0], region[1]).wait()
        rt.copy(region[0], region[1]).wait()
    """
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        settings = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://127.0.0.1:{server.server_port}/v1/traces",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
            "OTEL_TRACES_SAMPLER": "always_on",
        }
        try:
            launch(program, ranks=None, env=settings)
        finally:
            server.shutdown()
    assert [span["traceId"] for span in spans if span.get("parentSpanId") == SPAN] == [TRACE]
    assert any(span["traceId"] != TRACE for span in spans)
