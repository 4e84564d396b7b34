"""Commands that run the service."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from decision.cli.options import DEFAULT_STORE, PolicyPaths, Store, listed


def _address(description: str) -> Any:
    return Option(metavar="HOST:PORT", help=description)


def demo(
    directory: Annotated[Path | None, Option(help="A new folder for its files. By default, a temporary one.")] = None,
) -> None:
    """Train on real loans, serve, decide, record outcomes and backtest."""
    from decision.cli.terminal import show
    from decision.demo.run import run

    show(run(directory))


def serve(
    paths: PolicyPaths,
    listen: Annotated[str, _address("For gRPC. Port 0 takes a free one.")] = "127.0.0.1:50051",
    store: Store = DEFAULT_STORE,
    http: Annotated[str | None, _address("Also serve the API as JSON.")] = None,
    metrics: Annotated[str | None, _address("Serve /metrics for Prometheus.")] = None,
    probes: Annotated[str | None, _address("Serve gRPC health alone, without TLS.")] = None,
    workers: Annotated[int, Option(min=1, max=256, help="Processes that share the ports.")] = 1,
    tls_cert: Annotated[Path | None, Option(help="The server's certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key.")] = None,
    client_ca: Annotated[Path | None, Option(help="Require client certificates from this authority.")] = None,
    callers: Annotated[Path | None, Option(help="Who may do what. `decision token` writes it.")] = None,
    approved: Annotated[Path | None, Option(help="A list of the policy versions that may be served.")] = None,
    allow_insecure: Annotated[
        bool, Option("--allow-insecure", help="Listen beyond loopback without TLS or authentication.")
    ] = False,
    max_queue: Annotated[
        int, Option(min=1, max=10**6, help="Calls that may wait in a worker. More are refused.")
    ] = 1000,
    max_connection_age: Annotated[
        float, Option(min=0, metavar="SECONDS", help="When gRPC clients must connect again. 0 for never.")
    ] = 300,
    reload_every: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How often to look for changed files. 0 for only on SIGHUP.")
    ] = 2,
) -> None:
    """Serve policies. Each must pass its own tests first, also when it is reloaded."""
    from decision.server.lifecycle.logs import log_as_json
    from decision.server.settings import Address, Settings

    settings = Settings(
        paths=paths,
        store=store,
        listen=Address.parse(listen),
        http=Address.parse(http) if http else None,
        metrics=Address.parse(metrics) if metrics else None,
        probes=Address.parse(probes) if probes else None,
        workers=workers,
        tls_cert=tls_cert,
        tls_key=tls_key,
        client_ca=client_ca,
        callers=callers,
        approved=approved,
        allow_insecure=allow_insecure,
        max_queue=max_queue,
        max_connection_age=max_connection_age,
        reload_every=reload_every,
    ).checked()

    def announce(names: list[str]) -> None:
        others = {"http": settings.http, "metrics": settings.metrics, "probes": settings.probes}
        also = "".join(f", {name} on {address}" for name, address in others.items() if address)
        print(f"Serving {', '.join(names)} on {settings.listen}{also}", flush=True)

    log_as_json()
    if workers > 1:
        from decision.server.lifecycle.supervisor import supervise

        supervise(settings, announce)
    else:
        from decision.server.lifecycle.startup import serve

        serve(settings, announce)


def token(
    name: Annotated[str, Argument(help="The caller, as the journal will name it.")],
    callers: Annotated[Path, Option(help="The file to add its hash to.")],
    operations: Annotated[str, Option(metavar="A,B", help="RPCs that it may call, such as Decide; * for all.")] = "",
    policies: Annotated[str, Option(metavar="A,B", help="Policies that it may use; * for all.")] = "",
) -> None:
    """Print a new bearer token. Only its hash is stored."""
    from decision.server.access import add_token

    print(add_token(callers, name, listed(operations), listed(policies)))
