"""Growing trees on one worker."""

from functools import partial
from operator import call
from typing import Any

from distributed import get_worker

from ctr_dask.families.trees.out_of_fold import TreeSample
from ctr_dask.models.trees.nodes import Nodes
from ctr_dask.scoring.trees import TreeScorer
from ctr_dask.training.family import Candidate, Trial
from ctr_dask.training.problem import Problem

ROWS_A_THREAD = 100_000  # With fewer, LightGBM's threads mostly wait for one another.


def grow(problem: Problem, candidate: Candidate[Any], model: Any, sample: TreeSample) -> Trial:
    source, seen = problem.train.encoded, len(sample.train.labels)
    args = sample.train, sample.validation, sample.click_rate, problem.settings.seed

    def attempt() -> Nodes:
        worker, threads = max(source.session.workers().items(), key=lambda item: item[1])
        threads = max(1, min(threads, seen // ROWS_A_THREAD))
        task = source.tasks.share(
            partial(model.grow, *args, threads, partial(_tell, topic)), on=worker
        )
        return source.tasks.fetch(source.tasks.submit("trees", call, task, on=worker))

    def show(trees: int, most: int, loss: float | None) -> None:
        if stage.state == "running":
            stage.detail = f"tree {trees:,} of up to {most:,}"
            stage.detail += f", validation loss {loss:.4f}" if loss else ""
            stage.advance(max(seen * trees // most - stage.rows, 0))

    with source.session.stage("trees", rows=seen) as stage, source.session.listening(show) as topic:
        nodes = source.recovering(attempt)
        stage.advance(seen - stage.rows)
    training, chosen = {"rows_seen": seen, "trees": len(nodes.roots)}, {}
    note = f"The trees saw all {seen:,} training rows."
    if seen < sample.rows:
        others = "click rates and the linear model" if sample.inputs.linear else "click rates"
        note = (
            f"The trees saw a sample of {seen:,} of the {sample.rows:,} training rows; "
            f"model.sample_rows sets its size. The tokens' {others} come from all of them."
        )
    if sample.inputs.linear:
        # A refit has no validation rows to stop by, so it repeats these two choices.
        training["epochs"], chosen = sample.epochs or 1, {"n_estimators": len(nodes.roots)}
    scorer = TreeScorer(sample.inputs, nodes, sample.click_rate)
    prior = problem.prior(sample.label_weights)
    return Trial(candidate, seen, scorer, prior, chosen, training=training, notes=[note])


def _tell(topic: str, *news: Any) -> None:
    get_worker().log_event(topic, news)
