"""A server on the official Python SDK, for both eras. It prints its URL."""

import socket
from collections import defaultdict
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve, Sample
from mcp.server.streamable_http import EventCallback, EventMessage, EventStore
from mcp_types import CreateMessageResult, JSONRPCMessage, SamplingMessage, TextContent
from pydantic import BaseModel


class Events(EventStore):
    """An event's id is its position."""

    def __init__(self) -> None:
        self.events: list[tuple[str, JSONRPCMessage | None]] = []

    async def store_event(self, stream_id: str, message: JSONRPCMessage | None) -> str:
        self.events.append((stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(
        self, last_event_id: str, send_callback: EventCallback
    ) -> str:
        last = int(last_event_id)
        wanted = self.events[last][0]
        for position, (stream, message) in enumerate(self.events):
            if position > last and stream == wanted and message is not None:
                await send_callback(EventMessage(message, str(position)))
        return wanted


class Person(BaseModel):
    name: str


server = MCPServer("python", instructions="Tools for tests.", log_level="WARNING")
cancellations: defaultdict[str, anyio.Event] = defaultdict(anyio.Event)


def ask_model() -> Sample:
    question = TextContent(type="text", text="Name a city.")
    return Sample([SamplingMessage(role="user", content=question)], max_tokens=10)


def ask_user() -> Elicit[Person]:
    return Elicit("Who are you?", Person)


@server.tool()
def echo(message: str) -> str:
    """Returns the message."""
    return message


@server.tool()
def sample(answer: Annotated[CreateMessageResult, Resolve(ask_model)]) -> str:
    """Asks the client's model."""
    return answer.content.model_dump_json()


@server.tool()
def elicit(person: Annotated[Person, Resolve(ask_user)]) -> str:
    """Asks the user."""
    return person.name


@server.tool()
async def count(ctx: Context, hang_up: bool = False) -> str:
    """Reports three steps, and can close its stream after the first."""
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3)
        await anyio.sleep(0.05)
        if hang_up and step == 1:
            await ctx.close_sse_stream()
    return "counted"


@server.tool()
async def hang(ctx: Context, ticket: str) -> None:
    """Reports that it has started, and runs until it is cancelled."""
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        cancellations[ticket].set()


@server.tool()
async def await_cancellation(ticket: str) -> str:
    """Returns once the call with this ticket was cancelled."""
    await cancellations[ticket].wait()
    return "the server stopped"


@server.resource("note://greeting")
def note() -> str:
    return "Grüße, 世界"


@server.prompt()
def greet() -> str:
    return "Say hello."


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    app = server.streamable_http_app(event_store=Events(), retry_interval=100)
    # Closing idle connections would race with a caller's pool and make tests flaky.
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=3600)
    uvicorn.Server(config).run([listener])
