"""Runs the manual's Python, and follows its links."""

import re
from pathlib import Path

import pytest

from prejit.compiler.backends import missing_toolchain
from tests.support import process

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def examples(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", sorted(filter(examples, PAGES)))
def test_a_page_s_examples_run_in_order(name, tmp_path):
    if name == "docs/tpu.md" and (install := missing_toolchain("tpu")):
        pytest.skip(f"The TPU's compiler is not installed: {install}")
    (tmp_path / "page.py").write_text("\n".join(examples(name)))
    process.run("page.py", cwd=tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_within_the_manual_lead_somewhere(name):
    text = PAGES[name].read_text()
    for path, anchor in re.findall(r"\]\(([\w/]*\.(?:md|png|svg))?(?:#([\w-]+))?\)", text):
        page = PAGES[name].parent / path if path else PAGES[name]
        assert page.exists(), path
        assert not anchor or anchor in anchors(page), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\((docs/\w+\.md)\)", PAGES["README.md"].read_text())
    assert set(listed) == set(PAGES) - {"README.md"}
