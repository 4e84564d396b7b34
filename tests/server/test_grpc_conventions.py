"""What gRPC's own clients and tools expect of a server, and what our client does when servers are replaced."""

import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

import decision
from decision.server.lifecycle.child import running_server
from decision.v1 import decision_pb2 as pb
from decision.v1.decision_pb2_grpc import DecisionServiceStub
from tests.server.test_guards import connect, frame

PING = 6
GOAWAY = 7


@pytest.fixture(scope="module")
def server(tmp_path_factory, conformance):
    """On one kind of store only, as nothing here depends on it."""
    store = tmp_path_factory.mktemp("conventions") / "j.db"
    with running_server([conformance / "account-treatment.yaml", conformance / "loan-offer.yaml"], store) as running:
        yield running


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_both_versions_of_reflection_are_served(server, version):
    with grpc.insecure_channel(server.address) as channel:
        reflect = channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            reflection_pb2.ServerReflectionRequest.SerializeToString,
            reflection_pb2.ServerReflectionResponse.FromString,
        )
        questions = [{"list_services": ""}, {"file_containing_symbol": "decision.v1.DecisionService"}]
        services, files = reflect(reflection_pb2.ServerReflectionRequest(**each) for each in questions)
    assert "decision.v1.DecisionService" in [each.name for each in services.list_services_response.service]
    assert b"DecideBatch" in files.file_descriptor_response.file_descriptor_proto[0]


def test_an_idle_client_may_send_keepalive_pings(server):
    with connect(server.address) as connection, connection.makefile("rb") as received:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0) + frame(4, 1, 0))
        for _ in range(5):  # gRPC sends a client away at the third ping that comes too soon
            time.sleep(0.6)
            connection.sendall(frame(PING, 0, 0, bytes(8)))
            while (header := received.read(9))[3:5] != bytes([PING, 1]):
                assert header[3] != GOAWAY
                received.read(int.from_bytes(header[:3]))
            received.read(8)


def test_a_reply_too_large_for_its_client_can_be_fetched_in_parts(server, account):
    requests = [pb.DecideRequest(policy="account-treatment", inputs=account, request_id=f"r{n}") for n in range(200)]
    with grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", 20_000)]) as channel:
        stub = DecisionServiceStub(channel)
        whole = stub.DecideBatch.future(pb.DecideBatchRequest(requests=requests))
        assert whole.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "RetryInfo" not in str(whole.trailing_metadata())
        parts = [stub.DecideBatch(pb.DecideBatchRequest(requests=requests[n : n + 10])) for n in range(0, 200, 10)]
    with decision.Client(server.address) as client:
        logged = {each.id for each in client.list_decisions()}
    assert {result.decision.id for part in parts for result in part.results} == logged
    assert len(logged) == 200


def test_a_health_watch_is_told_of_a_shutdown_and_does_not_delay_it(policy_file, tmp_path):
    with running_server([policy_file], tmp_path / "j.db") as server, grpc.insecure_channel(server.address) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        server.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert watch.details() == "the server is shutting down"  # and not gRPC's cancellation after ten seconds
        assert server.process.wait() == 0


@contextmanager
def name_server(addresses):
    """A DNS server that answers every question for an IPv4 address with the last of these. Gives its port."""

    def answer():
        while True:
            query, sender = listener.recvfrom(512)
            if not query:
                return
            question = query[12 : query.index(b"\0", 12) + 5]
            is_for_ipv4 = question[-4:-2] == b"\0\1"
            record = struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(addresses[-1]) if is_for_ipv4 else b""
            listener.sendto(query[:2] + struct.pack(">5H", 0x8180, 1, is_for_ipv4, 0, 0) + question + record, sender)

    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.sendto(b"", listener.getsockname())
            thread.join()


def test_the_client_finds_a_server_that_has_moved(server):
    port = server.address.split(":")[1]
    old = grpc.server(ThreadPoolExecutor(1))
    no_policies = grpc.unary_unary_rpc_method_handler(lambda *_: b"")
    old.add_registered_method_handlers("decision.v1.DecisionService", {"ListPolicies": no_policies})
    try:
        old.add_insecure_port(f"127.0.0.2:{port}")
    except RuntimeError:
        pytest.skip("this system has only one loopback address")
    old.start()
    addresses = ["127.0.0.2"]
    with name_server(addresses) as dns, decision.Client(f"dns://127.0.0.1:{dns}/decision.test.:{port}") as client:
        assert client.list_policies() == []
        addresses.append("127.0.0.1")
        old.stop(0).wait()
        assert len(client.list_policies()) == 2
