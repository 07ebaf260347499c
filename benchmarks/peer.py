"""Vowpal Wabbit as the peer: its input files, made free of charge, and its timed job.

files = convert("log.tsv", "vw", parts, buckets=True)
result = run(files, ["--ftrl"])
"""

import io
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyarrow import csv
from scipy.special import expit
from sklearn.metrics import log_loss

from benchmarks.harness import Measurement, measure
from ctr_dask.common.jit import kernel

COUNT_NAMESPACES = "ABCDEFGHIJKLM"  # I1 to I13
TOKEN_NAMESPACES = "abcdefghijklmnopqrstuvwxyz"  # C1 to C26
TRAIN, VALIDATION, TEST = range(3)
BLOCK_BYTES = 2**22
PROGRAM = (sys.executable, "-m", "vowpalwabbit", "--quiet", "--loss_function", "logistic")

_LETTERS = np.frombuffer((COUNT_NAMESPACES + TOKEN_NAMESPACES).encode(), np.uint8)
_COUNTS = len(COUNT_NAMESPACES)
_MOST_ADDED = 24 * (len(_LETTERS) + 1)  # Bytes by which a row can grow.
_TAB, _NEWLINE, _SPACE, _BAR, _COLON, _POINT, _MINUS, _ZERO, _MARK = b"\t\n |:.-0_"


@dataclass(frozen=True)
class PeerFiles:
    """Vowpal Wabbit's two files, with the label and part of each held-out row."""

    train: Path
    held_out: Path
    labels: np.ndarray
    parts: np.ndarray
    classes: int


@dataclass(frozen=True)
class PeerResult:
    """The two processes of the job, and the log loss of their predictions."""

    training: Measurement
    predicting: Measurement
    validation_log_loss: float
    test_log_loss: float

    @property
    def wall_seconds(self) -> float:
        return self.training.wall_seconds + self.predicting.wall_seconds

    @property
    def cpu_seconds(self) -> float:
        return self.training.cpu_seconds + self.predicting.cpu_seconds

    @property
    def peak_bytes(self) -> int:
        return max(self.training.peak_bytes, self.predicting.peak_bytes)


def convert(
    log: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    parts: Callable[[int, int], np.ndarray],
    *,
    buckets: bool = False,
    missing: bool = False,
    namespaces: bool = False,
    classes: int = 2,
) -> PeerFiles:
    """Write a Criteo-shaped TSV as train.vw and held_out.vw in `folder`.

    A count becomes `A:1.39`, its log1p, and a token `a68fd1e64`: the letter names the column.

    Parameters
    ----------
    parts
        Given a first row and a count, the part of each row: 0 train, 1 validation, 2 test.
    buckets
        Also write each count as a token: itself up to 2, else floor(ln(x)²).
    missing
        Write an empty cell as a token of its own, rather than leave it out.
    namespaces
        Give each column its letter as a namespace, for `-q`, `--lrq` and `--lrqfa`.
    classes
        With more than two, labels count from 1, as `--oaa` wants.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = Path(folder, "train.vw"), Path(folder, "held_out.vw")
    held_labels, held_parts, first = [], [], 0
    with open(log, "rb") as source, paths[0].open("wb") as train, paths[1].open("wb") as held_out:
        while block := source.read(BLOCK_BYTES) + source.readline():
            text = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
            rows = int(np.count_nonzero(text == _NEWLINE))
            part = np.asarray(parts(first, rows), np.uint8).reshape(rows)
            held, labels = part != TRAIN, np.empty(rows, np.uint8)
            out = np.empty((2, len(text) + rows * _MOST_ADDED), np.uint8)
            done, ends = _translate(text, held, classes, buckets, missing, namespaces, out, labels)
            if done < rows:
                raise ValueError(
                    f"{log}, line {first + done + 1}: expected a label below {classes}, "
                    "13 whole numbers and 26 tokens, separated by tabs."
                )
            train.write(out[0, : ends[0]].data)
            held_out.write(out[1, : ends[1]].data)
            held_labels.append(labels[held])
            held_parts.append(part[held])
            first += rows
    return PeerFiles(*paths, np.concatenate(held_labels), np.concatenate(held_parts), classes)


@kernel
def _put(out: np.ndarray, at: int, first: int, second: int) -> int:
    out[at], out[at + 1] = first, second
    return at + 2


@kernel
def _put_number(out: np.ndarray, at: int, number: int) -> int:
    """Write a number from -9 to 9999."""
    if number < 0:
        return _put(out, at, _MINUS, _ZERO - number)
    for unit in (1000, 100, 10):
        if number >= unit:
            out[at] = _ZERO + number // unit % 10
            at += 1
    out[at] = _ZERO + number % 10
    return at + 1


@kernel
def _whole_number(text: np.ndarray, start: int, end: int) -> float:
    """NaN if the cell is anything else."""
    negative, number = text[start] == _MINUS, 0.0
    for at in range(start + negative, end):
        if not _ZERO <= text[at] <= _ZERO + 9 or end - start > 18:
            return math.nan
        number = 10 * number + (text[at] - _ZERO)
    return -number if negative else number


@kernel
def _translate(
    text: np.ndarray,
    held: np.ndarray,
    classes: int,
    buckets: bool,
    missing: bool,
    namespaces: bool,
    outs: np.ndarray,
    labels: np.ndarray,
) -> tuple[int, np.ndarray]:
    """Fill `outs` and `labels`; return the rows before the first bad one, and the two lengths."""
    ends, end = np.zeros(2, np.int64), -1
    for row in range(len(held)):
        side = int(held[row])
        out, at = outs[side], ends[side]
        for column in range(-1, len(_LETTERS)):
            start = end = end + 1
            while text[end] > _NEWLINE:
                end += 1
            if text[end] != (_NEWLINE if column == len(_LETTERS) - 1 else _TAB):
                return row, ends
            number = _whole_number(text, start, end) if column < _COUNTS else 0.0
            if math.isnan(number):
                return row, ends
            if column < 0:
                if start == end or not 0 <= number < classes:
                    return row, ends
                labels[row] = label = int(number)
                at = _put_number(out, at, 2 * label - 1 if classes == 2 else label + 1)
                if not namespaces:
                    at = _put(out, at, _SPACE, _BAR)
                continue
            if start == end and not missing:
                continue
            letter = _LETTERS[column]
            if column < _COUNTS and start < end and number <= 0 and not buckets:
                continue
            if namespaces:
                at = _put(out, at, _SPACE, _BAR)
                out[at] = letter
                at += 1
            if start == end:
                at = _put(out, _put(out, at, _SPACE, letter), _MARK, _MARK) - 1
            elif column >= _COUNTS:
                at = _put(out, at, _SPACE, letter) - namespaces  # The namespace names the column.
                for place in range(start, end):
                    out[at] = text[place]
                    at += 1
            else:
                if number > 0:
                    hundredths = round(100 * math.log1p(number))
                    out[at] = _SPACE
                    at = _put_number(out, _put(out, at + 1, letter, _COLON), hundredths // 100)
                    out[at] = _POINT
                    at = _put(out, at + 1, _ZERO + hundredths // 10 % 10, _ZERO + hundredths % 10)
                if buckets:
                    # Shifted by 2, or 3 would share a bucket with 1.
                    bucket = math.log(number) ** 2 + 2 if number > 2 else max(number, -9)
                    at = _put_number(out, _put(out, at, _SPACE, letter), int(bucket))
        out[at] = _NEWLINE
        ends[side] = at + 1
    return len(held), ends


def make_caches(files: PeerFiles, bits: int = 22) -> None:
    """Have Vowpal Wabbit write its binary caches of both files, unless it has."""
    classes = ["--oaa", str(files.classes)] if files.classes > 2 else []
    for path in (files.train, files.held_out):
        if not path.with_suffix(".cache").exists():
            measure([*PROGRAM, "-b", str(bits), *classes, "-t", *_source(path, cached=True)])


def _source(path: Path, cached: bool) -> list[str]:
    # The Python entry point reads nothing without -d, even from a cache.
    return ["-d", str(path), *(["--cache_file", str(path.with_suffix(".cache"))] * cached)]


def run(
    files: PeerFiles, options: Sequence[str] = (), *, bits: int = 22, from_cache: bool = False
) -> PeerResult:
    """Train with `options`, then predict the held-out rows.

    With `from_cache`, both steps read Vowpal Wabbit's binary cache, which is made first, untimed.
    `--passes` needs that.
    """
    program = list(PROGRAM)
    if from_cache:
        make_caches(files, bits)
    learn = [*program, "-b", str(bits)]
    if files.classes > 2:
        learn += ["--oaa", str(files.classes)]
        program += ["--probabilities"]
    with tempfile.TemporaryDirectory(dir=files.train.parent) as folder:
        model, scores = Path(folder, "model"), Path(folder, "scores")
        train, held_out = (_source(path, from_cache) for path in (files.train, files.held_out))
        training = measure([*learn, *train, *options, "-f", model, "--predict_only_model"])
        predicting = measure([*program, "-t", "-i", model, *held_out, "-p", scores])
        probabilities = _read_probabilities(scores, files.classes, list(options))
    losses = [
        log_loss(files.labels[rows], probabilities[rows], labels=range(files.classes))
        if rows.any()
        else math.nan
        for rows in (files.parts == VALIDATION, files.parts == TEST)
    ]
    return PeerResult(training, predicting, *losses)


def _read_probabilities(path: Path, classes: int, options: list[str]) -> np.ndarray:
    """Lines hold a margin, or `1:0.2 2:0.5 3:0.3`."""
    table = csv.read_csv(
        io.BytesIO(path.read_bytes().replace(b":", b" ")),
        csv.ReadOptions(autogenerate_column_names=True),
        csv.ParseOptions(delimiter=" "),
        csv.ConvertOptions(column_types={f"f{at}": "float64" for at in range(2 * classes)}),
    )
    numbers = np.column_stack([column.to_numpy() for column in table.columns])
    if classes > 2:
        return numbers[:, 1::2] / numbers[:, 1::2].sum(axis=1, keepdims=True)
    linked = any(option.startswith("--link") for option in options)
    return numbers[:, 0] if linked else expit(numbers[:, 0])
