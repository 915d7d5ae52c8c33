import json

import pytest
from editor import FAULTY, FIX_ALL, GROWTH, HEAD, MENDED, RULE, SESSION, running
from lsprotocol import types

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_finding_comes_with_an_edit_and_goes_with_its_quick_fix(editor, root):
    (root / "train.py").write_text(MENDED)
    uri = editor.open(root / "train.py")
    await editor.shows(uri)
    editor.change(uri, FAULTY)
    (diagnostic,) = await editor.shows(uri, RULE)
    assert (diagnostic.source, diagnostic.severity, diagnostic.range.start.line) == ("tfmemlint", 1, 4)
    assert [cause.location.range.start.line for cause in diagnostic.related_information] == [3]

    assert await editor.actions(uri, line=0) == []
    fix, ignore, everything = await editor.actions(uri, line=4)
    assert (fix.is_preferred, fix.diagnostics[0], everything.kind) == (True, diagnostic, FIX_ALL)
    assert not ignore.is_preferred
    editor.apply(fix)
    assert editor.texts[uri] == MENDED
    await editor.shows(uri)


async def test_ignoring_a_line(editor, root):
    uri = editor.open(root / "train.py", FAULTY)
    editor.apply((await editor.actions(uri, "quickfix"))[-1])
    assert editor.texts[uri] == f"{FAULTY[:-1]}  # tfmemlint: ignore[{RULE}]\n"
    await editor.shows(uri)


async def test_an_unsafe_fix_is_labelled_and_is_no_part_of_fix_all(editor, root):
    uri = editor.open(root / "train.py", FAULTY.replace("allow_growth = True", 'visible_device_list = "1"'))
    fix, _ = await editor.actions(uri)
    assert "(unsafe" in fix.title
    assert not fix.is_preferred
    assert await editor.actions(uri, "source.fixAll") == []


async def test_saving_answers_again_and_closing_clears(editor, root):
    uri = editor.open(root / "train.py", FAULTY)
    await editor.shows(uri, RULE)
    editor.published.clear()
    editor.save(uri)
    await editor.shows(uri, RULE)
    editor.close(uri)
    await editor.shows(uri)


async def test_hover_explains_the_rule_only_on_its_finding(editor, root):
    uri = editor.open(root / "train.py", FAULTY)
    await editor.shows(uri, RULE)
    document = types.TextDocumentIdentifier(uri)
    on, off = [
        await editor.client.text_document_hover_async(types.HoverParams(document, types.Position(line, 3)))
        for line in (4, 0)
    ]
    assert RULE in on.contents.value
    assert "## What it finds" in on.contents.value
    assert off is None


async def test_each_answer_to_a_burst_of_edits_is_right_for_its_version(editor, root):
    uri = editor.open(root / "train.py", FAULTY)
    for version in range(2, 60):
        editor.change(uri, "\n" * (version - 1) + FAULTY)
        if version % 10 == 0:
            await editor.shows(uri, RULE)
    await editor.shows(uri, RULE)
    answers = [(each.version, each.diagnostics[0].range.start.line) for each in editor.published if each.uri == uri]
    assert answers == sorted(answers)
    assert all(line == version + 3 for version, line in answers)


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-32"])
async def test_columns_are_in_the_negotiated_encoding(encoding, root):
    text = (HEAD + "\f\n" + SESSION + f'print("é😀"); {GROWTH[:-1]}  # 🚀\n').replace("\n", "\r\n")
    async with running(encoding=encoding) as editor:
        assert editor.capabilities.position_encoding == (encoding or "utf-16")
        assert editor.capabilities.text_document_sync.change == types.TextDocumentSyncKind.Full
        uri = editor.open(root / "train.py", text)
        (diagnostic,) = await editor.shows(uri, RULE)
        assert editor.marked(uri, diagnostic.range) == GROWTH.strip()
        editor.apply((await editor.actions(uri, "quickfix"))[-1])
        assert editor.texts[uri] == text.replace("🚀", f"🚀  # tfmemlint: ignore[{RULE}]")


async def test_a_byte_order_mark_counts_as_a_column(editor, root):
    uri = editor.open(root / "train.py", "\ufeff" + "; ".join(filter(None, FAULTY.split("\n"))))
    (diagnostic,) = await editor.shows(uri, RULE)
    assert editor.marked(uri, diagnostic.range) == GROWTH.strip()


@pytest.mark.parametrize("name", ["my%20project/%C3%A9t%c3%a9%20%231.py", "my project/été.py", "script"])
async def test_answers_use_the_clients_spelling_of_a_uri(name, editor, root):
    uri = editor.open_uri(f"{root.as_uri()}/{name}", FAULTY.replace("\n", "\r\n"))
    (diagnostic,) = await editor.shows(uri, RULE)
    assert diagnostic.related_information[0].location.uri == uri
    editor.apply(*await editor.actions(uri, FIX_ALL))
    assert editor.texts[uri] == MENDED.replace("\n", "\r\n")


async def test_untitled_documents_are_checked_but_diffs_libraries_and_prose_are_not(editor, root):
    others = [
        editor.open_uri(f"git:{root}/train.py?HEAD", FAULTY),
        editor.open(root / "site-packages/library.py", FAULTY),
        editor.open(root / "notes.txt", FAULTY),
    ]
    await editor.shows(editor.open_uri("untitled:Untitled-1", FAULTY), RULE)
    assert not any(editor.client.diagnostics.get(uri) for uri in others)
    assert [await editor.actions(uri) for uri in others] == [[], [], []]


async def test_half_typed_code_gives_at_most_one_finding(editor, root):
    uri = editor.open(root / "train.py", "")
    for length in range(20, len(FAULTY), 7):
        editor.change(uri, FAULTY[:length])
        await editor.until(lambda: editor.published and editor.published[-1].version == editor.versions[uri])
        assert len(editor.client.diagnostics[uri]) <= 1
    editor.change(uri, FAULTY)
    await editor.shows(uri, RULE)
    assert not editor.client.messages


async def test_a_notebook_is_one_program_whose_cells_change_by_ranges(editor, root):
    uri = (root / "train.ipynb").as_uri()
    first, second, third = (f"vscode-notebook-cell:{root}/train.ipynb#{name}" for name in "abc")
    code, client = types.NotebookCellKind.Code, editor.client

    def change(**cells):
        notebook = types.VersionedNotebookDocumentIdentifier(uri=uri, version=2)
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**cells))
        client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(notebook, event))

    cells = [types.NotebookCell(code, first), types.NotebookCell(code, third)]
    last = f'\f\nprint("😀")\n{GROWTH}'
    items = [editor.item(first, "%matplotlib inline\n" + HEAD), editor.item(third, last)]
    client.notebook_document_did_open(
        types.DidOpenNotebookDocumentParams(types.NotebookDocument(uri, "jupyter-notebook", 1, cells), items)
    )
    await editor.shows(third)

    added = types.NotebookCellArrayChange(1, 0, [types.NotebookCell(code, second)])
    change(structure=types.NotebookDocumentCellChangeStructure(added, [editor.item(second, SESSION)]))
    (diagnostic,) = await editor.shows(third, RULE)
    assert diagnostic.related_information[0].location.uri == second

    editor.texts[third], editor.versions[third] = last.replace(")\n", ")\n\n"), 2
    typed = types.TextDocumentContentChangePartial(types.Range(types.Position(1, 11), types.Position(1, 11)), "\n")
    cell = types.VersionedTextDocumentIdentifier(uri=third, version=2)
    change(text_content=[types.NotebookDocumentCellContentChanges(cell, [typed])])
    (diagnostic,) = await editor.shows(third, RULE)
    assert editor.marked(third, diagnostic.range) == GROWTH.strip()
    (ignore,) = (await editor.actions(third, "quickfix"))[-1].edit.changes[third]
    assert ignore.range.start == diagnostic.range.end

    editor.texts[third], editor.versions[third] = SESSION + GROWTH, 3
    cell = types.VersionedTextDocumentIdentifier(uri=third, version=3)
    whole = types.TextDocumentContentChangeWholeDocument(editor.texts[third])
    change(
        structure=types.NotebookDocumentCellChangeStructure(
            types.NotebookCellArrayChange(1, 1), did_close=[types.TextDocumentIdentifier(second)]
        ),
        text_content=[types.NotebookDocumentCellContentChanges(cell, [whole])],
    )
    on_save = types.CodeActionTriggerKind.Automatic
    (action,) = [action for each in (first, third) for action in await editor.actions(each, FIX_ALL, trigger=on_save)]
    assert editor.edited(editor.texts[third], action.edit.changes[third]) == GROWTH + SESSION

    await editor.shows(third, RULE)
    editor.texts.clear()
    editor.versions.clear()
    closed = [types.TextDocumentIdentifier(each) for each in (first, third)]
    client.notebook_document_did_close(
        types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(uri), closed)
    )
    await editor.shows(third)


async def test_a_notebook_opened_as_json_is_marked_and_fixed_in_its_json(editor, root):
    def notebook(code):
        return json.dumps({"nbformat": 4, "cells": [{"cell_type": "code", "source": code.splitlines(True)}]}, indent=1)

    uri = editor.open(root / "train.ipynb", notebook(FAULTY))
    (diagnostic,) = await editor.shows(uri, RULE)
    assert editor.marked(uri, diagnostic.range) == GROWTH.strip()
    editor.apply(*await editor.actions(uri, FIX_ALL))
    assert editor.texts[uri] == notebook(MENDED)
