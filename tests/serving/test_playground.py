import json
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import helpers

pytestmark = pytest.mark.thorough

HOSTILE = "<img src=x onerror=a()>"
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    program = helpers.chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


def opened(browser, served, fragment=""):
    page = browser.new_page(viewport={"width": 360, "height": 700})
    faults = []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(served.address) or faults.append(request.url))
    page.goto(f"{served.address}/{fragment}")
    return page, faults


def written(page, act):
    """Returns the steered text after an action, and the body that asked for it."""
    with page.expect_request(lambda request: "explain" in (request.post_data or "")) as asked:
        act()
    expect(page.locator("#stop")).to_be_disabled()
    return page.locator("#steered .text").text_content(), asked.value


def test_by_keyboard_on_a_phone(browser, served):
    page, faults = opened(browser, served)
    expect(page.locator("#topics")).to_have_value("music")
    page.select_option("#task", "continue")
    page.select_option("#topics", "")
    page.select_option("#model", "lettered")
    page.fill("#prompt", HOSTILE)
    text, request = written(page, lambda: page.locator("#slider").press("ArrowLeft"))
    body = request.post_data_json
    (choice,) = json.loads(served.fetch("/v1/completions", body | {"stream": False})[1])["choices"]
    assert (text, body["budget"]) == (HOSTILE + choice["text"], 39)
    assert text != page.locator("#plain .text").text_content()
    assert page.locator("img").count() == 0 and "--budget 39" in page.text_content("#command")
    expect(page.locator("#steered .text")).to_be_in_viewport()

    shades = [
        page.locator(f"#{side} .token").evaluate_all("all => all.map(own => +own.style.getPropertyValue('--shade'))")
        for side in ("plain", "steered")
    ]
    assert max(shades[0]) == 0 < max(shades[1])
    assert "" not in page.locator("#steered .token").all_text_contents()
    page.locator("#steered .token").first.press("ArrowRight")
    expect(page.locator("#token li").first).to_contain_text("cost")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    written(page, lambda: page.locator("#again").press("Enter"))
    assert page.locator("#token li").count() == 0
    assert faults == []


def test_back_and_a_link_keep_the_form_and_own_words_replace_the_topic(browser, served):
    page, faults = opened(browser, served, "#task=continue&budget=30&method=pplm")
    expect(page.locator("#topics")).to_have_value("music")
    page.fill("#words", "q, r")
    page.goto(f"{served.address}/health")
    page.go_back()
    expect(page.locator("#budget-value")).to_have_text("30 nats")
    body = written(page, lambda: page.click("#write"))[1].post_data_json
    assert (body["budget"], body["words"], body["method"], "topics" in body) == (30, "q, r", "pplm", False)
    page.locator("#steered .token").first.focus()
    expect(page.locator("#token ul")).to_contain_text("Loss before each update")
    assert "budget" not in written(page, lambda: page.click("#usual-budget"))[1].post_data_json
    page.select_option("#guides", index=1)
    with page.expect_request(lambda request: "explain" in (request.post_data or "")) as asked:
        page.click("#write")
    assert asked.value.post_data_json["words"] == "q, r@2"
    assert faults == []


def test_each_error_stands_beside_its_field_in_the_words_of_the_page(browser, served):
    cases = [
        ({"schema": '{"type": "strng"}'}, "schema", "not valid"),
        ({"schema": "{"}, "schema", "not valid JSON"),
        ({"regex": "("}, "regex", ""),
        ({"require": "ab", "ban": "ab"}, "require", "banned"),
        ({"count": "words=..1", "ends_with": "So long"}, "count", "Closing"),
        ({"max_tokens": "0"}, "max_tokens", "1 or more"),
        ({"max_tokens": "5000"}, "max_tokens", "Length is at most 90"),
    ]
    for fields, beside, words in cases:
        page, faults = opened(browser, served, "#" + urlencode({"task": "continue", "topics": ""} | fields))
        page.click("#write")
        expect(page.locator(f"#{beside} + .error")).to_contain_text(words)
        expect(page.locator(f"#{beside} + .error")).to_be_in_viewport()
        expect(page.locator("#stop")).to_be_disabled()
        assert faults == []
        page.close()


def test_a_key_a_chat_a_schema_and_blanks(browser, start):
    with start(key="secret", max_particles=4) as served:
        page, faults = opened(browser, served)
        expect(page.locator("#key + .error")).to_have_text("This server needs its key.")
        page.fill("#key", "wrong")
        page.click("#write")
        expect(page.locator("#key + .error")).to_have_text("That is not this server's key.")
        page.fill("#prompt", "hi")
        page.click("#rules")
        page.fill("#schema", '{"const": 9007199254740993}')
        page.fill("#words", "q")
        page.fill("#key", "secret")
        reply, request = written(page, lambda: page.locator("#key").press("Enter"))
        assert request.url.endswith("/chat/completions") and reply.strip() == "9007199254740993"
        assert "secret" not in page.url

        page.fill("#schema", '{"enum": [7, 8]}')
        page.fill("#prompt", "ho")
        second, request = written(page, lambda: page.locator("#prompt").press("Enter"))
        assert [message["content"] for message in request.post_data_json["messages"]] == ["hi", reply, "ho"]
        turns = ["You: hi", f"Model: {reply}", "You: ho", f"Model: {second}"]
        assert page.locator("#history li").all_text_contents() == turns
        page.click("#new-chat")
        assert page.locator("#history li").count() == 0

        page.select_option("#task", "fill")
        page.fill("#words", "")
        page.select_option("#topics", "")
        page.fill("#prompt", "a ___{b|c} d")
        assert written(page, lambda: page.click("#write"))[0] in ("a b d", "a c d")
    page.click("#write")
    expect(page.locator("#form-error")).to_contain_text("The server does not answer")
    assert faults == []
