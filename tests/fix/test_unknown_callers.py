"""A fix is safe only where every program and caller that reaches its lines was traced."""

import pytest

from tfmemlint.runner.check import check
from tfmemlint.runner.request import Request

LIBRARY = """import tensorflow as tf

def open_session(size=1):
    config = tf.ConfigProto()
    config.gpu_options.allow_growth = True
    return tf.Session()
"""
MAIN = "from library import open_session\n\nif __name__ == '__main__':\n    open_session()\n"
GUARD = "\nif __name__ == '__main__':\n    pass\n"  # without one, a lone file's functions count as programs


def safety(folder, files):
    for name, text in {"library.py": LIBRARY, "main.py": MAIN, "tfmemlint.toml": "", **files}.items():
        (folder / name).write_text(text)
    (finding,) = check(Request([str(folder)], cache=False, parallel=False)).findings
    return finding.fix and finding.fix.safety


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"other.py": MAIN},
        {"other.py": "import library\n# open_session\nprint('open_session')\n"},
        {"other.py": "def start():\n    open_session()\n"},
    ],
    ids=["one script", "two that agree", "in prose", "another function of that name"],
)
def test_known_callers_leave_it_safe(tmp_path, files):
    assert safety(tmp_path, files) == "safe"


@pytest.mark.parametrize(
    "files",
    [
        {"other.py": "import library\n\ndef serve():\n    library.open_session()\n" + GUARD},
        {"other.py": "from library import open_session as connect\n\ndef serve():\n    connect()\n" + GUARD},
        {
            "other.py": "import library\n\nclass Server:\n    def __init__(self):\n        library.open_session()\n"
            + GUARD
        },
        {"main.py": MAIN + "    import atexit\n    atexit.register(open_session, 2)\n"},
        {"pyproject.toml": '[project.scripts]\nopen = "library:open_session"\n'},
        {"run.sh": 'python -c "import library; library.open_session(2)"\n'},
        {"run.sh": "python - <<END\nfrom main import open_session\nopen_session(2)\nEND\n"},
        {"run.sh": "sed 's/tf.Session()/None/' library.py > dry.py\n"},
    ],
    ids=[
        "uncalled function",
        "alias",
        "constructor",
        "handed to a library",
        "entry point",
        "-c",
        "here-document",
        "sed",
    ],
)
def test_a_caller_that_no_trace_took_makes_it_unsafe(tmp_path, files):
    assert safety(tmp_path, files) == "unsafe"
