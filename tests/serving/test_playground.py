import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import helpers

pytestmark = pytest.mark.thorough

HOSTILE = "<img src=x onerror=a()>"
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    program = helpers.chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


def opened(browser, served):
    page, faults = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(served.address) or faults.append(request.url))
    page.goto(served.address)
    return page, faults


def written(page):
    for side in ("plain", "steered"):
        expect(page.locator(f"#{side} small")).to_have_text(re.compile("nats|done|failed"))
    return page.locator("#steered .text").text_content()


def test_by_keyboard_on_a_phone(browser, served):
    page, faults = opened(browser, served)
    expect(page.locator("#topics")).to_have_value("music")
    page.select_option("#task", "continue")
    page.select_option("#topics", "")
    page.select_option("#model", "lettered")
    page.fill("#prompt", HOSTILE)
    with page.expect_request(lambda request: "explain" in (request.post_data or "")) as asked:
        page.locator("#budget").press("ArrowLeft")
    text, body = written(page), asked.value.post_data_json
    (choice,) = json.loads(served.fetch("/v1/completions", body | {"stream": False})[1])["choices"]
    assert (text, body["budget"]) == (HOSTILE + choice["text"], 9)
    assert text != page.locator("#plain .text").text_content()
    assert page.locator("img").count() == 0 and "--budget 9" in page.text_content("#command")

    shades = [
        page.locator(f"#{side} .token").evaluate_all("all => all.map(own => +own.style.getPropertyValue('--shade'))")
        for side in ("plain", "steered")
    ]
    assert max(shades[0]) == 0 < max(shades[1])
    page.locator("#steered .token").first.press("ArrowRight")
    expect(page.locator("#token li").first).to_contain_text(f"cost {choice['logprobs']['nats'][1]:.2f} nats")
    assert page.locator("#token li").count() > 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.locator("#more summary").press("Enter")
    page.fill("#max_tokens", "5000")
    page.locator("#max_tokens").press("Enter")
    expect(page.locator("#max_tokens + .error")).to_contain_text("at most 90")
    assert faults == []


def test_a_key_a_chat_a_schema_and_blanks(browser, start):
    with start(key="secret", max_particles=4) as served:
        page, faults = opened(browser, served)
        expect(page.locator("#key + .error")).to_be_visible()
        page.fill("#key", "secret")
        page.locator("#key").press("Enter")
        written(page)
        page.select_option("#topics", "")
        page.click("#more summary")
        page.fill("#prompt", "hi")
        page.fill("#schema", "{")
        page.click("#write")
        expect(page.locator("#schema + .error")).to_contain_text("not valid JSON")
        page.fill("#schema", '{"enum": [7, 8]}')
        page.click("#write")
        assert json.loads(reply := written(page)) in (7, 8)
        page.click("#reply")
        assert page.locator("#history li").all_text_contents() == ["You: hi", f"Model: {reply}"]
        page.select_option("#task", "fill")
        page.fill("#prompt", "a ___{b|c} d")
        page.click("#write")
        assert written(page) in ("a b d", "a c d")
        page.close()
    assert faults == []
