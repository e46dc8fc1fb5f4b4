"""OpenAI's Python client on the Responses API."""

import json
import unittest
from typing import cast

import openai
from openai.types.responses import FunctionToolParam, Response, ResponseInputParam

from script import CITY, MODEL, Agree, Trip, weather

WEATHER = FunctionToolParam(type="function", name="weather", parameters=CITY, strict=False)


class ResponsesTest(unittest.TestCase):
    def setUp(self) -> None:
        client = openai.OpenAI(max_retries=0, _strict_response_validation=True)
        self.responses = self.enterContext(client).responses

    def streamed(self, items: ResponseInputParam) -> Response:
        with self.responses.stream(model=MODEL, input=items, tools=[WEATHER]) as stream:
            return stream.get_final_response()

    def whole(self, items: ResponseInputParam) -> Response:
        return self.responses.create(model=MODEL, input=items, tools=[WEATHER])

    def test_streams_text_and_reasoning(self) -> None:
        events = list(self.responses.create(model=MODEL, input="Hello", stream=True))
        text = [e.delta for e in events if e.type == "response.output_text.delta"]
        reasoning = [e.delta for e in events if e.type == "response.reasoning_text.delta"]
        self.assertGreater(len(text), 1)
        self.assertEqual(("".join(reasoning), "".join(text)), ("A greeting.", "Hi, 世界!"))

    def test_calls_tools(self) -> None:
        for send in [self.streamed, self.whole]:
            with self.subTest(send.__name__):
                items: ResponseInputParam = [{"role": "user", "content": "Weather?"}]
                first = send(items)
                items += cast(ResponseInputParam, first.output)
                for call in first.output[1:]:
                    assert call.type == "function_call" and call.name == "weather"
                    result = weather(**json.loads(call.arguments))
                    items.append(
                        {"type": "function_call_output", "call_id": call.call_id, "output": result}
                    )
                self.assertEqual(send(items).output_text, "Snow and sun.")

    def test_parses_an_answer(self) -> None:
        trip = self.responses.parse(model=MODEL, input="Plan a trip.", text_format=Trip)
        self.assertEqual(trip.output_parsed, Trip(town="Oslo", days=2))
        with self.responses.stream(model=MODEL, input="Hello", text_format=Agree) as stream:
            self.assertEqual(stream.get_final_response().output_parsed, Agree(answer="yes"))

    def test_errors(self) -> None:
        with self.assertRaises(openai.BadRequestError) as refusal:
            self.responses.create(model=MODEL, input="Hello", previous_response_id="resp_1")
        self.assertEqual(refusal.exception.param, "previous_response_id")
        with self.assertRaisesRegex(openai.APIError, "not finite"):
            list(self.responses.create(model=MODEL, input="Fail", stream=True))
