"""Whatever is written for a pydantic model passes that model's own validation."""

import datetime
import decimal
import enum
from typing import Annotated, Any, Literal

import pydantic
import pytest

import jaxctrl
from tests.constraints.walks import Tables


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    barks: bool


def model_of(kind):
    return pydantic.create_model("Model", field=(kind, ...))


@pytest.mark.parametrize(
    ("kind", "ordinary"),
    [
        (Annotated[Cat | Dog, pydantic.Field(discriminator="kind")], {"kind": "dog", "barks": True}),
        (dict[int, str], {"12": "a"}),
        (dict[Colour, int], {"red": 1, "blue": 2}),
        (dict[str, Any], {"a": {"b": [1, {"c": None}]}}),
        (dict[Annotated[str, pydantic.Field(pattern="^a")], bool], {"ab": True}),
        (set[str], ["a", "b"]),
        (pydantic.NaiveDatetime, "2024-05-01T10:00:00"),
        (pydantic.AwareDatetime, "2024-05-01T10:00:00+02:00"),
        (datetime.time, "10:00:00"),
        (pydantic.condate(ge=datetime.date(2020, 2, 10), lt=datetime.date(2021, 1, 1)), "2020-12-31"),
        (pydantic.PastDate, "1999-12-31"),
        (datetime.timedelta, "P1DT2H"),
        (pydantic.UUID4, "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"),
        (pydantic.HttpUrl, "https://example.com/?q=1"),
        (Annotated[decimal.Decimal, pydantic.Field(ge=0, max_digits=5, decimal_places=2)], 499.99),
        (tuple[int, Annotated[str, pydantic.Field(max_length=3)]], [1, "abc"]),
    ],
    ids=lambda value: str(value)[:30],
)  # fmt: skip
def test_every_text_is_valid_and_an_ordinary_one_can_be_written(kind, ordinary):
    tables = Tables(schema=model_of(kind))
    written = tables.walks()
    assert written
    for text in written:
        tables.shape.value(text)
    assert tables.can_write({"field": ordinary})


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (pydantic.Json[list[int]], "the type Json"),
        (pydantic.FutureDatetime, "now_op on a datetime"),
        (Annotated[datetime.timedelta, pydantic.Field(le=datetime.timedelta(1))], "le on a timedelta"),
        (dict[pydantic.PositiveInt, str], "neither strings nor plain numbers"),
    ],
)
def test_what_its_schema_cannot_say_is_refused_first(kind, message):
    with pytest.raises(jaxctrl.JaxctrlError, match=message):
        Tables(schema=model_of(kind))
