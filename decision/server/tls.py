"""The server's certificate, for gRPC and HTTP alike. A renewed one is taken up by new connections."""

import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from decision.errors import ServiceError


class Certificates(NamedTuple):
    for_http: ssl.SSLContext
    for_grpc: grpc.ServerCertificateConfiguration


def load_certificates(files: list[Path], texts: list[str]) -> Certificates:
    """The files and their texts are the certificate, its key, and perhaps the authority of client certificates."""
    certificate, key, *authority = (text.encode() for text in texts)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        _load_chain(context, certificate, key)
        if authority:
            # A bundle may have comments in any alphabet, which the ssl module refuses in text.
            context.load_verify_locations(cadata=authority[0].decode("ascii", "ignore") or "empty")
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        names = ", ".join(map(str, files))
        raise ServiceError(
            f"cannot use {names}: each must be PEM, and the key must be unencrypted and belong to the certificate ({error})"
        ) from None
    return Certificates(context, grpc.ssl_server_certificate_configuration([(key, certificate)], *authority))


def _load_chain(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """The ssl module reads these only from paths. Pipes give it paths, and keep the key off the disk."""
    with _as_pipe(certificate) as certificate_path, _as_pipe(key) as key_path:
        context.load_cert_chain(certificate_path, key_path, password="")


@contextmanager
def _as_pipe(content: bytes) -> Iterator[str]:
    reading, writing = os.pipe()

    def write() -> None:
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(content)

    threading.Thread(target=write).start()  # the content may be more than a pipe holds
    try:
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)


class Tls:
    def __init__(self, certificates: Certificates) -> None:
        self.use(certificates)
        self.is_mutual = certificates.for_http.verify_mode == ssl.CERT_REQUIRED
        self.context = self._newest  # the one that is listening, which hands each connection on to the newest
        self.context.sni_callback = self._use_newest

    def use(self, certificates: Certificates) -> None:
        self._newest = certificates.for_http
        self._for_grpc = certificates.for_grpc
        self._is_new = True

    def credentials(self) -> grpc.ServerCredentials:
        def renewed() -> Any:
            if not self._is_new:
                return None
            self._is_new = False
            return self._for_grpc

        return grpc.dynamic_ssl_server_credentials(self._for_grpc, renewed, self.is_mutual)

    def _use_newest(self, connection: Any, *_: object) -> None:
        connection.context = self._newest
