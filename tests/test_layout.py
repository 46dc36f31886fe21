import ast
import inspect
from collections import Counter
from pathlib import Path

import pytest

import deflou

SOURCES = [path for path in Path(deflou.__file__).parent.rglob("*.py") if path.stem != "__init__"]
FUNCTIONS = [x for x in deflou.__all__ if inspect.isfunction(getattr(deflou, x))]


def repeated(names):
    return {name for name, count in Counter(names).items() if count > 1}


def test_no_two_modules_or_classes_share_a_name():
    trees = [ast.parse(path.read_text("utf-8")) for path in SOURCES]
    classes = [x.name.lstrip("_") for t in trees for x in t.body if isinstance(x, ast.ClassDef)]
    assert not repeated(path.stem for path in SOURCES)
    assert repeated(classes) == {"PowerLaw"}  # both are public, in `spectra` and in `mixing`


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_is_documented(name):
    text = inspect.getdoc(getattr(deflou, name))
    assert all(f"{part}\n---" in text for part in ("Parameters", "Returns", "Examples"))
