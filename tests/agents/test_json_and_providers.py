"""Answers that come as JSON, and what a provider's client leaves in a reply."""

import dataclasses
import enum
import json
from datetime import date
from typing import Annotated, Literal

import attrs
import pytest
from agent_framework import AgentResponse, Content, Message
from openai.types.chat.chat_completion import ChoiceLogprobs
from openai.types.responses.response_output_text import AnnotationURLCitation
from pydantic import BaseModel, ConfigDict, Field

from twinflow._local.coercion import checked_response
from twinflow.checkpoints import Codec

DAY = date(2027, 1, 2)
Colour = enum.Enum("Colour", {"RED": "r"})


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    due: date


@dataclasses.dataclass
class Payment:
    cents: Annotated[int, Field(gt=0)]
    colour: Literal[Colour.RED] = Colour.RED
    fee: int = dataclasses.field(init=False, default=2)


@attrs.define
class Private:
    _due: date


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"due": "2027-01-02"}, Strict(due=DAY)),
        ({"due": "2027-01-02"}, Private(DAY)),
        ({"cents": 5, "colour": "r", "fee": 2}, Payment(5)),
    ],
)
def test_json_becomes_the_type(sent, meant):
    assert checked_response("r", type(meant), sent) == meant


@pytest.mark.parametrize(("wanted", "sent"), [(Payment, {"cents": -5}), (date, "0"), (Strict, {"due": "soon"})])
def test_json_that_does_not_fit_is_refused(wanted, sent):
    with pytest.raises(ValueError, match="not a valid"):
        checked_response("r", wanted, sent)


def test_a_reply_with_a_citation_and_log_probabilities_is_saved():
    raw = AnnotationURLCitation(type="url_citation", url="u", title="t", start_index=0, end_index=1)
    cited = Content.from_text("so", annotations=[{"type": "citation", "url": "u", "raw_representation": raw}])
    odds = ChoiceLogprobs.model_validate({"content": [{"token": "so", "logprob": -0.1, "top_logprobs": []}]})
    reply = AgentResponse(messages=[Message("assistant", [cited])], additional_properties={"logprobs": odds})
    codec = Codec([AgentResponse, Message, Content])
    back = codec.decode(json.loads(json.dumps(codec.encode(reply, "it"))), "it")
    assert (back.messages[0].contents[0].annotations[0]["url"], back.additional_properties) == ("u", {"logprobs": odds})
