"""The `timl` command."""

import sys

import typer

from timl_dist.cli import evaluating, importing, inspecting, predicting, training
from timl_dist.errors import InputError, RunError

app = typer.Typer(
    help="Task-Informed Meta-Learning: learn from many related tasks, then adapt to a new one from a few labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
imports = typer.Typer(help="Turn files into a store to train on.", no_args_is_help=True)
imports.command()(importing.table)
imports.command()(importing.images)
app.add_typer(imports, name="import")
for command in (
    training.demo,
    inspecting.inspect,
    training.train,
    predicting.adapt,
    predicting.predict,
    evaluating.evaluate,
    evaluating.experiment,
):
    app.command()(command)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
