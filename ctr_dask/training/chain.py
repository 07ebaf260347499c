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
from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.source import Loader
from ctr_dask.features.rows import Rows
from ctr_dask.training.learner import Learner
from ctr_dask.training.recipe import Block, Recipe
from ctr_dask.training.statistics import TrainingStatistics

# A block's most values in the matrix, and bytes of encoded rows, of which few may be trained on.
# Each costs some 20 ms in Dask and `partial_fit`, and larger ones would take over 1 GB.
BLOCK = 5 << 20, 18 << 20
LARGE_BLOCK = 8 << 20, 48 << 20  # Where each costs a merge, and for what 0.1.0 began.
FEWEST_BLOCKS = 8
MOST_AHEAD = 8
PAUSE_SHARE = 0.05  # The most time that snapshots may take from training, unless asked for more.


@dataclass
class Progress:
    """Shows each row once, also where a lost worker has training repeat it."""

    stage: Stage
    rows_seen: int

    def show(self, rows_seen: int, losses: dict[str, float]) -> None:
        self.stage.advance(max(0, rows_seen - self.rows_seen), **losses)
        self.rows_seen = max(self.rows_seen, rows_seen)


@dataclass(frozen=True)
class Feed:
    """The blocks of some training rows, epoch after epoch."""

    dataset: Dataset
    recipe: Recipe
    n_rows: int
    n_blocks: int

    @classmethod
    def of(
        cls, dataset: Dataset, recipe: Recipe, statistics: TrainingStatistics, merged: bool
    ) -> "Feed":
        source, n_rows = dataset.source, statistics.rows
        bag_values = statistics.counts.sum() if source.encoding.bags else 0
        values, size = LARGE_BLOCK if merged or source.encoding.verbatim else BLOCK
        by_values = max(n_rows * recipe.featurizer.width, bag_values) / values
        # Not the record's own size, which grows with settings that must not change the model.
        by_bytes = source.n_rows * 4 * (recipe.featurizer.n_fields + 1) / size
        n_blocks = math.ceil(max(by_values, by_bytes, min(FEWEST_BLOCKS, n_rows / 500)))
        return cls(dataset, recipe, n_rows, n_blocks)

    def stretch(
        self, learners: list[Learner], stop: int, seconds: float, progress: Progress
    ) -> list[Learner]:
        """Train for about `seconds`, but not beyond block `stop`, and fetch the learners."""
        source = self.dataset.encoded
        tasks, threads = source.tasks, source.session.workers()
        workers = source.workers_by_rows(np.array([[0, source.n_rows]]))
        homes = [worker for worker, _ in zip(cycle(workers), learners)]
        # Copied, because a worker inside this process is handed the very objects.
        links = [
            tasks.submit("train", copy.deepcopy, tasks.share(learner, on=home), on=home, rank=2)
            for learner, home in zip(learners, homes, strict=True)
        ]
        readers = source.readers(homes[0])
        recipe, deadline = tasks.share(self.recipe), time.monotonic() + seconds

        @lru_cache(1)
        def loader(epoch: int) -> Loader:
            plan = mixed_blocks(source.n_rows, self.n_blocks, self.dataset.splitter.seed, epoch)
            return self.dataset.blocks(plan, epoch, _make_block, recipe)

        def steps() -> Iterator[list[Future]]:
            for step in range(learners[0].step, stop):
                epoch, number = divmod(step, self.n_blocks)
                block = loader(epoch)(number, readers[step % len(readers)])
                links[:] = [
                    tasks.submit("train", _learn, link, block, step, self.n_blocks, on=home, rank=2)
                    for link, home in zip(links, homes, strict=True)
                ]
                del block
                yield [
                    tasks.submit("train", _news, links[0], epoch, on=homes[0], rank=3),
                    *links[1:],
                ]
                if time.monotonic() >= deadline:
                    return

        for news, *others in ahead(
            steps(), min(MOST_AHEAD, max(2, threads[homes[0]], len(readers)))
        ):
            for link in others:
                tasks.finish(link)
            progress.show(*tasks.fetch(news))
        return [tasks.fetch(link) for link in links]


def advance(
    learners: list[Learner],
    feed: Feed,
    stop: int,
    snapshot_seconds: float,
    adopt: Callable[[list[Learner]], None],
    checkpoint: Callable[[], None],
) -> None:
    """Train copies of `learners`, which are all at one step, up to block number `stop`.

    They are fetched now and then, and at the end, and given to `adopt`. Such a snapshot is where
    training starts again if a worker is lost, and what `checkpoint` can save.
    """
    source = feed.dataset.encoded
    rows = (stop - learners[0].step) * feed.n_rows // feed.n_blocks
    before = source.session.timings.get("train", 0.0)
    with source.session.stage("train", rows=rows) as stage:
        progress, seconds = Progress(stage, learners[0].rows_seen), snapshot_seconds
        while learners[0].step < stop:
            learners = source.recovering(partial(feed.stretch, learners, stop, seconds, progress))
            adopt(learners)
            if learners[0].step < stop:
                paused = time.monotonic()
                checkpoint()
                if snapshot_seconds >= 1:
                    seconds = max(snapshot_seconds, (time.monotonic() - paused) / PAUSE_SHARE)
    # Short epochs never reach a snapshot, but their time adds up.
    if not seconds or source.session.timings["train"] // seconds > before // seconds:
        checkpoint()


def _make_block(rows: Rows, index: np.ndarray, recipe: Recipe) -> Block:
    return recipe.block(rows, index)


def _learn(learner: Learner, block: Block, step: int, n_blocks: int) -> Learner:
    return learner.learn(block, step, n_blocks)


def _news(learner: Learner, epoch: int) -> tuple[int, dict[str, float]]:
    """The running loss is of rows not yet learned, and only the first epoch has those."""
    return learner.rows_seen, {} if epoch else learner.running_loss()
