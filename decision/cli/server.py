"""Commands that run the service."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from decision.cli.options import DEFAULT_STORE, PolicyPaths, Store, listed
from decision.server.settings import ServerSettings


def _with_server_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's options from its signature. This puts the settings there, in place of `**options`."""
    *own, _ = inspect.signature(command).parameters.values()
    settings = [
        each for each in inspect.signature(ServerSettings).parameters.values() if each.kind is each.KEYWORD_ONLY
    ]
    command.__signature__ = inspect.Signature([*own, *settings])  # type: ignore[attr-defined]
    return command


def demo(
    directory: Annotated[Path | None, Option(help="A new folder for its files. By default, a temporary one.")] = None,
) -> None:
    """Train on real loans, serve, decide, record outcomes and backtest."""
    from decision.cli.terminal import show
    from decision.demo.run import run

    show(run(directory))


@_with_server_options
def serve(paths: PolicyPaths, store: Store = DEFAULT_STORE, **options: Any) -> None:
    """Serve policies. Each must pass its own tests first, also when it is reloaded."""
    from decision.server.lifecycle.logs import log_as_json

    settings = ServerSettings(paths, store, **options).checked()

    def announce(names: list[str]) -> None:
        others = {"http": settings.http, "metrics": settings.metrics, "probes": settings.probes}
        also = "".join(f", {name} on {address}" for name, address in others.items() if address)
        print(f"Serving {', '.join(names)} on {settings.listen}{also}", flush=True)

    log_as_json()
    if settings.workers > 1:
        from decision.server.lifecycle.supervisor import supervise

        supervise(settings, announce)
    else:
        from decision.server.lifecycle.startup import serve

        serve(settings, announce)


def token(
    name: Annotated[str, Argument(help="The name of the caller, as the journal will record it.")],
    callers: Annotated[Path, Option(help="The callers file, to which the token's hash is added.")],
    operations: Annotated[
        str, Option(metavar="A,B", help="The RPCs that it may call, such as Decide, or * for all.")
    ] = "",
    policies: Annotated[str, Option(metavar="A,B", help="The policies that it may use, or * for all.")] = "",
) -> None:
    """Print a new bearer token. Only its hash is stored."""
    from decision.server.access import add_token

    print(add_token(callers, name, listed(operations), listed(policies)))
