"""A loopback server that answers as a test says, and remembers what it received."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from wire import Connection, Message

Handler = Callable[[Message], Message]


class Upstream:
    def __init__(self, handler: Handler, address: str) -> None:
        self.handler = handler
        self.listener = socket.create_server((address, 0), backlog=1024)
        self.listener.setblocking(False)
        self.port: int = self.listener.getsockname()[1]
        self.host = f"{address}:{self.port}"
        self.url = f"http://{self.host}"
        self.received: list[Message] = []
        # How many answers the gateway hung up on.
        self.cut = 0
        # Clear it to make the server hang.
        self.answering = asyncio.Event()
        self.answering.set()

    async def serve(self) -> None:
        with self.listener:
            async with asyncio.TaskGroup() as conversations:
                while True:
                    link, _ = await asyncio.get_running_loop().sock_accept(self.listener)
                    conversations.create_task(self.converse(Connection(link)))

    async def converse(self, connection: Connection) -> None:
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            while True:
                request = await connection.receive()
                self.received.append(request)
                await self.answering.wait()
                try:
                    await connection.send(self.handler(request))
                except ConnectionError:
                    self.cut += 1
                    return
