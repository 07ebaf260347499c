"""A log's profile, in the terminal and as a page."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rich.console import Console

from ctr_dask.report.formats import ABOUT, UNDEFINED, number, percent, token
from ctr_dask.report.layout import render
from ctr_dask.report.tables import TextTable
from ctr_dask.report.terminal import print_tables

Profile = Mapping[str, Any]


def print_profile(profile: Profile) -> None:
    """Print the result of `ctr_dask.profile`."""
    facts = list(map(list, _figures(profile)))
    title, note = f"Profile of {profile['data']}", " ".join(_notes(profile))
    overview = TextTable(title, ["Figure", "Value", ""], [False, True, False], facts, note=note)
    print_tables(Console(), [overview, *_tables(profile).values()])


def render_profile(profile: Profile) -> str:
    """The result of `ctr_dask.profile` as a self-contained HTML page."""
    missing = [(name, c["missing"] / profile["rows"]) for name, c in profile["columns"].items()]
    frequent = [_frequent(name, c, profile) for name, c in _having(profile, "frequent").items()]
    return render(
        "profile.html",
        title="Log profile",
        data=profile["data"],
        figures=_figures(profile),
        notes=_notes(profile),
        missing=sorted((pair for pair in missing if pair[1]), key=lambda pair: -pair[1]),
        frequent=frequent,
        **_tables(profile),
    )


def _figures(profile: Profile) -> list[tuple[str, str, str]]:
    rows, columns, hashed = profile["rows"], profile["columns"].values(), profile["collisions"]
    figures = [("Rows", number(rows), "" if profile["label"] else "with no label")]
    if profile["click_rate"] is not None:
        name, clicks = list(profile["classes"].items())[-1]
        remark = f"{clicks:,} rows with {profile['label']} = {name}"
        figures.append(("Click rate", percent(profile["click_rate"]), remark))
    missing = sum(column["missing"] for column in columns) / max(rows * len(columns), 1)
    colliding = f"about {percent(hashed['colliding_share'])} will share a slot"
    return [
        *figures,
        ("Missing cells", percent(missing), f"in {len(columns):,} columns"),
        ("Distinct tokens", _marked(hashed, "tokens"), colliding),
    ]


def _notes(profile: Profile) -> list[str]:
    notes = []
    if profile["sampled_rows"] < profile["rows"]:
        notes.append(
            f"{ABOUT} marks an estimate: from a random sample of {profile['sampled_rows']:,} rows, "
            "or for distinct values from a sketch, typically within 2%."
        )
    if profile["unused"]:
        unused = ", ".join(f"{name} ({role})" for name, role in profile["unused"].items())
        notes.append(f"Not used by models, and not described: {unused}.")
    if profile.get("skipped"):
        notes.append(f"Skipped {profile['skipped']:,} bad rows: see {profile['skipped_file']}.")
    return notes


def _tables(profile: Profile) -> dict[str, TextTable | None]:
    return {
        "classes": _classes(profile),
        "numbers": _numbers(profile),
        "quartiles": _quartiles(profile),
        "times": _times(profile),
        "categories": _categories(profile),
        "collisions": _collisions(profile["collisions"]),
    }


def _classes(profile: Profile) -> TextTable | None:
    classes = (profile["classes"] or {}) if profile["click_rate"] is None else {}
    rows = [[name, number(n), percent(n / profile["rows"])] for name, n in classes.items()]
    return _table("Classes", [profile["label"], "Rows", "Share"], rows)


def _quantities(profile: Profile) -> dict[str, Profile]:
    return {name: c for name, c in _having(profile, "quartiles").items() if c["role"] != "time"}


def _numbers(profile: Profile) -> TextTable | None:
    keys = ["missing", "count", "mean", "deviation"]
    rows = [[name, *(number(c[key]) for key in keys)] for name, c in _quantities(profile).items()]
    return _table("Numbers", ["Column", *map(str.capitalize, keys)], rows)


def _quartiles(profile: Profile) -> TextTable | None:
    rows = [
        [
            name,
            number(column["minimum"]),
            *(_mark(column, "quartiles", number(value)) for value in column["quartiles"]),
            number(column["maximum"]),
        ]
        for name, column in _quantities(profile).items()
    ]
    return _table("Their ranges", ["Column", "Minimum", "25%", "Median", "75%", "Maximum"], rows)


def _times(profile: Profile) -> TextTable | None:
    rows = [
        [name, number(c["missing"]), c["minimum"] or UNDEFINED, c["maximum"] or UNDEFINED]
        for name, c in profile["columns"].items()
        if c["role"] == "time"
    ]
    return _table("Times", ["Column", "Missing", "First", "Last"], rows)


def _categories(profile: Profile) -> TextTable | None:
    headings, rows = ["Column", "Missing", "Distinct", "Most frequent", *_measures(profile)], []
    for name, column in _having(profile, "frequent").items():
        tokens = [_token(each, profile) for each in column["frequent"][:1]]
        first = tokens[0] if tokens else [UNDEFINED] * (len(headings) - 3)
        rows.append([name, number(column["missing"]), _marked(column, "distinct"), *first])
    return _table("Categories", headings, rows, texts=(0, 3))


def _frequent(name: str, column: Profile, profile: Profile) -> TextTable | None:
    rows = [_token(each, profile) for each in column["frequent"]]
    table = _table(name, ["Value", *_measures(profile)], rows)
    if table and column["distinct"] > len(rows):
        note = f"The {len(rows)} most frequent of {_marked(column, 'distinct')} values."
        return replace(table, note=note)
    return table


def _measures(profile: Profile) -> list[str]:
    return ["Rows"] if profile["click_rate"] is None else ["Rows", "Click rate"]


def _token(found: Profile, profile: Profile) -> list[str]:
    rate = [] if profile["click_rate"] is None else [_marked(found, "click_rate", percent)]
    return [token(found["value"]), _marked(found, "rows"), *rate]


def _collisions(hashed: Profile) -> TextTable | None:
    if not hashed["tokens"]:
        return None
    rows = [
        [
            str(size["bits"]),
            number(size["slots"]),
            ABOUT + number(size["colliding_tokens"]),
            ABOUT + percent(size["colliding_share"]),
        ]
        for size in hashed["by_bits"]
    ]
    return TextTable(
        "Hash collisions to expect",
        ["features.bits", "Slots", "Tokens sharing a slot", "Share of tokens"],
        [True] * 4,
        rows,
        highlight=[size["bits"] for size in hashed["by_bits"]].index(hashed["bits"]),
        note="The present setting is in bold. Crosses add tokens of their own.",
    )


def _having(profile: Profile, key: str) -> dict[str, Profile]:
    return {name: column for name, column in profile["columns"].items() if key in column}


def _table(
    title: str, headings: list[str], rows: list[list[str]], texts: tuple[int, ...] = (0,)
) -> TextTable | None:
    numeric = [at not in texts for at in range(len(headings))]
    return TextTable(title, headings, numeric, rows) if rows else None


def _mark(figures: Profile, key: str, text: str) -> str:
    return ABOUT + text if key in figures["approximate"] and text != UNDEFINED else text


def _marked(figures: Profile, key: str, show: Callable[[Any], str] = number) -> str:
    return _mark(figures, key, show(figures[key]))
