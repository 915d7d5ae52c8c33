import pytest

from tfmemlint.source.imports import Import, imports_in


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import a.b as c, d", [("a.b", "", "c"), ("d", "", "")]),
        ("x = 1\nimport a; import b", [("a", "", ""), ("b", "", "")]),
        ("try: from . import a\nexcept: pass", [(".", "a", "")]),
        ("from importlib import import_module", [("importlib", "import_module", "")]),
        ("from a \\\n    import b", [("a", "b", "")]),
        ("from a import (b,  # c\n    d as e)", [("a", "b", ""), ("a", "d", "e")]),
        ("    from ..a import *", [("..a", "*", "")]),
        ("important = 1  # import a", []),
    ],
)
def test_reads_every_form_of_import(text, expected):
    assert imports_in(text) == [Import(*each) for each in expected]
