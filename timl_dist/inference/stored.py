"""Reads another store's samples as a model's."""

import numpy as np
import pandas as pd

from timl_dist.data import frames
from timl_dist.data.frames import Samples
from timl_dist.data.seasons import on_steps, one_season
from timl_dist.data.store import Store
from timl_dist.errors import listing, require
from timl_dist.inference.saved import Spec


def from_store(store: Store, rows: slice, spec: Spec, scale: float) -> Samples:
    """Under the model's roles, with its bands and features in its order."""
    theirs, ours = store.schema, spec.table
    with frames.about(store.location):
        values = store.read(np.arange(len(store))[rows])
        if ours.shape or theirs.shape:
            require(
                ours.shape == theirs.shape, f"its samples have the shape {theirs.inputs.grid}, not {ours.inputs.grid}."
            )
            ranges = " ".join(f"--range {low!r}:{high!r}" for low, high in ours.binned.values())
            require(
                list(ours.binned.items()) == list(theirs.binned.items()),
                f"its bins are not the model's. Import it with the bands {listing(ours.binned)} and {ranges}.",
            )
        else:
            missing = [name for name in ours.channels if name not in theirs.channels]
            require(not missing, f"it has no band or feature {listing(missing)}.")
            series, features = np.hsplit(values, [theirs.inputs.grid_width])
            series = series.reshape(len(values), len(theirs.times), len(theirs.bands))
            series = series[..., [theirs.bands.index(band) for band in ours.bands]] * np.float32(scale)
            if ours.bands and not (theirs.season or theirs.times == ours.times):
                series = on_steps(series, one_season(theirs.times, ours), len(ours.times))
            else:
                require(
                    not ours.bands or (theirs.season, theirs.times) == (ours.season, ours.times),
                    "its season is not the model's. Import it with the same --season, --step-days and --until.",
                )
            features = features[:, [theirs.features.index(name) for name in ours.features]]
            values = np.hstack([series.reshape(len(values), -1), features])
        index = store.index.iloc[rows]
        by_name = {name: role for role, name in theirs.roles.items()}
        source = {
            role: by_name.get(name) if role.startswith(("group_", "number_")) else role
            for role, name in ours.roles.items()
        }
        index = pd.DataFrame({role: index[own] for role, own in source.items() if own in index}, index.index)
        samples = Samples(index.assign(id=store.ids[rows]) if theirs.id else index, values)
        spec.preparation.check(samples, ours)
    return samples
