"""The manual's examples run, its links lead somewhere, and its settings are current."""

import gzip
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ctr_dask import generate_log, load_settings, run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# An example that needs what a test cannot have follows a comment that says so.
BLOCK = re.compile(r"(<!-- Not run[^\n]*-->\n+)?```(sh|python|toml)\n(.*?)```", re.DOTALL)


def raw_forms(rows, folder):
    rows.to_json(folder / "events.jsonl", orient="records", lines=True)
    lines = (
        f"{2 * y - 1} |site {s} |ad price:{p}\n" for s, _, p, y in rows.itertuples(index=False)
    )
    (folder / "train.vw").write_text("".join(lines))
    counts = rows.groupby(["site", "device"]).click.agg(clicks="sum", impressions="size")
    counts.to_csv(folder / "campaigns.csv")
    timed = rows.assign(request_id=rows.index, ts=1_767_225_600 + 600 * rows.index)
    for name, part in ("imps", timed), ("clicks", timed[rows.click]):
        (folder / name).mkdir()
        part.drop(columns="click").to_csv(folder / name / "0.csv", index=False)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The files that the examples speak of."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "logs").mkdir()
    for day, name in enumerate(["clicks.tsv", "train.txt", "monday.tsv", "tuesday.tsv"]):
        log = generate_log(folder / name, 4000, day=day).path
        (folder / f"logs/day_{day}.gz").write_bytes(gzip.compress(log.read_bytes(), 1))
    rng, n = np.random.default_rng(0), 2000
    shop = pd.DataFrame(
        {
            "site": rng.choice(["news", "mail"], n),
            "device": rng.choice(["phone", "desk"], n),
            "price": rng.gamma(3, 3, n).round(2),
        }
    )
    outcomes = rng.choice(["ignored", "clicked", "bought"], n)
    shop.assign(outcome=outcomes).to_csv(folder / "visits.csv", index=False)
    shop.assign(click=rng.random(n) < 0.2).to_csv(folder / "shop.csv", index=False)
    shop.assign(y=rng.choice(["yes", "no"], n), duration=5).to_csv(folder / "bank.csv", index=False)
    orders = shop[["device", "price"]].assign(spend=shop.price + rng.normal(size=n))
    for name in "orders.csv", "later_orders.csv":
        orders.to_csv(folder / name, index=False)
    raw_forms(shop.assign(click=rng.random(n) < 0.2), folder)
    run(folder / "shop.csv", folder / "shop", progress="none")
    run(folder / "monday.tsv", folder / "live", progress="none")
    shutil.copytree(folder / "live", folder / "nightly")
    return folder


# test_nightly.py runs its own page.
@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "nightly"], ids=lambda p: p.name)
def test_examples_run(page, examples, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "work"))
    names = {}
    for skipped, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if skipped:
            continue
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "toml":
            load_settings(tomllib.loads(text))
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            words = shlex.split(line.partition("&&")[0], comments=True)
            if words[:1] == ["ctr-dask"]:
                status, _, err = cli(*words[1:])
                assert status == 0, f"{line}\n{err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/write_settings.py"))["page"]()
    assert page == (ROOT / "docs/settings.md").read_text("utf-8"), "run docs/write_settings.py"
