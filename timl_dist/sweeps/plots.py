"""Plots of score against each setting."""

import io
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from timl_dist.data.plots import styled
from timl_dist.learners.objectives import METRIC_NAMES
from timl_dist.sweeps.space import Range, Space

MARKS = {
    "stopped": {"label": "stopped early", "facecolors": "none", "edgecolors": "0.5"},
    "finished": {"label": "ran to the end", "color": "C0"},
}


def score_plots(table: pd.DataFrame, space: Space) -> Iterator[tuple[str, bytes]]:
    """Each key, and its plot as a PNG file. The table is ranked."""
    for key, dimension in space.dimensions.items():
        with styled():
            figure = Figure((6, 3.8), dpi=110, layout="constrained")
            axes, x, score = figure.subplots(), table[key], table[space.metric]
            if isinstance(dimension, Range):
                axes.set_xscale("log" if dimension.log else "linear")
            else:
                x, values = pd.factorize(x if x.dtype.kind in "if" else x.map(str), sort=True)
                x = pd.Series(x)
                axes.set_xticks(range(len(values)), [str(value)[:24] for value in values])
                axes.set_xlim(-0.5, len(values) - 0.5)
            for state, marks in MARKS.items():
                if (chosen := table["state"] == state).any():
                    axes.scatter(x[chosen], score[chosen], **marks)  # type: ignore[arg-type]
            axes.scatter(x[:1], score[:1], s=170, marker="*", color="C1", label="the best")
            if (failed := table["state"] == "failed").any():
                edge = axes.get_xaxis_transform()
                axes.scatter(x[failed], [0.02] * failed.sum(), marker="x", color="C3", label="failed", transform=edge)
            axes.set(xlabel=key, ylabel=f"Best validation {METRIC_NAMES[space.metric]}")
            figure.legend(loc="outside upper center", ncols=4, frameon=False)
            figure.savefig(png := io.BytesIO(), format="png")
        yield key, png.getvalue()
