"""Chooses the next trial's values, from the book alone. So a resumed sweep needs no state of the searcher's."""

from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from timl_dist.sweeps.book import Book, Trial
from timl_dist.sweeps.space import Space


def propose(book: Book) -> Trial:
    space, number = book.space, len(book.trials)
    seed = int(np.random.SeedSequence([space.design.seed, number]).generate_state(1)[0])
    if space.design.search == "grid":
        sizes = [len(values) for values in space.dimensions.values() if isinstance(values, list)]
        return Trial(number=number, draws=dict(zip(space.dimensions, np.unravel_index(number, sizes), strict=True)))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions, is_guided = _distributions(space), space.design.search == "optuna"
    sampler = optuna.samplers.TPESampler(seed=seed) if is_guided else optuna.samplers.RandomSampler(seed)
    study = optuna.create_study(sampler=sampler, direction="maximize")
    study.add_trials(_as_optuna(trial, distributions, space.sign) for trial in book.trials if is_guided)
    return Trial(number=number, draws=study.ask(distributions).params)


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {}
    for key, span in space.dimensions.items():
        if isinstance(span, list):
            found[key] = CategoricalDistribution(range(len(span)))
        elif key in space.whole:
            found[key] = IntDistribution(int(span.low), int(span.high), span.log)
        else:
            found[key] = FloatDistribution(span.low, span.high, span.log)
    return found


def _as_optuna(trial: Trial, distributions: dict[str, BaseDistribution], sign: int) -> Any:
    """A trial that failed counts as pruned at once, so that the search moves away from it."""
    is_complete = trial.state == "finished"
    state = (
        TrialState.COMPLETE if is_complete else TrialState.RUNNING if trial.state == "running" else TrialState.PRUNED
    )
    params = {key: v if isinstance(distributions[key], FloatDistribution) else int(v) for key, v in trial.draws.items()}
    return create_trial(
        state=state,
        value=sign * trial.score if is_complete else None,
        params=params,
        distributions=distributions,
        intermediate_values={step: sign * score for step, score in trial.scores if trial.state != "failed"},
    )
