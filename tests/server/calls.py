"""Plain ways to call a server, to wait for it and to watch it."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families


def http(address, path, body=None, headers=None, context=None, method=None):
    connection = (
        HTTPSConnection(address, context=context, timeout=20) if context else HTTPConnection(address, timeout=20)
    )
    content = json.dumps(body) if isinstance(body, dict) else body
    try:
        connection.request(
            method or ("GET" if body is None else "POST"),
            path,
            content,
            {"content-type": "application/json"} | (headers or {}),
        )
        response = connection.getresponse()
        text = response.read().decode()
    finally:
        connection.close()
    return response.status, json.loads(text) if response.getheader("content-type") == "application/json" else text


def metric(server, name, **labels):
    """The sum of the series that have these labels."""
    families = text_string_to_metric_families(http(server.also["metrics"], "/metrics")[1])
    return sum(
        each.value
        for family in families
        for each in family.samples
        if each.name == name and labels.items() <= each.labels.items()
    )


def zone_where(time, hour):
    """A time zone whose clocks show this hour at this UTC time."""
    ahead = (hour - time.hour + 12) % 24 - 12
    return f"Etc/GMT{-ahead:+}"


def eventually(condition, what="the condition holds", seconds=120):
    """Waits until `condition()` gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.02)
    return result


@contextmanager
def collector(protocol):
    """An OTLP receiver. Gives its address, and what it has been sent by signal."""
    received = {"traces": [], "metrics": []}

    def take(path, body):
        kind, message = (
            ("traces", ExportTraceServiceRequest) if "trace" in path else ("metrics", ExportMetricsServiceRequest)
        )
        received[kind].append(message.FromString(body))
        return b""

    class OverGrpc(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(lambda body, _: take(details.method, body))

    class OverHttp(BaseHTTPRequestHandler):
        def do_POST(self):
            take(self.path, self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    if protocol == "grpc":
        server = grpc.server(ThreadPoolExecutor(2), [OverGrpc()])
        port = server.add_insecure_port("127.0.0.1:0")
        stop = partial(server.stop, 0)
        server.start()
    else:
        server = HTTPServer(("127.0.0.1", 0), OverHttp)
        port = server.server_port
        stop = server.shutdown
        threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{port}", received
    finally:
        stop()
