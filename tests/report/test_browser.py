import shutil

import pytest

from ctr_dask.report.page import render_report

MARKUP = "<img src=x onerror=\"document.title='ran'\"></table>{{ 7*7 }}&amp;"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report from disk, offline. Any request or error fails the test."""
    context, file, trouble = browser.new_context(offline=True), tmp_path / "report.html", []

    def show(results, width=1200):
        file.write_text(render_report(results), encoding="utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda sent: sent.url == file.as_uri() or trouble.append(sent.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.goto(file.as_uri())
        return page

    yield show
    context.close()
    assert trouble == []


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("width", [360, 1200])
@pytest.mark.parametrize(("task", "charts"), [("binary", 6), ("multiclass", 2), ("regression", 4)])
def test_verdict_first_and_everything_in_view(show, make_results, task, charts, width):
    page = show(make_results(task), width)
    assert page.inner_text("h1").startswith("Better than the baseline")
    assert page.locator("h1").bounding_box()["y"] < 250
    assert page.locator("svg").count() == charts
    assert fits(page)
    cut_off = page.locator("svg text").evaluate_all(
        """labels => labels.filter(label => {
            const a = label.getBoundingClientRect()
            const b = label.ownerSVGElement.getBoundingClientRect()
            return a.left < b.left - 2 || a.right > b.right + 2 || a.bottom > b.bottom + 2
        }).map(label => label.textContent)"""
    )
    assert cut_off == []


def test_names_and_values_stay_text(show, make_results):
    results = make_results("binary", name=MARKUP, value="\u202e" + "x" * 300)
    page = show(results | {"data": MARKUP + "\udcff", "settings": {MARKUP: MARKUP}}, width=360)
    assert page.locator("img, script").count() == 0
    for part in ("header", "#verdict", "#groups", "#learned", "#data", "#settings"):
        assert MARKUP in page.inner_text(part)
    assert "\\u202exxx" in page.inner_text("#learned")
    assert fits(page)


def test_class_names_stay_text(show, make_results):
    page = show(make_results("multiclass", classes=[MARKUP, "b", "c"]))
    assert page.inner_text(".matrix th") == MARKUP


def test_tables_fit_on_paper(show, make_results):
    page = show(make_results("binary"), width=670)  # A4 within its margins
    page.emulate_media(media="print")
    spills = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert page.locator(".scroll").evaluate_all(spills) == 0
