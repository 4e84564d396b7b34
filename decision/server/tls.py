"""The server's certificate, for gRPC and HTTP alike. A renewed one is taken up by new connections."""

import ssl
from pathlib import Path
from typing import Any

import grpc

from decision.errors import ServiceError
from decision.files import read_text


class Tls:
    def __init__(self, certificate: Path, key: Path, client_ca: Path | None) -> None:
        self.files = [certificate, key, *filter(None, [client_ca])]
        self.is_mutual = client_ca is not None
        self.load()
        self.context = self._newest  # the one that is listening, which hands each connection on to the newest
        self.context.sni_callback = self._use_newest

    def load(self) -> None:
        certificate, key, *authority = (read_text(path, ServiceError).encode() for path in self.files)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.files[0], self.files[1], password="")
            if self.is_mutual:
                context.load_verify_locations(self.files[2])
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            names = ", ".join(map(str, self.files))
            raise ServiceError(
                f"cannot use {names}: each must be PEM, and the key must be unencrypted and belong to the certificate ({error})"
            ) from None
        self._newest = context
        self._for_grpc = grpc.ssl_server_certificate_configuration([(key, certificate)], *authority)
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
