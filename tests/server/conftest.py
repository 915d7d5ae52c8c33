import pytest
import pytest_asyncio
from editor import RULE, running


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def shared_editor():
    async with running() as editor:
        yield editor


@pytest_asyncio.fixture(loop_scope="session")
async def editor(shared_editor):
    """One server process serves most tests, each in a folder of its own."""
    yield shared_editor
    for uri in list(shared_editor.texts):
        shared_editor.close(uri)
    failures = list(shared_editor.client.log_messages)
    for received in (shared_editor.published, shared_editor.client.messages, shared_editor.client.log_messages):
        received.clear()
    assert not failures


@pytest.fixture
def root(tmp_path):
    (tmp_path / "tfmemlint.toml").write_text(f'select = ["{RULE}"]\n')
    return tmp_path
