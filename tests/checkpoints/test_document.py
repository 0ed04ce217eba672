"""The stored form of one checkpoint, and the reader's answer to anything else."""

import codecs
import contextlib
import copy
import hashlib
import json
import random

import pytest

from tests.checkpoints.stores import checkpoint
from tests.checkpoints.test_codec import ANNOTATIONS, DECLARED, VALUES
from twinflow._core.errors import WorkflowCheckpointException
from twinflow.checkpoints import (
    CheckpointEncodingError,
    Codec,
    DamagedCheckpointError,
    FileCheckpointStorage,
    WorkflowCheckpoint,
)

SAVED = checkpoint("a", asks=["r"], answers=["1:q"], state={"name": "Zoë", "total": 12.5}, metadata={"k": (1,)})


def resealed(document):
    """The checksum as the format's page defines it."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    text = json.dumps(content, separators=(",", ":"), ensure_ascii=False)
    return {**content, "checksum": "sha256:" + hashlib.sha256(text.encode()).hexdigest()}


@pytest.fixture
async def store(tmp_path):
    store = FileCheckpointStorage(tmp_path)
    await store.save(SAVED)
    return store


def test_a_dict_survives_any_json_library_and_has_the_documented_checksum():
    document = json.loads(json.dumps(SAVED.to_dict()))
    assert WorkflowCheckpoint.from_dict(document) == SAVED
    assert resealed(document) == document


@pytest.mark.parametrize(
    "resave",
    [
        lambda body: body.replace(b"\n", b"\r\n"),
        lambda body: codecs.BOM_UTF8 + body,
        lambda body: json.dumps(json.loads(body), indent="\t").encode(),
    ],
)
async def test_an_editor_may_change_the_layout(store, tmp_path, resave):
    (tmp_path / "a.json").write_bytes(resave((tmp_path / "a.json").read_bytes()))
    assert await store.load("a") == SAVED


async def test_no_cut_or_changed_byte_goes_unnoticed(store, tmp_path):
    path = tmp_path / "a.json"
    body = path.read_bytes().rstrip()
    for place in range(len(body)):
        for damaged in (body[:place], body[:place] + bytes([body[place] ^ 1]) + body[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(WorkflowCheckpointException, match=r"a\.json"):
                await store.load("a")


def test_reordered_keys_are_refused_because_order_is_part_of_a_session():
    with pytest.raises(DamagedCheckpointError, match="order of its keys"):
        WorkflowCheckpoint.from_dict(json.loads(json.dumps(SAVED.to_dict(), sort_keys=True)))


def test_a_newer_format_is_refused_before_its_checksum_is_judged():
    with pytest.raises(WorkflowCheckpointException, match=r"format version '3\.0'.*Upgrade"):
        WorkflowCheckpoint.from_dict({**SAVED.to_dict(), "version": "3.0"})


JUNK = [None, True, -1, 2**70, 1.5, "", "x", "é", "int", "type", [], [[]], [1, 2], ["x", "y"], {}, {"$type": "x"}]


def mutated(data, chance):
    """A copy with one part replaced or removed."""
    holder = root = [copy.deepcopy(data)]
    key = 0
    while isinstance(holder[key], list | dict) and holder[key] and chance.random() < 0.85:
        holder = holder[key]
        key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    if holder is not root and chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(chance.choice(JUNK))
    return root[0]


def test_a_malformed_document_with_a_right_checksum_gives_only_checkpoint_errors():
    chance, refused = random.Random(1), 0
    for _ in range(1500):
        document = mutated(SAVED.to_dict(), chance)
        try:
            loaded = WorkflowCheckpoint.from_dict(resealed(document) if isinstance(document, dict) else document)
        except WorkflowCheckpointException:
            refused += 1
        else:
            assert WorkflowCheckpoint.from_dict(loaded.to_dict()) == loaded
    assert 500 < refused < 1500


@pytest.mark.filterwarnings("ignore::DeprecationWarning:re")
def test_a_malformed_value_gives_only_encoding_errors():
    chance, codec, decoded = random.Random(2), Codec(DECLARED), 0
    samples = [codec.encode(value) for value in (*VALUES, *ANNOTATIONS)]
    for _ in range(4000):
        with contextlib.suppress(CheckpointEncodingError):
            codec.decode(mutated(chance.choice(samples), chance))
            decoded += 1
    assert 500 < decoded < 3500
