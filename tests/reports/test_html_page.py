"""The report as a web page, as headless Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from autopar import autopar, explain
from autopar.api.decorator import program_of
from autopar.tuning import history
from tests.support.fake_sites import load_module

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
SOURCE = """
import numpy as np

def pipeline(a, b, log):
    for _ in range(3):
        top = a.max()  # </pre><img src=x onerror="document.title='hacked'">
        mean = b.mean()
        a[:] = a / top - mean
    for row in a[:3]:
        log.write(str(row))
"""
# Runs in the page, once a link has been followed, and leaves what it found as the body's text.
PROBE = """
const all = selector => [...document.querySelectorAll(selector)];
const style = element => getComputedStyle(element);
const lightness = color => color.match(/[\\d.]+/g).slice(0, 3).reduce((sum, part, k) =>
    sum + [0.2126, 0.7152, 0.0722][k] * ((part / 255 + 0.055) / 1.055) ** 2.4, 0.05);
const contrast = (...colors) =>
    Math.max(...colors.map(lightness)) / Math.min(...colors.map(lightness));
const paper = style(document.body).backgroundColor;
const behind = element => element.closest(".note, .advice li") ?? document.body;
const [chosen] = all(".node");
location.hash = chosen.getAttribute("href");
document.body.textContent = JSON.stringify({
    isDark: lightness(paper) < 0.3,
    contrast: Math.min(
        ...all("a:not(.node), pre span, b, figcaption, .headings").map(
            e => contrast(style(e).color, style(behind(e)).backgroundColor)),
        ...all(".node").map(
            e => contrast(style(e).color, style(e).backgroundColor))),
    deadLinks: all("a").filter(
        a => !document.getElementById(a.getAttribute("href").slice(1))).length,
    spilled: all(".node").filter(e => e.scrollWidth > e.clientWidth).length,
    offLine: all(".node").filter(e => Math.abs(e.getBoundingClientRect().top
        - document.querySelector(e.getAttribute("href")).getBoundingClientRect().top) > 2).length,
    isTooWide: document.documentElement.scrollWidth > innerWidth,
    images: all("img").length,
    target: document.querySelector(":target").textContent,
    isLit: style(chosen).backgroundColor
        == style(document.querySelector(":target")).backgroundColor,
    borders: new Set(
        all(".node").map(e => style(e).borderWidth + style(e).borderStyle)).size,
    arrows: all(".arrow").length,
    dots: all(".curve circle").length,
    text: document.body.textContent,
});
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a_path_wider_than_the_window" * 3)
    decorated = autopar(load_module(folder, SOURCE).pipeline, parallel="always", threads=2)
    with open(folder / "log", "w") as log:
        decorated(np.ones(1000), np.ones(500), log)
    trials = [(0.5, 1.0), (1.0, None), (2.0, 1.4)]
    course = history.SearchHistory("pipeline, line 5", 1.3, trials, [(1.0, "<b>mended</b>")])
    history.keep(program_of(decorated).source, course)
    return explain(decorated)


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not on the PATH")
@pytest.mark.parametrize(("is_dark", "width"), [(False, 1400), (True, 600)])
def test_it_is_readable_and_linked(report, tmp_path, is_dark, width):
    page = report.to_html().replace("default-src 'none'", "script-src 'unsafe-inline'")
    (tmp_path / "page.html").write_text(f"{page}<script>{PROBE}</script>", "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path / 'profile'}", f"--window-size={width},900"]
    flags += [f"--blink-settings=preferredColorScheme={int(not is_dark)}", "--dump-dom"]
    words = [BROWSER, *flags, (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(words, capture_output=True, encoding="utf-8", timeout=120).stdout
    found = json.loads(html.unescape(re.search(r"<body>(\{.*\})", shown, re.DOTALL)[1]))

    assert found["isDark"] == is_dark
    assert found["contrast"] >= 4.5  # level AA of the accessibility guidelines
    assert (found["deadLinks"], found["spilled"], found["isTooWide"]) == (0, 0, False)
    assert "for _ in range(3):" in found["target"]
    assert found["isLit"]
    assert found["offLine"] == 0  # each box begins on its loop's line
    assert found["borders"] == 3  # parallel, one thread and CPython differ in more than hue
    assert found["arrows"] >= 2
    assert (found["images"], found["dots"]) == (0, 2)
    for text in ("# </pre><img src=x", "<b>mended</b>", "__global__", "define ", "Remedy:"):
        assert text in found["text"]


def test_a_notebook_gets_the_page_in_a_frame(report):
    frame = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>', report._repr_html_())

    assert html.unescape(frame[1]).replace('<base href="about:srcdoc">', "") == report.to_html()
