import doctest
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BLOCKS = re.compile(r"```(pycon|console)\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if BLOCKS.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, command):
    names = {}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for kind, text in BLOCKS.findall(page.read_text("utf-8")):
        if kind == "pycon":
            examples = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
            failures = []
            runner.run(examples, out=failures.append, clear_globs=False)
            assert not failures, "".join(failures)
            names = examples.globs
        else:
            for line in re.findall(r"^\$ deflou (.*)", text, re.MULTILINE):
                status, _, errors = command(*shlex.split(line))
                assert status == 0, errors
