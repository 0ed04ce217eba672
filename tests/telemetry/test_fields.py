"""A dataclass is written as its declared fields, whatever else its instance holds."""

from dataclasses import dataclass, field

from twinflow._telemetry.json_text import json_text


def written(value):
    return json_text(value, 1000, as_dotnet=False)


@dataclass
class Card:
    number: str
    kind: str = field(default="debit", init=False)


def test_an_attribute_that_is_no_field_is_left_out_and_a_default_is_written():
    card = Card("1")
    assert written(card) == '{"number":"1","kind":"debit"}'
    card.kind, card.pin = "credit", "1234"
    assert written(card) == '{"number":"1","kind":"credit"}'


def test_a_field_is_read_through_its_descriptor():
    class Masked:
        def __set__(self, card, number):
            vars(card)["number"] = number

        def __get__(self, card, cls):
            return "****"

    @dataclass
    class MaskedCard:
        number: str = Masked()

    assert written(MaskedCard("4111")) == '{"number":"****"}'
