"""pydantic-ai with its default settings, on each of the three APIs."""

import asyncio
import base64
import unittest
from typing import TypeVar

from pydantic_ai import Agent, BinaryContent, UserContent

from script import MODEL, Trip, weather

Output = TypeVar("Output")

# This is a GIF file of 8 by 4 black pixels.
PICTURE = base64.b64decode("R0lGODdhCAAEAIEAAAAAAAAAAAAAAAAAACwAAAAACAAEAAAIDAABCBxIsKDBgwQDAgA7")


class AgentTest(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        asyncio.get_running_loop().set_debug(False)  # which is slow, and warns of each import

    async def check(
        self, agent: Agent[None, Output], question: str | list[UserContent], want: Output
    ) -> None:
        for provider in ["openai", "openai-chat", "anthropic"]:
            model = f"{provider}:{MODEL}"
            with self.subTest(provider):
                self.assertEqual((await agent.run(question, model=model)).output, want)
            with self.subTest(provider + ", streamed"):
                async with agent.run_stream(question, model=model) as stream:
                    self.assertEqual(await stream.get_output(), want)

    async def test_calls_tools(self) -> None:
        await self.check(Agent(tools=[weather]), "Weather?", "Snow and sun.")

    async def test_gives_a_structured_answer(self) -> None:
        await self.check(Agent(output_type=Trip), "Book a trip.", Trip(town="Oslo", days=2))

    async def test_shows_an_image(self) -> None:
        await self.check(Agent(), [BinaryContent(PICTURE, media_type="image/gif")], "It is black.")
