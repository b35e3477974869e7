"""The one outer loop."""

from collections.abc import Callable, Iterator

import numpy as np

from timl_dist.data.frames import Values
from timl_dist.errors import RunError, listing
from timl_dist.learners.objectives import pooled
from timl_dist.tasks.sampler import Sampler
from timl_dist.training.events import Checkpointed, Event, Forgot, Skipped, Stepped, Validated
from timl_dist.training.plan import Plan
from timl_dist.training.pool import Pool
from timl_dist.training.state import Progress, State
from timl_dist.training.tree import add_subtrees
from timl_dist.training.worker import Metrics, Report

MAX_SKIPPED, AMONG_LATEST = 10, 100


def meta_train(plan: Plan, state: State, pool: Pool, checkpoint: Callable[[State], None]) -> Iterator[Event]:
    train, progress, ledger, names = plan.config.train, state.progress, state.ledger, plan.tasks.names
    sampler = Sampler(plan.tasks, plan.config.sampler.kind, train.seed, train.episodes_per_step, train.shards)
    while progress.step < progress.steps:
        shards = sampler.draw(progress.step, ledger.live)
        tasks = np.concatenate([shard.tasks for shard in shards])
        gradient, losses, metrics = _combine(pool.run(state.params.numpy(), shards), train.shards)
        lr, applied = state.lr, state.apply(gradient)
        progress.step += 1
        step, is_last = progress.earlier_steps + progress.step, progress.step == progress.steps
        if applied:
            ledger.record(progress.step, tasks, metrics)
            yield Stepped(step, float(losses.mean()), lr)
        else:
            culprits = [names[task] for task in np.unique(tasks[~np.isfinite(losses)])]
            yield Skipped(step, culprits)
            _stop_if_persistent(progress, culprits)
        if ledger.ends_epoch(progress.step) and len(forgotten := ledger.forget_memorised(progress.step)):
            yield Forgot(step, [names[task] for task in forgotten], ledger.forgotten, ledger.at_floor)
        if plan.validation and (is_last or progress.step % plan.config.validation.every == 0):
            blocks = pool.validate(state.params.numpy(), range(len(plan.validation_blocks)))
            state.keep_if_best(score := pooled(state.objective, np.concatenate(blocks)))
            yield Validated(step, score)
        if is_last or progress.step % train.checkpoint_every == 0:
            checkpoint(state)
            yield Checkpointed(step)


def _combine(reports: list[Report], shards: int) -> tuple[Values, Values, Metrics]:
    gradients, losses, metrics = zip(*reports, strict=True)
    parts = {span: gradient for held in gradients for span, gradient in held.items()}
    return add_subtrees(parts, (0, shards))[0, shards], np.concatenate(losses), np.concatenate(metrics)


def _stop_if_persistent(progress: Progress, culprits: list[str]) -> None:
    progress.skipped = [*(step for step in progress.skipped if step > progress.step - AMONG_LATEST), progress.step]
    if len(progress.skipped) >= min(MAX_SKIPPED, progress.steps):
        raise RunError(
            f"The gradient was not finite in {len(progress.skipped)} of the latest steps"
            f"{f', last for the tasks {listing(culprits, 4)}' if culprits else ''}. "
            "Lower learner.inner_lr or train.lr, and start a new run."
        )
