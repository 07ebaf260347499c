"""Learn a week that drifts day by day with `train --from`, beside retraining on all its days.

    python -m benchmarks.days

Both are scored on the following day. Exits with 1 if continuing is more than 0.001 behind.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import common
from ctr_dask import evaluate_predictor, generate_log, out_of_core_training

MOST_BEHIND = 0.001
QUIET: dict[str, Any] = {"cluster": {"progress": "none", "dashboard": False}}


def next_day_losses(
    days: Sequence[Path], folder: Path, model: str, every_day: bool = True
) -> Iterator[tuple[int, float, float]]:
    """After each day but the first and last: the log loss of continuing, and of retraining."""
    cached = {"cache": folder / "cache", **QUIET}
    out_of_core_training(days[0], out=folder / model, model=model, **cached)
    for learned in range(2, len(days)):
        here = {"start": folder / model, "out": folder / model}
        continued = out_of_core_training(days[learned - 1], **here, **cached)
        if every_day or learned == len(days) - 1:
            retrained = out_of_core_training(list(days[:learned]), model=model, **cached)
            first, second = (
                evaluate_predictor(each, days[learned], **QUIET).log_loss
                for each in (continued, retrained)
            )
            yield learned, first, second


def main() -> int:
    parser = common.parser(__doc__)
    parser.add_argument("--rows", type=int, default=300_000, help="in each day")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=["sgd", "adagrad", "ftrl", "fm"])
    parser.add_argument("--last-only", action="store_true", help="retrain only after day 7")
    given = parser.parse_args()
    gaps = []
    with common.work_folder(given.work) as folder:
        days = [
            generate_log(folder / f"day_{day}.tsv", given.rows, given.seed, day=day).path
            for day in range(8)
        ]
        common.header("model", "days learned", "continued", "retrained", "difference")
        for model in given.models:
            for learned, *losses in next_day_losses(days, folder, model, not given.last_only):
                gaps.append(losses[0] - losses[1])
                common.row(model, learned, *(f"{loss:.5f}" for loss in losses), f"{gaps[-1]:+.5f}")
    return int(max(gaps) > MOST_BEHIND)


if __name__ == "__main__":
    sys.exit(main())
