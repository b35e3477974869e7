"""`timl evaluate` and `timl experiment`."""

import json as json_module
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from timl_dist.cli.options import Address, Assignments, Json
from timl_dist.errors import require

if TYPE_CHECKING:
    from timl_dist.evaluation.experiment import Findings

Out = Annotated[str, Option(metavar="DIR", help="The folder for the results. If it holds some, the rest is resumed.")]
Workers = Annotated[int, Option(help="How many jobs to run at once on Ray. With 0, this process runs them.")]


def evaluate(
    store: Annotated[str, Argument(help="A store from `timl import`.")],
    out: Out,
    leave_out: Annotated[str | None, Option(metavar="GROUP", help="By default, the outermost group.")] = None,
    temporal: Annotated[str | None, Option(metavar="FIRST:LAST", help="Test each of these years instead.")] = None,
    methods: Annotated[list[str] | None, Option(help="Such as timl,maml,forest.")] = None,
    shots: Annotated[list[str] | None, Option(help="The numbers of labels for each class, such as 1,5,10.")] = None,
    seeds: Annotated[int, Option(help="How many seeds to train each method with.")] = 1,
    assignments: Assignments = None,
    workers: Workers = 0,
    address: Address = None,
    json: Json = False,
) -> None:
    """Find out how well a model would do on new data, and whether meta-learning and metadata help."""
    import timl_dist

    years = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", temporal or "")
    require(years or not temporal, f"--temporal takes FIRST:LAST, such as 2011:2015, but got {temporal!r}.")
    require(all(n.isdecimal() for n in _split(shots)), "--shots takes whole numbers, such as 1,5,10.")
    period = (int(years[1]), int(years[2] or years[1])) if years else None
    design: dict[str, Any] = {
        "leave_out": leave_out,
        "temporal": period,
        "methods": _split(methods),
        "shots": list(map(int, _split(shots))),
    }
    _run(partial(timl_dist.evaluate, store, out, seeds=seeds, **design), assignments, workers, address, json)


def experiment(
    file: Annotated[str, Argument(help="A YAML file, such as those in experiments/.")],
    out: Out,
    store: Annotated[str | None, Option(help="In place of the store that the file names.")] = None,
    assignments: Assignments = None,
    workers: Workers = 0,
    address: Address = None,
    json: Json = False,
) -> None:
    """Run the methods, seeds and folds that a file lists, and write a report."""
    import timl_dist

    _run(partial(timl_dist.experiment, file, out, store=store), assignments, workers, address, json)


def _split(values: list[str] | None) -> list[str]:
    return " ".join(values or ()).replace(",", " ").split()


def _run(
    call: Callable[..., "Findings"], assignments: list[str] | None, workers: int, address: str | None, json: bool
) -> None:
    from timl_dist.cli.progress import ProgressDisplay
    from timl_dist.training.config import parse_assignments

    settings = parse_assignments(assignments or ())
    with ProgressDisplay() as display:
        findings = call(settings=settings, workers=workers, address=address, on_job=display.on_job, on_event=display)
    _show(findings, json)


def _show(findings: "Findings", json: bool) -> None:
    from timl_dist.evaluation.report import readable

    summary = findings.summary
    if json:
        rows = json_module.loads(summary.to_json(orient="records"))
        print(
            json_module.dumps(
                {"summary": rows, "verdicts": findings.verdicts, "report": findings.report, "run_id": findings.run_id}
            )
        )
    else:
        table = readable(summary[summary["shots"] == summary["shots"].max()].reset_index(drop=True))
        print(table.to_string(index=False), "", *findings.verdicts, f"The report is {findings.report}", sep="\n")
