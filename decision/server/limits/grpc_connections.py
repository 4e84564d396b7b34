"""Warns when the gRPC port is running out of connections.

gRPC closes the connections past its limit without telling Python, so they are counted in Linux's own tables.
"""

import asyncio
import ipaddress
import logging
import struct
from collections import Counter
from contextlib import suppress
from pathlib import Path

_CHECK_SECONDS = 5
_REPEAT_SECONDS = 30
_NEARLY_FULL = 0.9
_MOST_HOSTS_NAMED = 5
_ESTABLISHED = "01"
_OPEN_FILES = Path("/proc/self/fd")
_log = logging.getLogger("decision.service")


async def watch_connections(port: int, limit: int) -> None:
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        with suppress(OSError):  # the process may have no file descriptor left to count with
            # Reading the tables costs far more than counting the open files.
            if len(list(_OPEN_FILES.iterdir())) < _NEARLY_FULL * limit:
                continue
            hosts = await asyncio.to_thread(connections_by_host, port)
            if hosts.total() >= _NEARLY_FULL * limit:
                _log.warning(
                    "the gRPC port is at or near --max-connections, past which new connections are closed",
                    extra={
                        "connections": hosts.total(),
                        "limit": limit,
                        "hosts": dict(hosts.most_common(_MOST_HOSTS_NAMED)),
                    },
                )
                await asyncio.sleep(_REPEAT_SECONDS - _CHECK_SECONDS)


def connections_by_host(port: int) -> Counter[str]:
    """The connections that this process has accepted on a port, by the address that they come from."""
    own_files = set()
    for descriptor in _OPEN_FILES.iterdir():
        with suppress(FileNotFoundError):  # it has just been closed
            own_files.add(str(descriptor.readlink()))
    hosts = Counter[str]()
    for table in Path("/proc/self/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, state, _, _, _, _, _, inode, *_ = line.split()
            if state == _ESTABLISHED and local.endswith(f":{port:04X}") and f"socket:[{inode}]" in own_files:
                hosts[remote.partition(":")[0]] += 1
    return Counter({_readable(host): count for host, count in hosts.items()})


def _readable(host: str) -> str:
    """Linux writes an address as 32-bit numbers in the machine's own byte order."""
    words = struct.iter_unpack(">I", bytes.fromhex(host))
    address = ipaddress.ip_address(b"".join(struct.pack("=I", *word) for word in words))
    return str(getattr(address, "ipv4_mapped", None) or address)
