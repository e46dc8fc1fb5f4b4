"""OpenAI's Python client on chat completions and the smaller routes."""

import json
import os
import unittest
from typing import cast

import openai
from openai.types.chat import (
    ChatCompletion,
    ChatCompletionFunctionToolParam,
    ChatCompletionMessageParam,
)
from prometheus_client.parser import text_string_to_metric_families

from script import CITY, MODEL, Agree, Trip, weather

WEATHER: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {"name": "weather", "parameters": CITY},
}


def ask(question: str) -> list[ChatCompletionMessageParam]:
    return [{"role": "user", "content": question}]


class ChatTest(unittest.TestCase):
    def setUp(self) -> None:
        self.client = self.enterContext(
            openai.OpenAI(max_retries=0, _strict_response_validation=True)
        )
        self.chat = self.client.chat.completions

    def test_streams_text_and_reasoning(self) -> None:
        *chunks, last = self.chat.create(
            model=MODEL, messages=ask("Hello"), stream=True, stream_options={"include_usage": True}
        )
        deltas = [chunk.choices[0].delta for chunk in chunks]
        self.assertGreater(len(deltas), 5)
        self.assertEqual("".join(delta.content or "" for delta in deltas), "Hi, 世界!")
        for field in ["reasoning", "reasoning_content"]:
            self.assertEqual("".join(getattr(delta, field, "") for delta in deltas), "A greeting.")
        self.assertEqual(chunks[-1].choices[0].finish_reason, "stop")
        assert last.usage
        self.assertEqual(last.usage.completion_tokens, 24)

    def streamed(self, messages: list[ChatCompletionMessageParam]) -> ChatCompletion:
        with self.chat.stream(model=MODEL, messages=messages, tools=[WEATHER]) as stream:
            return stream.get_final_completion()

    def whole(self, messages: list[ChatCompletionMessageParam]) -> ChatCompletion:
        return self.chat.create(model=MODEL, messages=messages, tools=[WEATHER])

    def test_calls_tools(self) -> None:
        for send in [self.streamed, self.whole]:
            with self.subTest(send.__name__):
                messages = ask("Weather?")
                choice = send(messages).choices[0]
                self.assertEqual(choice.finish_reason, "tool_calls")
                self.assertEqual(choice.message.to_dict()["reasoning_content"], "Two cities.")

                messages.append(cast(ChatCompletionMessageParam, choice.message.model_dump()))
                for call in choice.message.tool_calls or []:
                    assert call.type == "function" and call.function.name == "weather"
                    result = weather(**json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
                self.assertEqual(send(messages).choices[0].message.content, "Snow and sun.")

    def test_parses_an_answer(self) -> None:
        trip = self.chat.parse(model=MODEL, messages=ask("Plan a trip."), response_format=Trip)
        self.assertEqual(trip.choices[0].message.parsed, Trip(town="Oslo", days=2))
        with self.chat.stream(model=MODEL, messages=ask("Hello"), response_format=Agree) as stream:
            message = stream.get_final_completion().choices[0].message
        self.assertEqual(message.parsed, Agree(answer="yes"))
        with self.assertRaises(openai.LengthFinishReasonError):
            self.chat.parse(model=MODEL, messages=ask("Hello"), response_format=Trip, max_tokens=15)

    def test_parses_a_required_strict_tool(self) -> None:
        choice = self.chat.parse(
            model=MODEL,
            messages=ask("Hello"),
            tools=[openai.pydantic_function_tool(Agree)],
            tool_choice="required",
            parallel_tool_calls=False,
        ).choices[0]
        self.assertEqual(choice.finish_reason, "tool_calls")
        calls = choice.message.tool_calls or []
        self.assertEqual([call.function.parsed_arguments for call in calls], [Agree(answer="yes")])

    def test_logprobs_spell_the_text_without_thinking(self) -> None:
        choice = self.chat.create(
            model=MODEL,
            messages=ask("Hello"),
            logprobs=True,
            extra_body={"thinking": {"type": "disabled"}},
        ).choices[0]
        assert choice.logprobs and choice.logprobs.content
        spelled = b"".join(bytes(token.bytes or []) for token in choice.logprobs.content)
        self.assertEqual(spelled.decode(), "Hé.<|im_end|>")

    def test_streams_completions(self) -> None:
        # The strict check has one type for an answer and a chunk, and so no null finish_reason.
        client = self.enterContext(openai.OpenAI(max_retries=0))
        chunks = client.completions.create(model=MODEL, prompt="1 2", stream=True)
        self.assertEqual("".join(chunk.choices[0].text for chunk in chunks), " 3 é 4")

    def test_errors(self) -> None:
        with self.assertRaises(openai.BadRequestError) as refusal:
            self.chat.create(model=MODEL, messages=ask("Hello"), tool_choice="required")
        self.assertEqual(refusal.exception.param, "tool_choice")
        with self.assertRaises(openai.NotFoundError):
            self.client.models.retrieve("another/model")
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="wrong").models.list()
        with self.assertRaisesRegex(openai.APIError, "not finite"):
            list(self.chat.create(model=MODEL, messages=ask("Fail"), stream=True))

    def test_prometheus_reads_the_metrics(self) -> None:
        self.chat.create(model=MODEL, messages=ask("Hello"))
        url = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
        page = self.client.get(url + "/metrics", cast_to=str)
        families = {family.name: family for family in text_string_to_metric_families(page)}
        self.assertEqual(families["eaglet_first_token_seconds"].type, "histogram")
        self.assertGreater(families["eaglet_accepted_at_position"].samples[0].value, 0)
