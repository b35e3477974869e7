"""Completes a user's settings with defaults that follow from the store's shape."""

import math

from timl_dist.data.store import Store
from timl_dist.errors import require
from timl_dist.models.compiler import has_compiler
from timl_dist.tasks.metadata import field_roles
from timl_dist.training.config import Config, Method, Settings

MAX_BLOCK = 16
REGRESSION_THRESHOLD_SPREADS = 0.35

PRESETS: dict[Method, Settings] = {
    "timl": {},
    "maml": {"learner.film": "none", "forget.enabled": False},
    "no-forgetfulness": {"forget.enabled": False},
    "no-encoder": {"learner.film": "none", "learner.append_metadata": True},
    "no-metadata": {"learner.film": "none"},
}

# Eager milliseconds that compiling saves on an episode with one inner step, and the seconds that it costs.
SAVED_MS = {"mlp": 1.0, "lstm": 10.0}
COMPILE_COST_S = 50


def resolve(store: Store, given: Settings) -> Config:
    """In rising order of precedence: the store's defaults, the method's preset, and the given settings."""
    method = Config.of({"method": given.get("method", "timl")}).method
    config = Config.of(_for_store(store) | PRESETS[method] | given)
    field_roles(config.metadata.fields, store.schema)
    train = config.train
    can_compile = train.engine == "batched" and has_compiler()
    require(
        can_compile or not train.compile, "train.compile needs the batched engine and a C++ compiler (c++, or $CXX)."
    )
    shard = math.ceil(train.episodes_per_step / train.shards)
    derived = {
        "train.compile": can_compile and gains_from_compiling(config) if train.compile is None else train.compile,
        "train.block": min(shard, train.block or math.ceil(shard / math.ceil(shard / MAX_BLOCK))),
    }
    return Config.of(config.settings | derived)


def gains_from_compiling(config: Config) -> bool:
    episodes = config.train.steps * config.train.episodes_per_step
    return episodes * max(1, config.learner.inner_steps) * SAVED_MS[config.model.backbone] / 1000 > COMPILE_COST_S


def _for_store(store: Store) -> Settings:
    schema = store.schema
    fields = [
        *["class"] * bool(schema.label),
        *["position"] * bool(schema.lat),
        *(schema.groups if schema.task else ()),
    ]
    settings: Settings = {"metadata.fields": fields, "augment.noise": 0.2}
    if schema.target:
        return settings | {
            "model.hidden": [64, 64],
            "augment.noise": 0.8,  # a few years of weather are easily memorised
            "train.steps": 400,
            "validation.every": 50,
            "forget.threshold": float(f"{REGRESSION_THRESHOLD_SPREADS * store.index['target'].std(ddof=0):.4g}"),
        }
    if schema.bands:
        steps_per_fortnight = len(schema.times) / 24  # a series is taken to span about a year
        in_time = {"shift": 1.0, "warp": 0.7, "row_shift": 0.5}
        settings |= {f"augment.{name}": round(value * steps_per_fortnight, 2) for name, value in in_time.items()}
        in_value = {"gain": 0.2, "offset": 0.25, "date_offset": 0.2, "row_gain": 0.1, "borrowed_gaps": 0.5}
        settings |= {f"augment.{name}": value for name, value in in_value.items()}
    return settings
