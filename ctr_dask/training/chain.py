"""Driving learners through blocks: one chain of tasks each, while other threads load ahead."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import cycle

import numpy as np
from distributed import Future

from ctr_dask.cluster.session import Stage
from ctr_dask.cluster.tasks import ahead
from ctr_dask.dataset.blocks import mixed_blocks
from ctr_dask.dataset.dataset import Subset
from ctr_dask.features.rows import Rows
from ctr_dask.training.learner import Block, Learner
from ctr_dask.training.prepare import Prepared
from ctr_dask.training.recipe import Recipe

BLOCK_VALUES = 1 << 23  # 64 MiB of matrix: each partial_fit has a cost of its own to spread.
BLOCK_BYTES = 48 << 20  # Of stored rows read, of which few may be training rows.
FEWEST_BLOCKS = 8
MOST_AHEAD = 6
PAUSE_SHARE = 0.05  # The most time that snapshots may take from training, unless asked for more.

_plan = lru_cache(maxsize=2)(mixed_blocks)


@dataclass(frozen=True)
class Feed:
    """The blocks of some training rows, epoch after epoch."""

    subset: Subset
    recipe: Recipe
    n_rows: int
    n_blocks: int

    @classmethod
    def of(cls, subset: Subset, recipe: Recipe, prepared: Prepared) -> "Feed":
        stored = subset.stored
        bag_values = prepared.counts.sum() if stored.encoding.bags else 0
        by_values = max(prepared.rows * recipe.featurizer.width, bag_values) / BLOCK_VALUES
        # Not the record's own size, which grows with settings that must not change the model.
        by_bytes = stored.n_rows * 4 * (recipe.featurizer.n_fields + 1) / BLOCK_BYTES
        n_blocks = math.ceil(max(by_values, by_bytes, min(FEWEST_BLOCKS, prepared.rows / 500)))
        return cls(subset, recipe, prepared.rows, n_blocks)

    def load(self, step: int, recipe: Future, worker: str) -> Future:
        """Submit the making of block number `step` on `worker`, given the shared recipe."""
        epoch, number = divmod(step, self.n_blocks)
        seed = self.subset.selection.splitter.seed
        ranges = _plan(self.subset.stored.n_rows, self.n_blocks, seed, epoch)[number]
        return self.subset.block("load", ranges, epoch, worker, _make_block, recipe)


def advance(
    learners: list[Learner],
    feed: Feed,
    stop: int,
    snapshot_seconds: float,
    on_snapshot: Callable[[list[Learner]], None],
    stretch: Callable[..., list[Learner]],
) -> list[Learner]:
    """Copies of `learners`, which are all at one step, trained on up to block number `stop`.

    They are fetched now and then. Such a snapshot is where training starts again if a worker is
    lost, and it is given to `on_snapshot`, to be a checkpoint. `stretch` trains between two.
    """
    stored = feed.subset.stored
    rows = (stop - learners[0].step) * feed.n_rows // feed.n_blocks
    before = stored.session.timings.get("train", 0.0)
    with stored.session.stage("train", rows=rows) as stage:
        progress, seconds = Progress(stage, learners[0].rows_seen), snapshot_seconds
        while learners[0].step < stop:
            learners = stored.recovering(partial(stretch, learners, feed, stop, seconds, progress))
            if learners[0].step < stop:
                paused = time.monotonic()
                on_snapshot(learners)
                if snapshot_seconds >= 1:
                    seconds = max(snapshot_seconds, (time.monotonic() - paused) / PAUSE_SHARE)
    # Short epochs never reach a snapshot, but their time adds up.
    if not seconds or stored.session.timings["train"] // seconds > before // seconds:
        on_snapshot(learners)
    return learners


@dataclass
class Progress:
    """Shows each row once, also where a lost worker has training repeat it."""

    stage: Stage
    rows_seen: int

    def show(self, rows_seen: int, losses: dict[str, float]) -> None:
        self.stage.advance(max(0, rows_seen - self.rows_seen), **losses)
        self.rows_seen = max(self.rows_seen, rows_seen)


def stretch(
    learners: list[Learner], feed: Feed, stop: int, seconds: float, progress: Progress
) -> list[Learner]:
    """Train for about `seconds`, and fetch the learners."""
    stored = feed.subset.stored
    tasks, threads = stored.tasks, stored.session.workers()
    # The worker with the most rows comes first, since those need not travel.
    held = {shelf.worker: len(shelf) for shelf in stored.shelves(np.array([[0, stored.n_rows]]))}
    workers = sorted(threads, key=lambda worker: -held.get(worker, 0))
    homes = [worker for worker, _ in zip(cycle(workers), learners)]
    # Copied, because a worker inside this process is handed the very objects.
    links = [
        tasks.submit("train", copy.deepcopy, tasks.share(learner, on=home), on=home, rank=2)
        for learner, home in zip(learners, homes, strict=True)
    ]
    recipe = tasks.share(feed.recipe)
    deadline = time.monotonic() + seconds

    def steps() -> Iterator[list[Future]]:
        for step in range(learners[0].step, stop):
            block = feed.load(step, recipe, homes[0])
            links[:] = [
                tasks.submit("train", _learn, link, block, step, feed.n_blocks, on=home, rank=2)
                for link, home in zip(links, homes, strict=True)
            ]
            del block
            news = _news, links[0], step < feed.n_blocks
            yield [tasks.submit("train", *news, on=homes[0], rank=3), *links[1:]]
            if time.monotonic() >= deadline:
                return

    for news, *others in ahead(steps(), min(MOST_AHEAD, max(2, threads[homes[0]]))):
        for link in others:
            tasks.finish(link)
        progress.show(*tasks.fetch(news))
    return [tasks.fetch(link) for link in links]


def _make_block(rows: Rows, index: np.ndarray, recipe: Recipe) -> Block:
    return recipe.block(rows, index)


def _learn(learner: Learner, block: Block, step: int, n_blocks: int) -> Learner:
    return learner.learn(block, step, n_blocks)


def _news(learner: Learner, first_epoch: bool) -> tuple[int, dict[str, float]]:
    """The running loss is of rows not yet learned, and only the first epoch has those."""
    return learner.rows_seen, learner.running_loss() if first_epoch else {}
