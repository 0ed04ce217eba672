"""A library's data that an executor has made is each session's own, however the library holds it."""

import hashlib
import logging
from http.cookiejar import CookieJar

import httpx2
import msgspec
import pytest
from google.protobuf.struct_pb2 import ListValue
from requests.cookies import create_cookie

from twinflow import Executor, InMemoryCheckpointStorage, Retry, WorkflowBuilder, WorkflowContext, handler


class Basket(msgspec.Struct, frozen=True):
    items: list[str] = []


def hashed(digest):
    texts = ("tea", "milk", "tea jam")
    return next(text for text in texts if hashlib.sha256(text.replace(" ", "").encode()).digest() == digest).split()


KINDS = {
    "protobuf": (ListValue, ListValue.append, list),
    "msgspec": (Basket, lambda held, item: held.items.append(item), lambda held: list(held.items)),
    "log adapter": (
        lambda: logging.LoggerAdapter(logging.getLogger("shop"), {}),
        lambda held, item: held.extra.update({item: 1}),
        lambda held: list(held.extra),
    ),
    "hash": (hashlib.sha256, lambda held, item: held.update(item.encode()), lambda held: hashed(held.digest())),
    "cookie jar": (
        CookieJar,
        lambda held, item: held.set_cookie(create_cookie(item, "1")),
        lambda held: [cookie.name for cookie in held],
    ),
    "cookies": (httpx2.Cookies, lambda held, item: held.set(item, "1"), list),
}
SAVED = ("protobuf", "msgspec", "log adapter")


@pytest.mark.parametrize(("kind", "restarts"), [*((kind, False) for kind in KINDS), *((kind, True) for kind in SAVED)])
async def test_it_is_copied_undone_and_saved(kind, restarts):
    (make, put, read), outages, outputs = KINDS[kind], ["milk"], []
    store = InMemoryCheckpointStorage() if restarts else None

    class Cart(Executor):
        def __init__(self):
            super().__init__("cart")
            self.held = make()

        @handler
        async def add(self, item: str, ctx: WorkflowContext[None, list]) -> None:
            put(self.held, item)
            if item in outages:
                raise ConnectionError(outages.pop())
            await ctx.yield_output(sorted(read(self.held)))

    def replica():
        builder = WorkflowBuilder(start_executor=Cart(), checkpoint_storage=store)
        return builder.with_policy(retry=Retry(2, delay=0)).build()

    workflow = replica()
    for who, item in ("ann", "tea"), ("bob", "milk"), ("ann", "jam"):
        outputs += (await workflow.session(who).run(item)).get_outputs()
        workflow = replica() if restarts and who == "bob" else workflow
    assert outputs == [["tea"], ["milk"], ["jam", "tea"]]
