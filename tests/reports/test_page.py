import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from python_calamine import CalamineWorkbook

import fastmnl
from tests.support.chains import build_chain_frame

NAMES = [
    "=1+1",
    "007",
    "12345678901234567890",
    "<script>document.title='x'</script>",
    "$a^2$ & b",
    "bell\x07 \u202eabc",
    "مرحبا 12",
    "<r><t>x</t></r>",
    "_x0041_",
    "https://example.com",
    "W" * 100,
]
_MEASURE = """<script>
const frame = document.querySelector("iframe");
frame.onload = () => {
  const page = frame.contentDocument, select = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scripts: page.scripts.length,
    names: select("#gains bdi").map(element => element.textContent),
    barWidth: select("#gains svg")[0].getBoundingClientRect().width,
  });
};
frame.src = "report.html";
</script>"""


@pytest.fixture(scope="module")
def report():
    stores, items = np.indices((len(NAMES), len(NAMES))).reshape(2, -1)
    catalog = {"store": [NAMES[store] for store in stores], "item": [NAMES[item] for item in items]}
    catalog |= {"price": 2.0 + items, "cost": np.ones(items.size), "weight": 1.0 + stores}
    plan = fastmnl.optimize_stores(catalog)
    return fastmnl.build_report(catalog, None, plan, weekly_customers=1e6, currency='<b>"', title="</title><script>")


def test_names_stay_text_in_workbook(report, tmp_path):
    report.save(tmp_path / "report.xlsx")
    rows = (
        CalamineWorkbook.from_path(tmp_path / "report.xlsx")
        .get_sheet_by_name("Store items", load_merged_cells=False)
        .to_python()[1:]
    )
    assert [tuple(row[:2]) for row in rows] == [(store, item) for store in NAMES for item in NAMES]


def test_page_is_escaped_and_self_contained(report):
    assert not re.search(r"<script|<b>|<r>|[\x07\u202e]|src=|href=|url\(|@import", report.to_html())


def test_page_is_bounded_and_bars_add_up():
    catalog = build_chain_frame(60, 50, seed=0)
    report = fastmnl.build_report(catalog, None, fastmnl.optimize_stores(catalog, capacity=9), period_days=7)
    page = report.to_html()
    assert page.count("<tr") < 90
    chart = re.search(r'id="gains">(.*?)</table>', page)[1]
    texts = re.findall(r'class="number">(.*?)<', chart)
    *parts, total = (float(text.replace("\N{MINUS SIGN}", "-").replace(",", "")) for text in texts)
    assert sum(parts) == total == round(report.evaluation.gain)
    *widths, total_width = np.copysign([*map(float, re.findall(r'width="(.*?)%', chart))], [*parts, total])
    assert sum(widths) == pytest.approx(total_width, abs=0.005 * len(texts))


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_chromium_renders_names_as_text_at_phone_width(report, tmp_path):
    report.save(tmp_path / "report.html")
    (tmp_path / "frame.html").write_text(f'<meta charset="utf-8"><iframe width="360"></iframe>{_MEASURE}')
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    process = subprocess.run(
        [*command, (tmp_path / "frame.html").as_uri()], capture_output=True, timeout=120, check=True
    )
    result = json.loads(html.unescape(re.search(r"<body>(.*)</body>", process.stdout.decode(), re.DOTALL)[1]))
    assert (result["overflow"], result["scripts"]) == (0, 0)
    assert set(result["names"]) == {*NAMES} - {"bell\x07 \u202eabc"} | {r"bell\x07 \u202eabc"}
    assert result["barWidth"] > 250
