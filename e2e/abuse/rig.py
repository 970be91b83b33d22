"""What one test starts. It is stopped afterwards, and no gateway may have died or panicked."""

import asyncio
from collections.abc import Coroutine
from pathlib import Path
from typing import Self, TypeVar

from checks import ensure
from gateway import Gateway
from upstream import Handler, Upstream
from wire import answer

T = TypeVar("T")


class Rig:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.gateways: list[Gateway] = []
        self.tasks: list[asyncio.Task[object]] = []

    def spawn(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.tasks.append(task)
        return task

    def upstream(self, handler: Handler = lambda _: answer(), address: str = "127.0.0.1") -> Upstream:
        upstream = Upstream(handler, address)
        self.spawn(upstream.serve())
        return upstream

    async def gateway(self, manifests: str, *flags: str) -> Gateway:
        """The gateways of one test share their data folder."""
        file, log = (self.folder / f"{len(self.gateways)}.{kind}" for kind in ("yaml", "log"))
        file.write_text(manifests)
        gateway = Gateway(self.binary, file, self.folder / "data", log, flags)
        self.gateways.append(gateway)
        await gateway.started()
        return gateway

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        dead = [one for one in self.gateways if not one.is_killed and one.process.poll() is not None]
        for task in self.tasks:
            task.cancel()
        for gateway in self.gateways:
            gateway.kill()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        for gateway in self.gateways:
            gateway.hang_up()
        for gateway in self.gateways:
            log = gateway.log.read_text()
            ensure(gateway not in dead, f"the gateway died: {log[-1500:]}")
            ensure("panicked" not in log, log[log.find("panicked") :])
