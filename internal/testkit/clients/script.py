"""What the Python tests know of the scripted model. TestPythonClients serves it and runs them."""

import os
from typing import Literal

import pydantic

MODEL = os.environ["EAGLET_MODEL"]
CITY: dict[str, object] = {"type": "object", "properties": {"city": {"type": "string"}}}


class Trip(pydantic.BaseModel):
    town: str
    days: int


class Agree(pydantic.BaseModel):
    """It has one instance, which the model would not write by itself."""

    answer: Literal["yes"]


def weather(city: str) -> str:
    """Gives a city's weather."""
    return {"Oslo": "snow", "北京": "sun"}[city]
