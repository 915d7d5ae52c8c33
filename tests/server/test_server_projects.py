import os
import signal
import sys
from pathlib import Path

import pytest
from editor import FAULTY, GROWTH, HEAD, MENDED, RULE, SESSION, running
from lsprotocol import types

from fixture_files import FIXTURES, Fixture

pytestmark = pytest.mark.asyncio(loop_scope="session")

LIBRARY = f"def grow(config):\n    {GROWTH}"
LATE_CALLER = f"from library import grow\n{HEAD}{SESSION}grow(config)\n"
TIMELY_CALLER = f"from library import grow\n{HEAD}grow(config)\n{SESSION}"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def touched(editor, path):
    event = types.FileEvent(path.as_uri(), types.FileChangeType.Changed)
    editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))


async def test_a_finding_that_needs_an_importer_follows_it_and_never_flickers(editor, root):
    write(root, {"library.py": LIBRARY, "train.py": LATE_CALLER})
    library = editor.open(root / "library.py")
    for blank_lines in range(1, 4):
        await editor.shows(library, RULE)
        editor.change(library, "\n" * blank_lines + LIBRARY)
    await editor.shows(library, RULE)
    assert all(each.diagnostics for each in editor.published if each.uri == library)

    train = editor.open(root / "train.py", TIMELY_CALLER)
    await editor.shows(library)
    editor.close(train)
    await editor.shows(library, RULE)
    write(root, {"train.py": TIMELY_CALLER})
    touched(editor, root / "train.py")
    await editor.shows(library)


async def test_a_finding_in_a_closed_file_lasts_while_its_cause_is_open(editor, root):
    write(root, {"library.py": LIBRARY, "train.py": LATE_CALLER})
    train, library = editor.open(root / "train.py"), (root / "library.py").as_uri()
    await editor.shows(library, RULE)
    editor.close(train)
    await editor.shows(library)


@pytest.mark.parametrize(
    ("name", "text", "condition", "script_is_open"),
    [
        ("train.sh", "python train.py {}\n", 'sys.argv[1] == "yes"', True),
        ("train.sh", "python train.py {}\n", 'sys.argv[1] == "yes"', False),
        ("options.yaml", "late: '{}'\n", 'yaml.safe_load(open("options.yaml"))["late"] == "yes"', True),
    ],
)
async def test_editing_a_launcher_or_config_file_brings_up_findings(
    name, text, condition, script_is_open, editor, root
):
    script = f"import sys, yaml\n{HEAD}{SESSION}if {condition}:\n    {GROWTH}"
    write(root, {name: text.format("no"), "train.py": script})
    train, uri = (root / "train.py").as_uri(), editor.open(root / name)
    await editor.shows(editor.open(root / "train.py") if script_is_open else uri)
    editor.change(uri, text.format("yes"))
    await editor.shows(train, RULE)
    editor.change(uri, text.format("no"))
    await editor.shows(train)


async def test_a_value_in_a_config_file_reaches_a_closed_script(editor, root):
    cap = 'config.gpu_options.per_process_gpu_memory_fraction = yaml.safe_load(open("options.yaml"))["share"]\n'
    write(root, {"options.yaml": "share: 0.3\n", "train.py": f"import yaml\n{HEAD}{SESSION}{cap}"})
    train, options = (root / "train.py").as_uri(), editor.open(root / "options.yaml")
    assert "30%" in (await editor.shows(train, RULE))[0].message
    editor.published.clear()
    editor.change(options, "share: 0.45\n")
    assert "45%" in (await editor.shows(train, RULE))[0].message


async def test_wrong_settings_are_told_once_spare_other_roots_and_are_read_again(editor, tmp_path):
    write(tmp_path, {"a/tfmemlint.toml": "selct = []", "b/tfmemlint.toml": f'select = ["{RULE}"]'})
    a, b = (editor.open(tmp_path / folder / "train.py", FAULTY) for folder in "ab")
    for blank_lines in range(3):
        editor.change(a, "\n" * blank_lines + FAULTY)
        await editor.shows(a)
    await editor.shows(b, RULE)
    assert await editor.actions(a, "source") == []
    (message,) = editor.client.messages
    assert "unknown key `selct`" in message.message

    write(tmp_path, {"a/tfmemlint.toml": f'select = ["{RULE}"]', "b/tfmemlint.toml": 'exclude = ["train.py"]'})
    touched(editor, tmp_path / "a/tfmemlint.toml")
    await editor.shows(a, RULE)
    await editor.shows(b)
    (watch,) = editor.registrations
    assert "toml" in watch.register_options["watchers"][0]["globPattern"]


async def test_each_workspace_folder_is_a_root_for_want_of_settings(tmp_path):
    for folder in "ab":
        write(tmp_path / folder, {"library.py": LIBRARY, "scripts/train.py": LATE_CALLER})
    a, b = (tmp_path / folder for folder in "ab")
    async with running(a) as editor:
        scripts = [editor.open(folder / "scripts/train.py") for folder in (a, b)]
        await editor.shows((a / "library.py").as_uri(), RULE)
        await editor.until(lambda: all(uri in editor.client.diagnostics for uri in scripts))
        assert (b / "library.py").as_uri() not in editor.client.diagnostics
        event = types.WorkspaceFoldersChangeEvent(*([types.WorkspaceFolder(each.as_uri(), "")] for each in (b, a)))
        editor.client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))
        await editor.shows((b / "library.py").as_uri(), RULE)
        await editor.shows((a / "library.py").as_uri())


async def test_nothing_in_the_working_folder_is_imported_or_written(root, monkeypatch):
    names = ("multiprocessing", "signal", "pickle", "random", "libcst")
    write(root, {f"{name}.py": "open('ran', 'w')" for name in names})
    before = sorted(root.iterdir())
    monkeypatch.chdir(root)
    async with running(root) as editor:
        await editor.shows(editor.open(root / "train.py", FAULTY), RULE)
    assert sorted(root.iterdir()) == before


def workers(editor):
    """The server's quick and full workers, in the order of their start."""
    server = editor.client._server.pid
    children = Path(f"/proc/{server}/task/{server}/children").read_text().split()
    return [int(child) for child in children if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()]


def is_running(process):
    try:
        return "zombie" not in Path(f"/proc/{process}/status").read_text()
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
async def test_edits_and_saves_go_on_while_the_full_check_hangs_and_after_the_workers_die(root):
    async with running() as editor:
        quick, full = workers(editor)
        os.kill(full, signal.SIGSTOP)
        uri = editor.open(root / "train.py", FAULTY)
        await editor.shows(uri, RULE)
        assert await editor.actions(uri, "source.fixAll", trigger=types.CodeActionTriggerKind.Automatic) == []
        editor.change(uri, MENDED)
        await editor.shows(uri)

        for worker in (quick, full):
            os.kill(worker, signal.SIGKILL)
        await editor.until(lambda: not any(os.path.exists(f"/proc/{worker}") for worker in (quick, full)))
        editor.change(uri, FAULTY)
        await editor.shows(uri, RULE)
        assert await editor.actions(uri)

        replacements = workers(editor)
        editor.client.capabilities = None  # so that no shutdown is sent
        editor.client._server.kill()
        await editor.until(lambda: not any(map(is_running, replacements)))


async def test_a_fix_that_needs_a_closed_file_is_offered_but_is_no_part_of_fix_all(editor, tmp_path):
    (script,) = Fixture(FIXTURES / "batch-too-large/allocation").copy_to(tmp_path).glob("*.py")
    uri = editor.open(script)
    fix = (await editor.actions(uri, "quickfix"))[0]
    assert (tmp_path / "job.sbatch").as_uri() in fix.edit.changes
    assert "not named" not in fix.diagnostics[0].message
    assert await editor.actions(uri, "source.fixAll") == []
