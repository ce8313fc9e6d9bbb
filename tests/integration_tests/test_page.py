"""The page of `replay --html`, in Chromium."""

import json
import os
import re
import shutil

import pytest
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages
from playwright.sync_api import expect, sync_playwright

from langchain_scratchpad._cli.main import main
from tests.plans import said, small_talk, step

NASTY = '</script><img src=x onerror="document.title=1"><!-- "DATA" $& ('
ARABIC = "لا ترسل أي بريد أبدًا!"
TICKETS = [
    *said("Never send mail."),
    HumanMessage("List them."),
    *step("list", " ".join(f"TCK-{n}" for n in range(1000, 1600))),
    AIMessage("Listed."),
    *small_talk(30),
    HumanMessage("Close one."),
    *step("close", "Closed.", ticket="TCK-1300"),
]
CHATS = {
    "tickets": TICKETS,
    NASTY: [*said(ARABIC), *said(NASTY), *small_talk(8), HumanMessage(ARABIC)],
}


@pytest.fixture(scope="module")
def browser():
    if not (program := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip
        stop("chromium is not on PATH or named by CHROMIUM, so the page's tests did not run")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    chats = [{"id": name, "messages": convert_to_openai_messages(CHATS[name])} for name in CHATS]
    (source := folder / "chats.json").write_text(json.dumps(chats))
    (folder / "other.html").write_text("Another page.")
    output = folder / "report.html"
    assert main(["replay", str(source), "--window", "1000", "auto", "--html", str(output)]) == 0
    return output.as_uri()


@pytest.fixture
def page(browser, address):
    errors, requests = [], []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{address}#size=1000")
        yield page
    assert (errors, [each for each in requests if not each.endswith(".html")]) == ([], [])


def expect_call(page, number):
    expect(page.locator("#heading")).to_contain_text(f"Call {number} would")
    expect(page.get_by_label("Call", exact=True)).to_have_value(str(number))


def test_a_loss_links_to_the_call_that_needed_it(page):
    loss = page.get_by_role("listitem").filter(has_text=re.compile("TCK-1300$"))
    loss.get_by_role("link").press("Enter")
    expect_call(page, 34)
    expect(page.locator("mark")).to_have_text("TCK-1300")
    expect(page.locator("mark")).to_be_in_viewport()
    expect(page.locator(":focus h3")).to_have_text("[5] tool, cut")
    expect(page.locator("article").last).to_contain_text("close(ticket=TCK-1300)")


def test_messages_are_numbered_as_quotes_are_and_the_recap_is_whole(page):
    expect(page.get_by_text(re.compile(r"Messages 1 to \d+ were cut"))).to_be_visible()
    page.get_by_role("link", name="[1] user:").first.click()
    expect(page.locator("[aria-current]")).to_have_text("[1] user, cutNever send mail.")
    scrolls = "all => all.filter(each => each.scrollHeight > each.clientHeight + 1).length"
    assert page.locator(".reminder, .reminder div").evaluate_all(scrolls) == 0
    page.get_by_label("Call", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="[5] tool, clipped")).to_be_visible()


def test_the_keyboard_steps_through_the_cuts_and_back_returns(page, address):
    page.goto(f"{address}#size=1000&call=1")
    page.get_by_label("Call", exact=True).focus()
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    cuts = [1]
    for _ in range(2):
        page.keyboard.press("Enter")
        expect(page.get_by_label("Call", exact=True)).not_to_have_value(str(cuts[-1]))
        expect(page.locator("#heading")).to_contain_text("after a new cut")
        cuts.append(int(page.get_by_label("Call", exact=True).input_value()))
    page.get_by_role("button", name="Previous cut").press("Space")
    expect_call(page, cuts[1])
    page.get_by_label("Window").select_option("auto")
    expect(page.locator("#lost")).to_contain_text("window=auto: nothing")
    page.go_back()
    expect(page.get_by_label("Window")).to_have_value("1000")
    page.go_back()
    expect_call(page, cuts[2])
    page.goto(address.replace("report.html", "other.html"))
    page.go_back()
    expect_call(page, cuts[2])


def test_markup_stays_text_and_arabic_runs_from_the_right(page):
    page.get_by_label("Conversation").select_option(NASTY)
    page.get_by_text(re.compile("were cut")).first.click()
    expect(page.locator("details .text").nth(2)).to_have_text(NASTY)
    assert (page.locator("img").count(), page.title()) == (0, "What a window would do")
    gaps = (
        page.locator("#request")
        .get_by_text(ARABIC)
        .evaluate_all(
            """all => all.map(each => {
            const first = new Range();
            first.setStart(each.firstChild, 0);
            first.setEnd(each.firstChild, 1);
            return each.getBoundingClientRect().right - first.getBoundingClientRect().right;
        })"""
        )
    )
    assert (len(gaps) >= 3, max(gaps) < 2) == (True, True)  # The message, its quote, and the last.


def test_it_can_be_read_on_a_phone_in_the_dark(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    expect(page.locator("svg").get_by_text("call 35")).to_have_attribute("x", re.compile(r"^3\d\d"))
    assert page.locator("svg text").first.bounding_box()["height"] >= 12
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("h1")).to_have_css("color", "rgb(255, 255, 255)")
    expect(page.locator("a").first).to_have_css("color", "rgb(124, 188, 255)")
    columns = page.locator("th[scope=col]").all_text_contents()
    assert columns[1:] == page.locator("dt").all_text_contents() != []
