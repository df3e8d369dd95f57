"""The page, in a real browser."""

import shutil

import pytest

import mmrec_fast as mf
from python_tests.server.conftest import HOSTILE_TITLE, HOSTILE_USER

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@pytest.fixture
def page(address):
    """With the page's own security policy off, so that the escaping alone is tested."""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--no-proxy-server"])
        page, requested, errors = browser.new_page(bypass_csp=True), [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert page.evaluate("window.hacked") is None
        assert not errors
        assert all(url.startswith(f"{address}/") for url in requested)
        browser.close()


def test_looking_at_users_and_items(page, address, served_run):
    rec = mf.load(served_run)

    def expect_list(ranking):
        expect(page.locator("#right a")).to_have_text(ranking.titles[0])

    page.goto(address)
    expect(page.locator("#left-heading")).to_contain_text(f"History of {HOSTILE_USER}")
    expect(page.locator("#left")).to_contain_text(HOSTILE_TITLE)
    expect(page.locator("#bold")).to_have_count(0)
    expect_list(first := rec.recommend(HOSTILE_USER, 12, explain=True))
    expect(page.locator("#right small").first).to_contain_text(rec.titles[first.because[0][0][0]])
    for figures in (rec.metrics, rec.metrics["baseline"]):
        expect(page.locator("#figures")).to_contain_text(f"{figures['test']['recall@20']:.4f}")
    page.wait_for_function("[...document.images].every((image) => image.naturalWidth > 0)")

    page.get_by_label("Find").fill("shopper-7")
    page.get_by_label("Find").press("Enter")
    expect_list(rec.recommend("shopper-7", 12))
    page.get_by_label("style").select_option(label="retro")
    page.get_by_label("Diversity").fill("0.5")
    limits = {"filter": {"style": "retro"}, "diversity": 0.5}
    expect_list(rec.recommend("shopper-7", 12, **limits))

    page.get_by_label("Find").fill("<SCRIPT>")
    page.locator("#matches").get_by_text(HOSTILE_TITLE).click()
    item = next(item for item, title in rec.titles.items() if title == HOSTILE_TITLE)
    expect_list(rec.similar(item, 12, **limits))
    page.goto(f"{address}/#user=<img src=x onerror='window.hacked=1'>")
    expect(page.get_by_role("alert")).to_contain_text("there is no user")

    page.goto(f"{address}/docs")
    route = page.locator("section", has_text="GET /recommend")
    route.get_by_label("user", exact=True).fill("shopper-7")
    route.get_by_role("button").click()
    expect(route.locator("pre")).to_contain_text(rec.recommend("shopper-7").items[0][0])
