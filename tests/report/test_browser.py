"""Tests of the page's layout in Chromium. The page allows no script, so an outer page measures it in an iframe."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import loglip
from loglip import report
from tests.report.helpers import (
    MARKUP_STRINGS,
    SQUARE,
    create_markup_study,
    create_random_study,
    evaluate_cone,
    run_study,
)

pytestmark = pytest.mark.external

MEASURE_SCRIPT = """
function measure(frame) {
  const page = frame.contentDocument, all = (selector, root = page) => [...root.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const intersect = (a, b) =>
    a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  const charts = all("svg[role=img]"), labels = chart => all("text", chart).filter(text => text.textContent);
  const horizontalLabels = chart =>
    labels(chart).filter(text => text.getAttribute("transform").endsWith("rotate(0)"));
  const outside = (a, b) => a.left < b.left - 1 || a.right > b.right + 12 || a.bottom > b.bottom + 4;
  return {
    title: page.title,
    styled: frame.contentWindow.getComputedStyle(page.querySelector("section")).borderRadius == "12px",
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    injected: all("script, img, b").length,
    scrollsHorizontally: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    charts: charts.filter(chart => box(chart).height > 50 && chart.getBBox().width > 100).length,
    clippedLabels: charts.flatMap(chart => labels(chart).filter(text => outside(box(text), box(chart))))
      .map(text => text.textContent),
    overlaps: charts.map(horizontalLabels)
      .flatMap(texts => texts.filter(a => texts.some(b => a != b && intersect(box(a), box(b)))))
      .map(text => text.textContent),
  };
}
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(measure));
"""
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),  # Chromium rejects its sandbox as root.
]
LONG_LABEL_SPACE = {
    **SQUARE,
    "a parameter with a very long name " * 4: loglip.Float(1e-9, 1e3, log=True),
    "budget": loglip.Int(100_000, 180_000),
    "narrow": loglip.Float(1000.001, 1000.002),
    "supplier": loglip.Choice([f"a supplier with a long name, {i}" for i in range(30)]),
}
STUDIES = {
    "complete": (lambda: run_study(SQUARE, evaluate_cone, 80, noise=0.1, start={"x": 1, "y": 0}), 5),
    "long labels": (
        lambda: create_random_study(
            LONG_LABEL_SPACE, lambda params: 1e7 * evaluate_cone(params), 80, direction="minimize"
        ),
        8,
    ),
    "markup": (create_markup_study, 4),
    "all failed": (lambda: run_study(SQUARE, lambda params: "x" * 3000, 5), 0),
}


@pytest.mark.parametrize("kind", STUDIES)
def test_layout_has_no_overflow_or_overlap_at_mobile_and_desktop_widths(kind, tmp_path):
    create_study, chart_count = STUDIES[kind]
    page = html.escape(report.html(create_study(), title=MARKUP_STRINGS[0]))
    frames = "".join(f'<iframe width="{width}" srcdoc="{page}"></iframe>' for width in (390, 1280))
    outer = tmp_path / "outer.html"
    outer.write_text(f'<meta charset="utf-8"><script>{MEASURE_SCRIPT}</script><body>{frames}', "utf-8")
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "this test needs chromium on the PATH"
    command = [chromium, *CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", outer.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    expected = {
        "styled": True,
        "requests": 0,
        "injected": 0,
        "scrollsHorizontally": False,
        "clippedLabels": [],
        "overlaps": [],
    }
    measured = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert measured == [{"title": MARKUP_STRINGS[0], "charts": chart_count, **expected}] * 2
