"""How a server is to run, and whether that is safe. Each setting is an option of `decision serve`."""

import ipaddress
import re
import socket
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from decision.errors import InputError, ServiceError

DRAIN_SECONDS = 10
STOP_SECONDS = DRAIN_SECONDS + 5  # after this, a stopping server exits whatever it is waiting for
GREETING_SECONDS = 10  # for a new connection's handshake, or its first request
IDLE_SECONDS = 75  # longer than load balancers usually keep an unused connection
UPLOAD_SECONDS = 30


def slow_upload() -> InputError:
    return InputError.on("", f"the whole body did not arrive within {UPLOAD_SECONDS} seconds")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        parts = re.fullmatch(r"(.+):(\d{1,5})", text)
        if not parts or int(parts[2]) > 65_535:
            raise ServiceError(f"cannot listen on '{text}': write HOST:PORT, such as 127.0.0.1:50051")
        return cls(parts[1].strip("[]"), int(parts[2]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def resolved(self) -> list[tuple[socket.AddressFamily, Any]]:
        flags = socket.AI_ADDRCONFIG if self.host[:1].isalpha() else 0
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM, flags=flags)
        except (OSError, UnicodeError) as error:
            raise ServiceError(f"cannot listen on {self}: {getattr(error, 'strerror', error)}") from None
        return list(dict.fromkeys((family, address) for family, _, _, _, address in found))

    @property
    def is_loopback(self) -> bool:
        return all(ipaddress.ip_address(address[0]).is_loopback for _, address in self.resolved())

    def sockets(self, shared: bool = False) -> list[socket.socket]:
        try:
            return [
                socket.create_server(
                    address, family=family, reuse_port=shared, backlog=2048, dualstack_ipv6=address[0] == "::"
                )
                for family, address in self.resolved()
            ]
        except OSError as error:
            raise ServiceError(f"cannot listen on {self}: {error.strerror}") from None

    def free(self) -> "Address":
        """With a real port in place of 0. gRPC is content with any one of a name's addresses, and never says why not."""
        probes = self.sockets()
        port = probes[0].getsockname()[1]
        for probe in probes:
            probe.close()
        return Address(self.host, port)


def _address(description: str, is_optional: bool = True) -> Any:
    def parse(text: str | Address) -> Address | None:
        return None if is_optional and not text else Address.parse(str(text))

    return Option(parser=parse, metavar="HOST:PORT", help=description)


def _seconds(description: str) -> Any:
    return Option(min=0, metavar="SECONDS", help=description)


@dataclass(frozen=True)
class ServerSettings:
    """The fields after `store` are the options of `decision serve`, with their defaults, ranges and help."""

    paths: list[Path]
    store: str
    _: KW_ONLY
    listen: Annotated[Address, _address("Serve gRPC at this address. Port 0 takes a free port.", is_optional=False)] = (
        Address("127.0.0.1", 50051)
    )
    http: Annotated[Address | None, _address("Also serve the API as JSON over HTTP at this address.")] = None
    metrics: Annotated[Address | None, _address("Serve /metrics for Prometheus at this address.")] = None
    probes: Annotated[Address | None, _address("Serve gRPC health checks at this address, without TLS.")] = None
    workers: Annotated[int, Option(min=1, max=256, help="The number of processes that share the ports.")] = 1
    tls_cert: Annotated[Path | None, Option(help="The server's certificate chain, as a PEM file.")] = None
    tls_key: Annotated[Path | None, Option(help="The private key of that certificate, as a PEM file.")] = None
    client_ca: Annotated[Path | None, Option(help="Require client certificates issued by this authority.")] = None
    callers: Annotated[Path | None, Option(help="The file that says who may do what. `decision token` writes it.")] = (
        None
    )
    approved: Annotated[Path | None, Option(help="A file that lists the policy versions that may be served.")] = None
    allow_insecure: Annotated[
        bool, Option("--allow-insecure", help="Accept calls from other machines without TLS or authentication.")
    ] = False
    max_queue: Annotated[
        int,
        Option(
            min=1, max=10**6, help="The number of calls that may wait in one process. Each caller is sure of a tenth."
        ),
    ] = 1000
    max_connections: Annotated[
        int, Option(min=1, max=10**6, help="The number of connections that one process keeps open on each port.")
    ] = 2000
    max_streams: Annotated[
        int, Option(min=1, max=10**6, help="The number of streams that one caller may have open in one process.")
    ] = 16
    history_events: Annotated[
        int | None,
        Option(
            min=0, help="The events of busy subjects and ids that one process keeps in memory. By default, 4 million."
        ),
    ] = None
    max_connection_age: Annotated[
        float, _seconds("Make gRPC clients connect again after this long. 0 means never.")
    ] = 300
    reload_every: Annotated[float, _seconds("Look for changed files this often. 0 means only on SIGHUP.")] = 2

    def checked(self) -> "ServerSettings":
        """The same settings with a real port in place of each 0. Raises ServiceError if they are not safe to run."""
        if bool(self.tls_cert) != bool(self.tls_key) or (self.client_ca and not self.tls_cert):
            raise ServiceError("TLS needs both --tls-cert and --tls-key, and --client-ca needs TLS")
        lacking = []
        if not self.tls_cert:
            lacking.append("TLS (--tls-cert, --tls-key)")
        if not self.callers and not self.client_ca:
            lacking.append("authentication (--callers or --client-ca)")
        for address in filter(None, (self.listen, self.http)):
            if lacking and not self.allow_insecure and not address.is_loopback:
                raise ServiceError(
                    f"{address} can be reached from other machines, so it needs {' and '.join(lacking)}. "
                    "If a proxy or a service mesh provides that, pass --allow-insecure"
                )
        ports = [each.port for each in (self.listen, self.http, self.metrics, self.probes) if each and each.port]
        if len(set(ports)) < len(ports):
            raise ServiceError("--listen, --http, --metrics and --probes each need a port of their own")
        return replace(
            self,
            listen=self.listen.free(),
            http=self.http and self.http.free(),
            metrics=self.metrics and self.metrics.free(),
            probes=self.probes and self.probes.free(),
        )
