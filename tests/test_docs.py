"""The examples in the READMEs and the docs run, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    # A comment that starts with an arrow shows what its line prints.
    for shown in re.findall(r"# -> (.*)", script.read_text(encoding="utf-8")):
        assert shown.removesuffix("...") in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_both_readmes_show_the_same_code_and_pages():
    def essentials(name):
        page = ROOT / name
        code = [re.sub(r"\s*# (?!->).*", "", block) for block in blocks(page, r"(?:python|sh)")]
        return code, re.findall(r"docs/[\w.-]+", page.read_text(encoding="utf-8"))

    assert essentials("README.md") == essentials("README.zh-CN.md")
