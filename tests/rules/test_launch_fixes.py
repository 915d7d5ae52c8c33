"""Fixed launchers are run by a real shell, and fixed Python 2 is compiled by a real 2.7."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fixture_files import FIXTURES, Fixture
from tfmemlint.runner.check import check
from tfmemlint.runner.fix_passes import fix
from tfmemlint.runner.fix_writer import write
from tfmemlint.runner.request import Request
from tfmemlint.source.files import SourceFile
from tfmemlint.source.outline import Outline

needs_shell = pytest.mark.skipif(not shutil.which("sh"), reason="needs a shell")
PYTHON2 = next(map(str, Path.home().glob(".pyenv/versions/2.7*/bin/python")), None) or shutil.which("python2.7")


def project(name, folder):
    return Request([str(Fixture(FIXTURES / "shared-gpu-launch" / name).copy_to(folder))], cache=False, parallel=False)


def started(folder, script, **environment):
    """The mask and the arguments of each process, as a stand-in `python` gets them."""
    stand_in, log = folder / "bin" / "python", folder / "started.log"
    stand_in.parent.mkdir(exist_ok=True)
    stand_in.write_text('#!/bin/sh\necho "${CUDA_VISIBLE_DEVICES-all} $*" >> started.log\n')
    stand_in.chmod(0o755)
    log.write_text("")
    environment["PATH"] = f"{stand_in.parent}{os.pathsep}{os.defpath}"
    subprocess.run(["sh", script], cwd=folder, env=environment, check=True)
    return sorted(log.read_text().splitlines())


def test_one_finding_shows_the_launch_lines_and_the_device_line(tmp_path):
    [finding] = check(project("device_arguments", tmp_path)).findings
    lines = {(Path(span.path).name, span.start.line) for span in finding.spans}
    assert finding.rule == "shared-gpu-launch"
    assert {("train.sh", 2), ("train.sh", 3), ("network.py", 6)} <= lines


@needs_shell
@pytest.mark.parametrize(
    ("name", "script", "expected"),
    [
        ("device_arguments", "train.sh", ["0 fit.py /gpu:0", "1 fit.py /gpu:0"]),
        ("index_in_loop", "run.sh", [f"{gpu} train.py --gpu 0" for gpu in range(3)]),
        ("sweep", "sweep.sh", ["0 train.py 2 0.1", "1 train.py 2 0.01", "2 train.py 4 0.1", "3 train.py 4 0.01"]),
    ],
)
def test_after_the_fix_each_process_has_its_own_gpu(name, script, expected, tmp_path):
    request = project(name, tmp_path)
    assert [line.split()[0] for line in started(tmp_path, script)] == ["all"] * len(expected)
    assert not write(fix(request, unsafe=name == "sweep", check=check).changes)
    assert started(tmp_path, script) == expected


@needs_shell
@pytest.mark.parametrize(
    ("name", "script", "outer", "masks"),
    [
        ("device_arguments", "train.sh", "5,3", ["3", "5"]),
        ("device_arguments", "train.sh", "", ["", ""]),
        ("index_in_loop", "run.sh", "2,3", ["2", "2", "3"]),
        ("index_in_loop", "run.sh", "4,GPU-8f6e,6,7", ["4", "6", "GPU-8f6e"]),
    ],
)
def test_the_safe_fix_keeps_to_the_gpus_of_an_outer_mask(name, script, outer, masks, tmp_path):
    assert not write(fix(project(name, tmp_path), unsafe=False, check=check).changes)
    assert [line.partition(" ")[0] for line in started(tmp_path, script, CUDA_VISIBLE_DEVICES=outer)] == masks


@needs_shell
def test_a_device_in_a_variable_gives_its_number_to_the_mask(tmp_path):
    request = project("device_arguments", tmp_path)
    (tmp_path / "train.sh").write_text('for device in /gpu:2 /gpu:3; do\n  python fit.py "$device" &\ndone\nwait\n')
    assert not write(fix(request, unsafe=True, check=check).changes)
    assert started(tmp_path, "train.sh") == ["2 fit.py /gpu:0", "3 fit.py /gpu:0"]


@pytest.mark.skipif(not PYTHON2, reason="needs Python 2.7")
def test_fixed_python2_fixtures_compile():
    def is_python2(path):
        original = path.with_name(path.name.replace(".fixed", ""))
        return Outline(SourceFile.decode(str(original), original.read_bytes())).python2

    paths = [str(path) for path in FIXTURES.rglob("*.fixed.py") if is_python2(path)]
    assert paths
    compile_all = "import sys\nfor path in sys.argv[1:]: compile(open(path, 'U').read(), path, 'exec')"
    done = subprocess.run([PYTHON2, "-c", compile_all, *paths], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


@needs_shell
def test_a_mask_that_is_not_exported_chooses_no_gpu(tmp_path):
    request, script = project("device_arguments", tmp_path), tmp_path / "train.sh"
    script.write_text("CUDA_VISIBLE_DEVICES=2,3\npython fit.py /gpu:0 &\npython fit.py /gpu:1 &\nwait\n")
    assert not write(fix(request, unsafe=False, check=check).changes)
    assert started(tmp_path, "train.sh") == ["0 fit.py /gpu:0", "1 fit.py /gpu:0"]
