"""Every pycon and console example in the manual runs, in order, in an empty directory. Links and names resolve."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastmnl
from fastmnl import structured
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
NUMBER = r"-?\d+(\.\d+)?"
CHANGED_FIGURES = {
    # `price` stays within the observed price range.
    "0.1.0/tutorial.md": dict.fromkeys(["6.66848", "5.26848", "-1.82247", "0.0925238", "2.25249"], NUMBER),
    # An offer lists its items in display order, which is not sorted.
    "0.1.0/experiments.md": {"items=[0, 1]": r"items=\[(0, 1|1, 0)\]"},
    # The period model is the default for this log.
    "0.2.0/fitting.md": {"(True, 0.05)": r"\(True, 0\.0\d\)"},
}
"""By page: each released figure that an improved method has changed, and the pattern that replaces it."""
UPGRADE_STEPS = {"0.2.0/tutorial.md": ("--features price,item", "--features price,item --model mnl")}
"""By page: the step in CHANGELOG.md that restores the released output. Without it, the page must still run."""
MESSAGE_LINES = re.compile(r"^((note: |held out: |demand: |read [\d,]+ order lines|stock-outs ).*\n)+", re.MULTILINE)
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def extract_examples(page):
    return tuple(re.findall(r"```(?:pycon|console)\n.*?```", page.read_text("utf-8"), re.DOTALL))


def find_released_pages():
    """Return the released pages by "release/name". A page whose examples equal those of a later one runs only once."""
    pages, seen_examples = {}, set(map(extract_examples, PAGES))
    for page in sorted((ROOT / "tests" / "saved").glob("*/manual/*.md"), reverse=True):
        if (examples := extract_examples(page)) not in seen_examples:
            pages[f"{page.parents[1].name}/{page.name}"] = page
            seen_examples.add(examples)
    return pages


RELEASED_PAGES = find_released_pages()


class ReleasedOutputChecker(doctest.OutputChecker):
    """Compare output and exception types, except for the wording of messages and the values of `changed_figures`.

    A message must still be printed, and a changed figure must match its pattern.
    """

    def __init__(self, changed_figures=()):
        self.wildcards = {"...": ".*", "<message>": ".*[a-z].*"} | dict(changed_figures)

    def check_output(self, expected, actual, optionflags):
        if error := re.match(r"(?:\w+\.)*(\w+Error): ", expected):
            # Released manuals show a ValueError for unscaled weights. That is now its subclass InputError.
            names = "ValueError|InputError" if error[1] == "ValueError" else error[1]
            return re.match(rf"(\w+\.)*({names}): \S", actual) is not None
        expected = MESSAGE_LINES.sub("<message>\n", expected).replace("<BLANKLINE>", "")
        tokens = re.split(f"({'|'.join(map(re.escape, self.wildcards))})", " ".join(expected.split()))
        pattern = "".join(self.wildcards.get(token, re.escape(token)) for token in tokens)
        return re.fullmatch(pattern, " ".join(actual.split())) is not None


@pytest.mark.parametrize(
    ("expected", "actual", "is_match"),
    [
        ("profit: 2.25\n", "profit:   -3.5\n", True),
        ("profit: 2.25\n", "profit: nan\n", False),
        ("profit: 2.25\n", "gain: 2.25\n", False),
        ("profit: 2.25\n", "profit: 2.25\ngap: 0\n", False),
        ("cost: 1.4\n", "cost: 1.5\n", False),
        ("[1, ..., 4]\n", "[1, 2, 3, 4]\n", True),
        ("[1, 2]\n", "array([1, 2])\n", False),
        ("note: old wording\narms: 9\n", "note: new wording\narms: 9\n", True),
        ("note: old wording\narms: 9\n", "note: new wording\narms: 8\n", False),
        ("note: old wording\n", "", False),
        ("old.module.InputError: old wording\n", "new.InputError: new wording\n", True),
        ("ValueError: wording\n", "module.InputError: wording\n", True),
        ("InputError: wording\n", "ValueError: wording\n", False),
        ("ValueError: wording\n", "TypeError: wording\n", False),
    ],
)
def test_released_output_checker_ignores_only_wording_and_changed_figures(expected, actual, is_match):
    assert ReleasedOutputChecker({"2.25": NUMBER}).check_output(expected, actual, FLAGS) == is_match


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    for directory in ("examples", "csrc"):
        (tmp_path / directory).symlink_to(ROOT / directory)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run_page(page, checker, replacement=("", "")):
        text = page.read_text("utf-8").replace(*replacement)
        examples = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, page.name, str(page), 0)
        assert doctest.DocTestRunner(checker, verbose=False, optionflags=FLAGS).run(examples).failed == 0
        for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
            for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                shell = ["bash", "-eo", "pipefail", "-c", command]
                process = subprocess.run(shell, capture_output=True, text=True, timeout=200)
                assert process.returncode == 0, process.stderr
                assert checker.check_output(expected, process.stdout, FLAGS), f"$ {command}\n{process.stdout}"

    return run_page


@pytest.mark.parametrize("page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name)
def test_manual_examples(run_examples, page):
    run_examples(page, doctest.OutputChecker())


@pytest.mark.parametrize("name", RELEASED_PAGES)
def test_released_manual_examples(run_examples, name):
    checker = ReleasedOutputChecker(CHANGED_FIGURES.get(name, ()))
    run_examples(RELEASED_PAGES[name], checker, UPGRADE_STEPS.get(name, ("", "")))


class WordChecker(doctest.OutputChecker):
    """Require the released words, such as column names and items, in order. Figures and new columns may differ."""

    def check_output(self, expected, actual, optionflags):
        words = iter(re.findall(r"[A-Za-z_]+", actual))
        return all(word in words for word in re.findall(r"[A-Za-z_]+", MESSAGE_LINES.sub("", expected)))


@pytest.mark.parametrize("name", UPGRADE_STEPS)
def test_released_manual_runs_without_upgrade_step(run_examples, name):
    run_examples(RELEASED_PAGES[name], WordChecker())


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_anchors_resolve():
    broken_links = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?://)([^)]+)\)", read_prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in find_anchors(target)):
                broken_links.append(f"{page.name}: {link}")
    assert not broken_links, "\n".join(broken_links)


@pytest.mark.parametrize("package", [fastmnl, structured], ids=lambda package: package.__name__)
def test_public_names_are_in_api_reference(package):
    """A name must be a whole code span, or be called in one. Another object's method or a parameter does not count."""
    reference = "".join(read_prose(ROOT / "docs" / page) for page in ("api.md", "bandits.md"))
    code_spans = re.findall(r"`([^`]+)`", reference)
    pattern = re.compile(r"(?:with )?(?:fastmnl\.)?(?:structured\.)?(\w+)(?:\(.*)?", re.DOTALL)
    documented_names = {match[1] for span in code_spans if (match := pattern.fullmatch(span))}
    assert sorted(set(package.__all__) - documented_names) == []
