"""How a server is to run, and whether that is safe."""

import ipaddress
import re
import socket
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from decision.errors import ServiceError

DRAIN_SECONDS = 10


class Address(NamedTuple):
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


@dataclass(frozen=True)
class Settings:
    paths: list[Path]
    store: str
    listen: Address
    http: Address | None = None
    metrics: Address | None = None
    probes: Address | None = None
    workers: int = 1
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client_ca: Path | None = None
    callers: Path | None = None
    approved: Path | None = None
    allow_insecure: bool = False
    max_queue: int = 1000
    max_connection_age: float = 300
    reload_every: float = 2

    def checked(self) -> "Settings":
        """Safe to run, and with ports that are free."""
        if bool(self.tls_cert) != bool(self.tls_key) or (self.client_ca and not self.tls_cert):
            raise ServiceError("TLS needs both --tls-cert and --tls-key, and --client-ca needs TLS")
        lacking = ["TLS (--tls-cert, --tls-key)"] * (not self.tls_cert)
        lacking += ["authentication (--callers or --client-ca)"] * (not self.callers and not self.client_ca)
        for address in filter(None, (self.listen, self.http)):
            if lacking and not self.allow_insecure and not address.is_loopback:
                raise ServiceError(
                    f"{address} can be reached from other machines, so it needs {' and '.join(lacking)}. "
                    "If a proxy or a service mesh provides that, pass --allow-insecure"
                )
        ports = [each.port for each in (self.listen, self.http, self.metrics, self.probes) if each and each.port]
        if len(set(ports)) < len(ports):
            raise ServiceError("--listen, --http, --metrics and --probes each need a port of their own")
        http, metrics, probes = (each.free() if each else None for each in (self.http, self.metrics, self.probes))
        return replace(self, listen=self.listen.free(), http=http, metrics=metrics, probes=probes)
