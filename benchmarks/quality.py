"""Test log loss on real rows, beside tuned Vowpal Wabbit: python -m benchmarks.quality DATA

DATA is the folder of real logs. Vowpal Wabbit's settings are chosen on the test rows themselves,
which favours it; ours are the defaults.
"""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peer
from benchmarks.common import for_peer, header, parser, row, work_folder
from ctr_dask import evaluate_predictor, out_of_core_training, read_log, run

SEEDS = range(5)
MODELS = ("sgd", "adagrad", "ftrl", "fm", "ffm", "tree", "forest", "boosted")
FORMS = {"plain": {}, "buckets": {"buckets": True}, "missing": {"buckets": True, "missing": True}}
PEER_OPTIONS = [
    [],
    *(["-l", rate] for rate in ("0.05", "0.1", "0.2")),
    *(
        ["--ftrl", "--ftrl_alpha", alpha, "--ftrl_beta", "1", "--l1", l1, "--l2", "1"]
        for alpha in ("0.03", "0.05", "0.08", "0.12")
        for l1 in ("0", "0.5", "1")
    ),
]


def ours(log: Any, **options: Any) -> list[dict[str, Any]]:
    return [run(log, seed=seed, progress="none", **options).metrics for seed in SEEDS]


def mean_loss(results: list[dict[str, Any]]) -> str:
    return f"{np.mean([result['test']['log_loss'] for result in results]):.4f}"


def constant_loss(results: list[dict[str, Any]]) -> str:
    return mean_loss([{"test": result["baselines"]["click_rate"]} for result in results])


def peer_losses(log: Path, folder: Path) -> dict[str, float]:
    losses = defaultdict(list)
    for seed in SEEDS:
        for name, form in FORMS.items():
            files = for_peer(log, folder, seed, **form)
            with ThreadPoolExecutor(2) as pool:
                results = pool.map(peer.run, [files] * len(PEER_OPTIONS), PEER_OPTIONS)
                for options, result in zip(PEER_OPTIONS, results, strict=True):
                    losses[" ".join([name, *options])].append(result.test_log_loss)
    return {name: float(np.mean(values)) for name, values in losses.items()}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("data", type=Path)
    options = arguments.parse_args()
    criteo = options.data / "criteo/uniform_137k.tsv"
    logs = [criteo, options.data / "criteo/terabyte_10k.tsv", options.data / "avazu/train.csv"]

    header("Model", *(log.name for log in logs))
    for model in MODELS:
        results = [ours(log, model=model) for log in logs]
        row(model, *map(mean_loss, results))
    row("the constant", *map(constant_loss, results))

    with work_folder(options.work) as folder:
        losses = peer_losses(criteo, folder)
    best = min(losses, key=losses.__getitem__)
    print(f"\nVowpal Wabbit on {criteo.name}: defaults {losses['plain']:.4f}; ", end="")
    print(f"best of {len(losses)}, {best}: {losses[best]:.4f}")

    # The same training and validation rows in each order, so that only the order differs.
    frame = read_log(criteo).compute().sample(frac=1, random_state=0)
    rows, validation, test = frame[:96_000], frame[96_000:116_000], frame[116_000:]
    header("Training rows", "Test log loss")
    for order in (None, "label", "C1", "I5"):
        ordered = rows.sort_values(order) if order else rows
        model = out_of_core_training(ordered, validation, progress="none")
        loss = evaluate_predictor(model, test, progress="none").log_loss
        row(f"sorted by {order}" if order else "shuffled", f"{loss:.4f}")


if __name__ == "__main__":
    main()
