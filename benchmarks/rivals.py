"""Each feature beside Vowpal Wabbit's own, on generated rows: python -m benchmarks.rivals"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import peer
from benchmarks.common import (
    command,
    for_peer,
    gigabytes,
    header,
    parser,
    row,
    train,
    warm_up,
    work_folder,
)
from benchmarks.harness import Measurement
from ctr_dask import generate_log

FIELDS = peer.COUNT_NAMESPACES + peer.TOKEN_NAMESPACES
PAIRS = [(6, 9), (14, 17), (17, 20), (22, 23), (9, 14), (1, 2)]  # Of the columns C1 to C26.
# The best of nine settings each. Over all 39 columns, both are hard to keep from diverging.
LRQ, LRQFA = ["-l", "0.1", "--l2", "1e-3"], ["--adaptive", "-l", "0.02"]


class Rivals:
    """Each public method is one comparison, and prints one row."""

    def __init__(self, folder: Path, n_rows: int) -> None:
        self.folder, self.n_rows = folder, n_rows
        self.generated = generate_log(folder / "log.tsv", n_rows)
        self.log, self.out = self.generated.path, folder / "out"

    @cached_property
    def _plain(self) -> peer.PeerFiles:
        return for_peer(self.log, self.folder / "plain")

    @cached_property
    def _spaced(self) -> peer.PeerFiles:
        return for_peer(self.log, self.folder / "spaced", namespaces=True)

    def _versus(self, name: str, ours: list[Any], theirs: Callable[[], peer.PeerResult]) -> None:
        warm_up(self.folder, *ours)
        cost, metrics = train(self.log, self.out, *ours)
        rival = theirs()
        _report(name, cost, metrics["test"]["log_loss"], rival.wall_seconds, rival.test_log_loss)

    def sgd(self) -> None:
        self._versus("sgd / defaults", [], lambda: peer.run(self._plain))

    def adagrad(self) -> None:
        self._versus("adagrad / -l 0.1", ["--model", "adagrad"], self._peer(["-l", "0.1"]))

    def ftrl(self) -> None:
        options = ["--ftrl", "--ftrl_alpha", "0.05", "--ftrl_beta", "1", "--l1", "0.5", "--l2", "1"]
        self._versus("ftrl / --ftrl", ["--model", "ftrl"], self._peer(options))

    def crosses(self) -> None:
        letters = peer.TOKEN_NAMESPACES
        options = [word for a, b in PAIRS for word in ("-q", letters[a - 1] + letters[b - 1])]
        named = "features.crosses=" + ",".join(f"C{a}:C{b}" for a, b in PAIRS)
        theirs = self._peer([*options, "-l", "0.1"], spaced=True)
        self._versus("six crosses / -q", ["--set", named], theirs)

    def fm(self) -> None:
        # --lrq joins two namespaces, so all features go into the one that it joins with itself.
        self._versus("fm / --lrq, rank 8", ["--model", "fm"], self._peer(["--lrq", "  8", *LRQ]))

    def ffm(self) -> None:
        theirs = self._peer(["--lrqfa", f"{FIELDS}4", *LRQFA], spaced=True)
        self._versus("ffm / --lrqfa, rank 4", ["--model", "ffm"], theirs)

    def models(self) -> None:
        for model in ("sgd", "adagrad", "ftrl", "fm", "ffm", "tree", "forest", "boosted"):
            warm_up(self.folder, "--model", model)
            cost, metrics = train(self.log, self.out, "--model", model)
            _report(model, cost, metrics["test"]["log_loss"])

    def multinomial(self) -> None:
        warm_up(self.folder, "--model", "multinomial", classes=3)
        log = generate_log(self.folder / "three.tsv", self.n_rows, classes=3).path
        cost, metrics = train(log, self.out, "--model", "multinomial")
        rival = peer.run(for_peer(log, self.folder / "three", classes=3), ["-l", "0.1"])
        loss = metrics["test"]["log_loss"]
        _report("multinomial / --oaa 3", cost, loss, rival.wall_seconds, rival.test_log_loss)

    def predict(self) -> None:
        """Both sides score the whole log."""
        train(self.log, self.out, "--rows", 1_000_000)
        command("predict", self.out, self.log, "--rows", 1000, "--out", self.folder / "p.csv")
        cost = command("predict", self.out, self.log, "--out", self.folder / "p.csv")
        files = peer.convert(self.log, self.folder / "all", lambda at, n: [2 * (at > 0)] * n)
        _report("predict / -t -p", cost, None, peer.run(files).predicting.wall_seconds)

    def cache(self) -> None:
        options = "--cache", self.folder / "cache"
        train(self.log, self.out, *options)
        self._versus(
            "second run from --cache / its cache",
            list(options),
            lambda: peer.run(self._plain, from_cache=True),
        )

    def tune(self) -> None:
        """Twelve linear candidates, against twelve runs from its cache, two at a time."""
        train(generate_log(self.folder / "few.tsv", 20_000).path, self.out, verb="tune")
        cost, metrics = train(self.log, self.out, verb="tune")
        rates = ("0.02", "0.05", "0.1", "0.2", "0.5", "1")
        grid = [["-l", rate, "--l2", l2] for rate in rates for l2 in ("0", "1e-8")]
        peer.make_caches(self._plain)
        started = time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            runs = list(pool.map(lambda o: peer.run(self._plain, o, from_cache=True), grid))
        # Scoring its predictions is our harness's work, so only its own processes are charged.
        seconds = min(time.perf_counter() - started, sum(run.wall_seconds for run in runs) / 2)
        best = min(runs, key=lambda run: run.validation_log_loss).test_log_loss
        _report("tune / twelve runs", cost, metrics["test"]["log_loss"], seconds, best)

    def _peer(self, options: list[str], spaced: bool = False) -> Callable[[], peer.PeerResult]:
        return lambda: peer.run(self._spaced if spaced else self._plain, options)


def _report(
    name: str,
    cost: Measurement,
    loss: float | None,
    peer_seconds: float | None = None,
    peer_loss: float | None = None,
) -> None:
    ratio = peer_seconds and peer_seconds / cost.wall_seconds
    cells = (cost.wall_seconds, 1), (peer_seconds, 1), (ratio, 1), (loss, 4), (peer_loss, 4)
    shown = ("" if value is None else f"{value:.{digits}f}" for value, digits in cells)
    row(name, *shown, gigabytes(cost))


def main() -> None:
    names = [name for name in vars(Rivals) if not name.startswith("_")]
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=10_000_000)
    arguments.add_argument("--only", nargs="+", choices=names, default=names)
    options = arguments.parse_args()
    with work_folder(options.work) as folder:
        rivals = Rivals(folder, options.rows)
        print(f"{options.rows:,} rows; planted log loss {rivals.generated.log_loss:.4f}")
        header("Ours / its", "Our s", "Its s", "Ratio", "Our log loss", "Its log loss", "Our GB")
        for name in options.only:
            getattr(rivals, name)()


if __name__ == "__main__":
    main()
