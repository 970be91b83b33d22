"""HTTP/1.1 on bare sockets, so that a test decides every byte and when it is read."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any

JSON = {"content-type": "application/json"}
EVENTS = {"content-type": "text/event-stream"}
TEXT = {"content-type": "text/plain"}


@dataclass
class Message:
    """A request or a reply. One with a `stream` is sent in chunks."""

    line: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    stream: AsyncIterator[bytes] | None = None

    def head(self) -> bytes:
        framing = {"transfer-encoding": "chunked"} if self.stream else {"content-length": len(self.body)}
        lines = [f"{name}: {value}" for name, value in {**self.headers, **framing}.items()]
        return "\r\n".join([self.line, *lines, "", ""]).encode()

    @property
    def status(self) -> int:
        return int(self.line.split()[1])

    def json(self) -> Any:
        return json.loads(self.body)

    def summary(self) -> str:
        """The status, and the reason if Toolgate refused: `200`, `403 denied`."""
        if b'"reason"' not in self.body:
            return str(self.status)
        body = self.json()
        if "jsonrpc" in body:
            body = (
                body["error"]["data"] if "error" in body else body["result"]["_meta"]["toolgate.dev/refusal"]
            )
        return f"{self.status} {body['reason']}"


def encode(value: object) -> bytes:
    return value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode()


def answer(body: object = b"{}", headers: Mapping[str, str] = JSON, status: int = 200) -> Message:
    return Message(f"HTTP/1.1 {status} Answer", headers, encode(body))


def events(stream: AsyncIterator[bytes]) -> Message:
    return Message("HTTP/1.1 200 OK", EVENTS, stream=stream)


def event(data: object) -> bytes:
    return b"data: " + encode(data) + b"\n\n"


class Connection:
    def __init__(self, link: socket.socket) -> None:
        link.setblocking(False)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.link = link
        self.unread = bytearray()

    async def write(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self.link, data)

    async def send(self, message: Message) -> None:
        await self.write(message.head())
        if message.stream is None:
            await self.write(message.body)
            return
        async for chunk in message.stream:
            await self.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        await self.write(b"0\r\n\r\n")

    async def fill(self, size: int) -> None:
        received = await asyncio.get_running_loop().sock_recv(self.link, size)
        if not received:
            raise ConnectionResetError("the other side closed the connection")
        self.unread += received

    async def take(self, size: int) -> bytes:
        while len(self.unread) < size:
            await self.fill(1 << 18)
        taken = bytes(self.unread[:size])
        del self.unread[:size]
        return taken

    async def line(self) -> str:
        while (end := self.unread.find(b"\r\n")) < 0:
            await self.fill(4096)
        return (await self.take(end + 2)).decode().rstrip()

    async def head(self) -> Message:
        first, headers = await self.line(), {}
        while line := await self.line():
            name, value = line.split(":", 1)
            headers[name.lower()] = value.strip()
        return Message(first, headers)

    async def chunk(self) -> bytes:
        """The next chunk of a stream, or nothing at its end."""
        return (await self.take(int(await self.line(), 16) + 2))[:-2]

    async def rest(self, message: Message) -> Message:
        """Reads the body that belongs to this head."""
        chunks = [await self.take(int(message.headers.get("content-length", 0)))]
        while "transfer-encoding" in message.headers and (chunk := await self.chunk()):
            chunks.append(chunk)
        message.body = b"".join(chunks)
        return message

    async def receive(self) -> Message:
        return await self.rest(await self.head())

    def close(self) -> None:
        self.link.close()
