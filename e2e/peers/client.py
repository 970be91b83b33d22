"""Usage: python client.py URL KEY

The official Python client on its defaults, taking the same commands as client.ts.
"""

import json
import sys
from typing import Any

import anyio
from mcp import Client
from mcp.client.session import ClientRequestContext
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from mcp_types import ElicitRequestParams, ElicitResult, Result

Json = dict[str, Any]


def emit(value: Json) -> None:
    print(json.dumps(value), flush=True)


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    return str(error) or type(error).__name__


def reply(result: Result) -> Json:
    return {"result": result.model_dump(mode="json", by_alias=True, exclude_none=True)}


async def accept(
    context: ClientRequestContext, params: ElicitRequestParams
) -> ElicitResult:
    return ElicitResult(action="accept", content={})


async def call_tool(client: Client, command: Json) -> Json:
    seen = 0

    async def count(progress: float, total: float | None, message: str | None) -> None:
        nonlocal seen
        seen += 1

    timeout = command.get("timeoutMs")
    counting = command.get("progress")
    result = await client.call_tool(
        command["name"],
        command.get("arguments"),
        read_timeout_seconds=None if timeout is None else timeout / 1000,
        progress_callback=count if counting else None,
    )
    return reply(result) | ({"progress": seen} if counting else {})


async def run(client: Client, command: Json) -> Json:
    match command["op"]:
        case "listTools":
            return reply(await client.list_tools())
        case "listResources":
            return reply(await client.list_resources())
        case "listPrompts":
            return reply(await client.list_prompts())
        case "readResource":
            return reply(await client.read_resource(command["uri"]))
        case "getPrompt":
            return reply(await client.get_prompt(command["name"]))
        case "callTool":
            return await call_tool(client, command)
    raise ValueError(f"unknown command {json.dumps(command)}")


async def main(url: str, key: str) -> None:
    # The SDK's own factory, because a plain HTTP client has different timeouts.
    http = create_mcp_http_client(headers={"Authorization": f"Bearer {key}"})
    transport = streamable_http_client(url, http_client=http)
    async with http, Client(transport, elicitation_callback=accept) as client:
        emit({"ready": True, "protocolVersion": client.protocol_version})
        async for line in anyio.wrap_file(sys.stdin):
            try:
                emit(await run(client, json.loads(line)))
            except Exception as error:  # noqa: BLE001 - the test judges every failure
                emit({"error": describe(error)})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python client.py URL KEY")
    try:
        anyio.run(main, sys.argv[1], sys.argv[2])
    except Exception as error:  # noqa: BLE001 - the test judges every failure
        emit({"error": describe(error)})
        sys.exit(1)
