"""The `decision` command."""

import sys

import typer

from decision.cli import batch, feedback, history, journal, models, policies, server
from decision.cli.escapes import EscapingStream
from decision.errors import DecisionError

app = typer.Typer(
    help="Decide what to do with an account, given its risk, the cost of each kind of error and the rules that apply.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, and so account data
)
for command in (
    server.demo,
    policies.init,
    policies.check,
    policies.decide,
    policies.diagram,
    policies.schema,
    history.features,
    models.train,
    models.compare,
    models.import_,
    models.card,
    models.score,
    batch.batch,
    server.serve,
    server.token,
    history.events,
    history.list_,
    journal.explain,
    feedback.outcomes,
    feedback.backtest,
    feedback.replay,
    feedback.export,
    feedback.recalibrate,
    journal.verify,
    journal.acts,
    journal.hold,
    journal.erase,
    journal.prune,
    journal.backup,
    journal.migrate,
):
    app.command(command.__name__.rstrip("_"))(command)


def main() -> None:
    sys.stdout = sys.stdout and EscapingStream(sys.stdout)  # it is None if the caller has closed it
    sys.stderr = sys.stderr and EscapingStream(sys.stderr)
    try:
        app(prog_name="decision")
    except DecisionError as error:
        sys.exit(f"error: {error}")
