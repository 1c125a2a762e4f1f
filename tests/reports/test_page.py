"""The HTML report, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from memwatch.reports.html_page import render_html

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def open_page(needed, hostile_run, tmp_path_factory):
    chromium = needed(shutil.which("chromium") or shutil.which("google-chrome"), "chromium")
    file = tmp_path_factory.mktemp("page") / "index.html"
    file.write_text(render_html(hostile_run))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)

        def open_page(**options):
            page = browser.new_page(**options)
            page.requested = []
            page.on("request", lambda request: page.requested.append(request.url))
            page.goto(file.as_uri())
            return page

        yield open_page
        browser.close()


def test_the_worst_comes_first_and_links_to_its_chart(open_page):
    page = open_page()
    verdicts = page.locator("table tr td:first-child").all_inner_texts()
    assert verdicts == [*["leak (regressed)"] * 2, "error", "inconclusive", "clean"]
    page.locator("table a").nth(1).click()
    assert "<script>alert(1)</script>" in page.locator(":target code").first.inner_text()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5


def test_it_loads_nothing_and_has_no_script(open_page):
    page = open_page()
    assert [url for url in page.requested if not url.startswith("data:")] == [page.url]
    assert page.locator("script").count() == 0


def test_in_a_notebook_users_text_stays_text_and_other_cells_keep_their_style(
    open_page, hostile_run
):
    page = open_page().context.browser.new_page()
    page.set_content(hostile_run._repr_html_())
    assert page.locator("script, style").count() == 0
    assert "<script>alert(1)</script>" in page.locator("code").first.inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_it_fits_a_phone(open_page):
    page = open_page(viewport={"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_follows_dark_mode(open_page):
    ground = "getComputedStyle(document.body).backgroundColor"
    light, dark = (open_page(color_scheme=scheme).evaluate(ground) for scheme in ("light", "dark"))
    assert (light, dark) == ("rgb(255, 255, 255)", "rgb(13, 17, 23)")
