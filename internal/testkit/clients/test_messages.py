"""Anthropic's Python client."""

import unittest

import anthropic
from anthropic.types import Message, MessageParam, ToolParam, ToolResultBlockParam

from script import CITY, MODEL, Trip, weather

WEATHER = ToolParam(name="weather", input_schema=CITY)


def ask(question: str) -> list[MessageParam]:
    return [{"role": "user", "content": question}]


def text(message: Message) -> str:
    return "".join(block.text for block in message.content if block.type == "text")


class MessagesTest(unittest.TestCase):
    def setUp(self) -> None:
        client = anthropic.Anthropic(max_retries=0, _strict_response_validation=True)
        self.client = self.enterContext(client)
        self.messages = self.client.messages

    def streamed(self, messages: list[MessageParam]) -> Message:
        with self.messages.stream(
            model=MODEL, max_tokens=4096, messages=messages, tools=[WEATHER]
        ) as stream:
            return stream.get_final_message()

    def whole(self, messages: list[MessageParam]) -> Message:
        return self.messages.create(
            model=MODEL, max_tokens=4096, messages=messages, tools=[WEATHER]
        )

    def test_calls_tools(self) -> None:
        for send in [self.streamed, self.whole]:
            with self.subTest(send.__name__):
                messages = ask("Weather?")
                first = send(messages)
                self.assertEqual(first.stop_reason, "tool_use")
                thinking, *calls = first.content
                self.assertEqual(thinking.to_dict()["thinking"], "Two cities.")

                results: list[ToolResultBlockParam] = []
                for call in calls:
                    assert call.type == "tool_use" and call.name == "weather"
                    result = weather(str(call.input["city"]))
                    results.append(
                        {"type": "tool_result", "tool_use_id": call.id, "content": result}
                    )
                messages.append({"role": "assistant", "content": first.content})
                messages.append({"role": "user", "content": results})
                self.assertEqual(text(send(messages)), "Snow and sun.")

    def test_the_tool_runner_goes_on_without_a_thread(self) -> None:
        runner = self.client.beta.messages.tool_runner(
            model=MODEL,
            max_tokens=4096,
            messages=[{"role": "user", "content": "Weather?"}],
            tools=[anthropic.beta_tool(weather)],
        )
        self.assertEqual(runner.until_done().content[-1].to_dict()["text"], "Snow and sun.")

    def test_parses_an_answer(self) -> None:
        trip = self.messages.parse(
            model=MODEL, max_tokens=4096, messages=ask("Plan a trip."), output_format=Trip
        )
        self.assertEqual(trip.parsed_output, Trip(town="Oslo", days=2))
        with self.messages.stream(
            model=MODEL, max_tokens=4096, messages=ask("Plan a trip."), output_format=Trip
        ) as stream:
            self.assertEqual(stream.get_final_message().parsed_output, Trip(town="Oslo", days=2))

    def test_counts_tokens(self) -> None:
        count = self.messages.count_tokens(model=MODEL, messages=ask("Hello"), tools=[WEATHER])
        usage = self.whole(ask("Hello")).usage
        self.assertEqual(
            count.input_tokens, usage.input_tokens + (usage.cache_read_input_tokens or 0)
        )

    def test_errors(self) -> None:
        with self.assertRaises(anthropic.AuthenticationError):
            self.client.with_options(api_key="wrong").messages.count_tokens(
                model=MODEL, messages=ask("Hello")
            )
        with self.assertRaisesRegex(anthropic.BadRequestError, "prompt is too long"):
            self.whole(ask("a" * 2000))
        with self.assertRaisesRegex(anthropic.APIStatusError, "not finite"):
            self.streamed(ask("Fail"))
