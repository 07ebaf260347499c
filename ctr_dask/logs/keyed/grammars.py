"""What sets the text of Vowpal Wabbit, libsvm and libffm apart."""

import math
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.logs.faults import Fault
from ctr_dask.logs.files import File
from ctr_dask.logs.keyed.sparse import (
    HEAD_ROLES,
    IMPORTANCE,
    LABEL,
    TAG,
    UNNAMED,
    Sparse,
    Words,
    first_bytes,
    split_words,
)
from ctr_dask.logs.keyed.survey import KeyedFormat, first_lines, mostly

NUMBER = rb"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
BAR = ord("|")
LONGEST = 1000
# Before the first bar. The last word is a tag if it touches the bar or starts with an apostrophe.
HEAD = (
    r"^\s*(?:(?P<label>[^\s']\S*)\s+)?(?:(?P<importance>[^\s']\S*)\s+)?"
    r"(?:(?P<base>[^\s']\S*)\s+)?(?:'(?P<quoted>\S*)\s*|(?P<tag>\S*))$"
)
ONE_LINE = "Write each impression as one line, with a label of 1 or -1."
MULTI_LINE = Fault("multi-line examples (`shared`, as for --cb_adf) are not supported", ONE_LINE)
COSTS = Fault("contextual-bandit and cost-sensitive labels are not supported", ONE_LINE)
MULTI_LABEL = Fault("several labels on a line are not supported", ONE_LINE)
BASE = Fault("an initial prediction after the weight is not supported", "Make it a feature.")
QID = Fault("`qid`, which groups rows for ranking, is not supported", "Remove it from each line.")
NO_BAR = Fault("expected a bar before the features")
BAD_HEAD = Fault("expected a label, a weight and a tag at most before the first bar")


def is_vowpal_wabbit(file: File, start: bytes) -> bool:
    """Whether these lines are its examples, and not cells with bars between them."""
    if re.search(r"\.vw(\.\w+)?$", file.name):
        return True
    lines = _openings(start)
    label = rb"(%s|shared|(\d+(:%s)+,?)+)" % (NUMBER, NUMBER)
    labelled = rb"\s*%s(\s+%s){0,2}\s+(\S*|'\S*\s*)\|" % (label, NUMBER)
    valued = rb"[^|]*\|.* [A-Za-z_][^\s|:]*:%s(\s|\||$)" % NUMBER
    bare = rb"\s*('\S*\s*)?\|\S*\s+[^\s|]"
    # In a table, a bar has a space after it as well as before, or has neither.
    spaced = all(re.fullmatch(rb"[^|]*(\|\s[^|]*){2,}", line) for line in lines)
    featured = any(re.search(rb"\|[^\s|]*\s+[^\s|]", line) for line in lines)
    return featured and not spaced and mostly(lines, b"|".join([labelled, bare, valued]))


def _indexed(feature: bytes) -> Callable[[File, bytes], bool]:
    line = rb"\s*(%s(,\d+)*(:%s)?\s+)?(qid:\d+\s+)?(%s:%s(\s+|$))+(#.*)?$"

    def recognises(file: File, start: bytes) -> bool:
        rows = [row for row in _openings(start) if not re.match(rb"\s*(#|%s\s*$)" % NUMBER, row)]
        return mostly(rows, line % (NUMBER, NUMBER, feature, NUMBER))

    return recognises


is_libsvm, is_libffm = _indexed(rb"\d+"), _indexed(rb"\d+:\d+")


def _openings(start: bytes) -> list[bytes]:
    """The first lines, cut short between two words so that no pattern takes long."""
    lines = first_lines(start)
    return [line if len(line) < LONGEST else line[:LONGEST].rpartition(b" ")[0] for line in lines]


def _split_vowpal_wabbit(lines: pa.Array) -> Words:
    halves = pc.split_pattern(lines, "|", max_splits=1)
    firsts, barred = halves.offsets.to_numpy()[:-1], pc.list_value_length(halves).to_numpy() > 1
    heads, faults = _heads(halves.values.take(firsts))
    faults |= dict.fromkeys(np.flatnonzero(~barred).tolist(), NO_BAR)
    bodies = halves.values.take(firsts + barred)
    text, rows, starts = split_words(bodies)
    initials = first_bytes(text)
    bars = np.count_nonzero(np.frombuffer(text.buffers()[2] or b"", np.uint8) == BAR)
    if bars > np.count_nonzero(initials == BAR):
        text, rows, starts = split_words(pc.replace_substring(bodies, "|", " |"))
        initials = first_bytes(text)
    opens = initials == BAR
    opens[starts] = True
    spaces = text.filter(opens).dictionary_encode()
    names, scales = zip(*map(_namespace, spaces.dictionary.to_pylist()), strict=True)
    codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
    at = np.flatnonzero(~opens & (initials > 0))
    # Before a feature come so many other words, which saves counting the namespaces one by one.
    written = np.repeat(spaces.indices.to_numpy(), np.diff(np.flatnonzero(opens), append=len(text)))
    written = written[at]
    fields = np.array([codes[name] for name in names], np.int32)[written]
    factors = np.array(scales)[written] if set(scales) != {1.0} else None
    for row in rows[at][np.isnan(factors)].tolist() if factors is not None else ():
        faults.setdefault(row, Fault("a namespace's value is not a number"))
    return Words(heads, text, at, rows[at], fields, list(codes), faults, factors)


def _namespace(word: str) -> tuple[str, float]:
    """The column of a namespace such as `|user:2`, and the factor on its features."""
    name, _, value = word.removeprefix("|").partition(":")
    scale = float(value) if re.fullmatch(NUMBER.decode(), value) else math.nan if value else 1.0
    return f"|{name}" if name in HEAD_ROLES else name or UNNAMED, scale


def _heads(text: pa.Array) -> tuple[dict[str, pa.Array], dict[int, Fault]]:
    distinct = text.dictionary_encode()
    written, codes = distinct.dictionary, distinct.indices.to_numpy()
    parts = pc.extract_regex(written, HEAD)
    label, importance, base, quoted, tag = parts.flatten()
    faults: dict[int, Fault] = {}
    for fault, bad in (
        (BAD_HEAD, parts.is_null()),
        (BASE, pc.match_substring_regex(base, "[1-9]")),
        (MULTI_LABEL, pc.match_substring(label, ",")),
        (COSTS, pc.match_substring(label, ":")),
        (MULTI_LINE, pc.match_substring_regex(written, r"^\s*(shared|ccb|slates)\s")),
    ):
        faults |= _on_rows(bad.fill_null(False).to_numpy(False)[codes], fault)
    columns = {
        LABEL: label,
        IMPORTANCE: importance,
        TAG: pc.binary_join_element_wise(quoted, tag, ""),
    }
    return {name: column.take(codes) for name, column in columns.items()}, faults


def _on_rows(bad: np.ndarray, fault: Fault) -> dict[int, Fault]:
    return dict.fromkeys(np.flatnonzero(bad).tolist(), fault)


def _split_libsvm(lines: pa.Array) -> Words:
    if pc.any(pc.match_substring(lines, "#")).as_py():
        lines = pc.replace_substring_regex(lines, "#.*", "")
    text, rows, starts = split_words(pc.ascii_ltrim_whitespace(lines))
    first = text.take(starts)
    labelled = pc.invert(pc.match_substring(first, ":"))
    initials = first_bytes(text)
    initials[starts[labelled.to_numpy(False)]] = 0
    at = np.flatnonzero(initials)
    faults = _on_rows(pc.match_substring(first, ",").to_numpy(False), MULTI_LABEL)
    maybe = np.flatnonzero(initials == ord("q"))
    grouped = maybe[pc.starts_with(text.take(maybe), "qid:").to_numpy(False)]
    faults |= dict.fromkeys(rows[grouped].tolist(), QID)
    heads = {LABEL: pc.if_else(labelled, first, "")}
    return Words(heads, text, at, rows[at], np.zeros(len(at), np.int32), [UNNAMED], faults)


def _split_libffm(lines: pa.Array) -> Words:
    words = _split_libsvm(lines)
    halves = pc.split_pattern(words.text.take(words.at), ":", max_splits=1)
    ends = halves.offsets.to_numpy()
    fields = halves.values.take(ends[:-1]).dictionary_encode()
    names, codes = fields.dictionary.to_pylist(), fields.indices.to_numpy()
    odd = words.rows[~np.array([name.isdigit() for name in names], bool)[codes]]
    faults = dict.fromkeys(odd.tolist(), Fault("expected features such as field:index:number"))
    return words._replace(
        text=halves.values,
        at=ends[1:] - 1,
        fields=codes,
        names=[f"field_{name}" for name in names],
        faults=faults | words.faults,
    )


VOWPAL_WABBIT = KeyedFormat(Sparse("vw", _split_vowpal_wabbit, indexed=False), ".vw", UNNAMED)
LIBSVM = KeyedFormat(Sparse("libsvm", _split_libsvm, indexed=True, absent=0.0), ".libsvm", UNNAMED)
LIBFFM = KeyedFormat(Sparse("libffm", _split_libffm, indexed=True), ".ffm")
