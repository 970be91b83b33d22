"""Usage: python client.py legacy|auto URL KEY STEPS

The official Python client, taking the steps of clients.ts and printing their outcomes.
"""

import json
import sys
from typing import Any

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.session import ClientRequestContext
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from pydantic_core import to_jsonable_python

Json = dict[str, Any]
seen: list[object] = []


async def sample(
    context: ClientRequestContext, params: types.CreateMessageRequestParams
) -> types.CreateMessageResult:
    seen.append(params.messages)
    content = types.TextContent(type="text", text="Kraków")
    return types.CreateMessageResult(model="m", role="assistant", content=content)


async def elicit(
    context: ClientRequestContext, params: types.ElicitRequestParams
) -> types.ElicitResult:
    seen.append(params)
    return types.ElicitResult(action="accept", content={"name": "Zoë"})


async def roots(context: ClientRequestContext) -> types.ListRootsResult:
    return types.ListRootsResult.model_validate({"roots": [{"uri": "file:///project"}]})


async def note_progress(
    progress: float, total: float | None, message: str | None
) -> None:
    seen.append(progress)


async def note_resumption(request: httpx2.Request) -> None:
    if "last-event-id" in request.headers:
        seen.append("resumed")


async def cancel(client: Client, call: Json) -> object:
    with anyio.CancelScope() as scope:

        async def stop(
            progress: float, total: float | None, message: str | None
        ) -> None:
            scope.cancel()

        return await client.call_tool(**call, progress_callback=stop)
    return "cancelled"


async def take(client: Client, step: Json) -> object:
    match step["op"]:
        case "hello":
            version = client.protocol_version
            return [version, client.server_capabilities, client.instructions]
        case "listTools":
            return await client.list_tools()
        case "listResources":
            return await client.list_resources()
        case "listPrompts":
            return await client.list_prompts()
        case "readResource":
            return await client.read_resource(step["uri"])
        case "getPrompt":
            return await client.get_prompt(step["name"])
        case "call":
            call = step["call"]
            return await client.call_tool(**call, progress_callback=note_progress)
        case "cancel":
            return await cancel(client, step["call"])
    raise ValueError(f"unknown step {step}")


async def main(mode: str, url: str, key: str, steps: str) -> None:
    http = create_mcp_http_client(headers={"Authorization": f"Bearer {key}"})
    http.event_hooks["request"].append(note_resumption)
    client = Client(
        streamable_http_client(url, http_client=http),
        mode=mode,
        sampling_callback=sample,
        elicitation_callback=elicit,
        list_roots_callback=roots,
    )
    outcomes = []
    with anyio.fail_after(60):
        async with http, client:
            for step in json.loads(steps):
                result = await take(client, step)
                outcomes.append({"result": result, "seen": seen.copy()})
                seen.clear()
    print(json.dumps(to_jsonable_python(outcomes, by_alias=True, exclude_none=True)))


if __name__ == "__main__":
    _, mode, url, key, steps = sys.argv
    anyio.run(main, mode, url, key, steps)
