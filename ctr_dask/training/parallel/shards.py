"""Driving learners through rounds: every shard trains on a block, and then they all merge."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np
from distributed import Future

from ctr_dask.cluster.tasks import ahead
from ctr_dask.dataset.blocks import STRATA, mixed_blocks
from ctr_dask.training.chain import Feed, Progress
from ctr_dask.training.learner import Learner
from ctr_dask.training.parallel.replica import NarrowBlock, Replica

WANTED_ROUNDS = 24  # Fewer lose accuracy. More are spent on merging.
FEWEST_ROWS = 400  # In a shard's block, below which its tasks cost more than its rows.
BLOCKS_A_ROUND = 2  # Sequential training's blocks that a round may hold in memory,
SHARDS_A_BLOCK = 8  # or more where many shards would each get a smaller share of one than this.
STRIPES = 32

_plan = lru_cache(maxsize=2)(mixed_blocks)


@dataclass(frozen=True)
class Shards(Feed):
    """Training rows dealt out to `count` shards. Here `n_blocks` is the rounds of an epoch."""

    count: int

    @classmethod
    def dealt(cls, feed: Feed, count: int) -> "Shards":
        by_memory = feed.n_blocks / max(BLOCKS_A_ROUND, count / SHARDS_A_BLOCK)
        wanted = min(WANTED_ROUNDS, feed.n_rows / count / FEWEST_ROWS)
        return cls(feed.dataset, feed.recipe, feed.n_rows, math.ceil(max(by_memory, wanted)), count)

    def ranges(self, step: int) -> list[np.ndarray]:
        """The stripes of the log that each shard learns in round `step`."""
        seed = self.dataset.splitter.seed
        return deal(self.dataset.source.n_rows, self.count, self.n_blocks, seed, step)

    def turns(self, step: int) -> list[range]:
        """The shards that train at once, turn after turn, in round `step`.

        A new model changes too fast for many copies to agree, so it starts with few.
        """
        width = min(self.count, 2 ** min(max(step, 1), 30))
        return [range(self.count)[first:][:width] for first in range(0, self.count, width)]

    def places(self, ranges: list[np.ndarray], threads: dict[str, int]) -> list[str]:
        """For each shard, the worker that has most of its rows, among those with time for it."""
        given, places = dict.fromkeys(threads, 0), []
        for stripes in ranges:
            held = self.dataset.encoded.rows_by_worker(stripes)
            *_, best = min((given[w] // threads[w], -held.get(w, 0), w) for w in threads)
            given[best] += 1
            places.append(best)
        return places

    def stretch(
        self, learners: list[Learner], stop: int, seconds: float, progress: Progress
    ) -> list[Learner]:
        tasks = self.dataset.encoded.tasks
        threads = self.dataset.encoded.session.workers()
        # Each worker keeps its own copy up to date, so that only changes travel.
        shared, recipe = tasks.share(Replica(learners, self.n_blocks)), tasks.share(self.recipe)
        replicas = {w: tasks.submit("train", copy.deepcopy, shared, on=w, rank=2) for w in threads}
        del shared
        deadline, versions = time.monotonic() + seconds, count()

        def changes(
            step: int, turn: range, ranges: list[np.ndarray], version: int
        ) -> Iterator[Future]:
            epoch, ranges = step // self.n_blocks, [ranges[shard] for shard in turn]
            load = self.dataset.blocks(ranges, epoch, NarrowBlock.of, recipe)
            for at, (shard, w) in enumerate(zip(turn, self.places(ranges, threads), strict=True)):
                block = load(at, w) if np.diff(ranges[at]).any() else None
                args = replicas[w], version, block, len(turn), shard == step % self.count
                yield tasks.submit("train", Replica.changes, *args, on=w, rank=1)

        def rounds() -> Iterator[list[Future]]:
            for step in range(learners[0].step, stop):
                ranges = self.ranges(step)
                for turn in self.turns(step):
                    version = next(versions)
                    merged = tasks.merge_tree("merge", changes(step, turn, ranges, version))
                    for w in threads:
                        args = replicas[w], version, merged, turn.stop == self.count
                        replicas[w] = tasks.submit("merge", Replica.take_over, *args, on=w, rank=2)
                    del merged, args
                yield [tasks.submit("train", _news, replicas[w], on=w, rank=3) for w in threads]
                if time.monotonic() >= deadline:
                    return

        # The next round's blocks load while this one merges.
        for news in ahead(rounds(), 1):
            for each in news:
                tasks.finish(each)
            progress.show(*tasks.fetch(news[0]))
        return tasks.fetch(replicas[min(replicas)]).learners


def deal(n_rows: int, n_shards: int, n_rounds: int, seed: int, step: int) -> list[np.ndarray]:
    """Each shard's (start, stop) ranges in round `step`: stripes from all over the log.

    Examples
    --------
    >>> rounds = [deal(1000, n_shards=3, n_rounds=2, seed=0, step=step) for step in (0, 1)]
    >>> sum(int(np.diff(ranges).sum()) for shards in rounds for ranges in shards)
    1000
    """
    epoch, number = divmod(step, n_rounds)
    together = math.ceil(n_shards * STRIPES / STRATA)
    blocks = _plan(n_rows, n_rounds * together, seed, epoch)[number * together :][:together]
    stripes = blocks.swapaxes(0, 1).reshape(-1, 2)
    return [stripes[shard::n_shards] for shard in range(n_shards)]


def _news(replica: Replica) -> tuple[int, dict[str, float]]:
    learner = replica.learners[0]
    return learner.rows_seen, learner.running_loss() if learner.step <= replica.n_rounds else {}
