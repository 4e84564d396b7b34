"""The `decision` command."""

import sys

import typer

from decision.cli import batch as portfolio
from decision.cli import feedback, journal, models, policies
from decision.cli import server as service
from decision.errors import DecisionError

app = typer.Typer(
    help="Decide what to do with an account, from its risk, its costs of error and the rules that bind it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, and so account data
)
for command in (
    service.demo,
    policies.init,
    policies.check,
    policies.decide,
    policies.diagram,
    policies.schema,
    models.train,
    models.compare,
    models.import_,
    models.card,
    models.score,
    portfolio.batch,
    service.serve,
    service.token,
    journal.events,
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
    try:
        app(prog_name="decision")
    except DecisionError as error:
        sys.exit(f"error: {error}")
