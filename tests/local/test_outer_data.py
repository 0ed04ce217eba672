"""What a handler looks up and keeps in a field stays everyone's: it is not undone, copied or saved."""

import functools
import sys
import threading

import pytest

from tests.checkpoints.stores import open_store
from twinflow import Executor, InMemoryCheckpointStorage, Retry, WorkflowBuilder, WorkflowContext, handler

CACHE = {}
_made = None


def made_on_first_use():
    global _made
    if _made is None:
        _made = {}
    return _made


@functools.cache
def remembered():
    return {}


class Chat:
    def __init__(self):
        self.lock, self.said, self.client = threading.Lock(), [], None


class App:
    def __init__(self):
        self.cache, self.last = {}, None

    @functools.cached_property
    def lazy(self):
        return {}

    def keep(self, items):
        self.last = items

    def new_chat(self):
        return Chat()


WAYS = {
    "a global": lambda app: CACHE,
    "an argument's attribute": lambda app: app.cache,
    "a cached property": lambda app: app.lazy,
    "a getter": lambda app: made_on_first_use(),
    "a cached getter": lambda app: remembered(),
}


@pytest.mark.parametrize("find", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_cache_that_is_looked_up_on_first_use(find, restarts, tmp_path):
    class Lookup(Executor):
        def __init__(self, app, outages):
            super().__init__("lookup")
            self.app, self.outages, self.seen = app, outages, []

        @functools.cached_property
        def cache(self):
            return find(self.app)

        @handler
        async def note(self, word: str, ctx: WorkflowContext[None, list]) -> None:
            self.cache[word] = self.cache.get(word, 0) + 1
            self.seen.append(word)
            if word not in self.outages:
                self.outages.add(word)
                raise ConnectionError
            await ctx.yield_output(list(self.seen))

    def replica():
        builder = WorkflowBuilder(start_executor=Lookup(app, outages), checkpoint_storage=store, name="w")
        return builder.with_policy(retry=Retry(2, delay=0)).build()

    global _made
    app, outages, store, _made, outputs = App(), set(), open_store("file", tmp_path), None, []
    CACHE.clear()
    remembered.cache_clear()
    workflow = replica()
    for who, word in ("ann", "tea"), ("bob", "milk"), ("ann", "jam"), ("bob", "rye"):
        outputs += (await workflow.session(who).run(word)).get_outputs()
        workflow = replica() if restarts else workflow
    assert outputs == [["tea"], ["milk"], ["tea", "jam"], ["milk", "rye"]]
    assert find(app) == dict.fromkeys(["tea", "milk", "jam", "rye"], 2)
    files = [path.read_bytes() for path in tmp_path.rglob("*.json")]
    assert any(b"milk" in text for text in files)
    assert not any(b"tea" in text and b"milk" in text for text in files)


async def talk(executor, restarts=True):
    store, outputs = InMemoryCheckpointStorage(), []
    workflow = WorkflowBuilder(start_executor=executor(), checkpoint_storage=store).build()
    for who, word in ("ann", "tea"), ("bob", "milk"), ("ann", "jam"):
        outputs += (result := await workflow.session(who).run(word)).get_outputs()
        workflow = (
            WorkflowBuilder(start_executor=executor(), checkpoint_storage=store).build() if restarts else workflow
        )
    assert outputs == [["tea"], ["milk"], ["tea", "jam"]]
    return result.get_warnings()


class Base(Executor):
    def __init__(self, app):
        super().__init__("base")
        self.app, self.said, self.chat = app, (), app.new_chat()


@pytest.mark.parametrize("way", ["assigned", "passed"])
async def test_own_data_stays_own_though_it_is_handed_to_a_service(way):
    class Hands(Base):
        @handler
        async def note(self, word: str, ctx: WorkflowContext[None, list]) -> None:
            self.said = [*self.said, word]
            self.app.keep(self.said)
            await ctx.yield_output(self.said)

    class Assigns(Base):
        @handler
        async def note(self, word: str, ctx: WorkflowContext[None, list]) -> None:
            self.said = self.app.cache = [*self.said, word]
            await ctx.yield_output(self.said)

    assert await talk(functools.partial(Hands if way == "passed" else Assigns, App())) == []


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_helper_that_an_argument_makes_is_own_and_keeps_its_data_beside_a_late_client(restarts):
    class Talks(Base):
        @handler
        async def note(self, word: str, ctx: WorkflowContext[None, list]) -> None:
            self.chat.client = self.chat.client or iter(())
            self.chat.said.append(word)
            await ctx.yield_output(list(self.chat.said))

    assert ["'chat'" in each for each in await talk(functools.partial(Talks, App()), restarts)] == [True] * restarts


async def test_a_library_beside_the_application_is_still_a_library(tmp_path, monkeypatch):
    (tmp_path / "beside").mkdir()
    (tmp_path / "beside/__init__.py").write_text("class Client:\n    calls = 0\n\n    def close(self): ...\n")
    (tmp_path / "beside-1.dist-info").mkdir()
    (tmp_path / "beside-1.dist-info/RECORD").write_text("beside/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "beside", raising=False)
    import beside

    class Calls(Executor):
        def __init__(self):
            super().__init__("calls")
            self.client = beside.Client()

        @handler
        async def call(self, word: str, ctx: WorkflowContext[None, int]) -> None:
            self.client.calls += 1
            await ctx.yield_output(self.client.calls)

    workflow = WorkflowBuilder(start_executor=Calls()).build()
    assert [(await workflow.run(word)).get_outputs() for word in "ab"] == [[1], [2]]


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_librarys_container_is_data_though_it_has_a_lock(restarts, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "guarded.py").write_text(
        "import collections, threading\n"
        "class Guarded(collections.UserList):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.lock = threading.RLock()\n"
    )
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "guarded", raising=False)
    import guarded

    class Keeps(Executor):
        def __init__(self):
            super().__init__("keeps")
            self.said = guarded.Guarded()

        @handler
        async def note(self, word: str, ctx: WorkflowContext[None, list]) -> None:
            self.said.append(word)
            await ctx.yield_output(list(self.said))

    assert await talk(Keeps, restarts) == []
