"""A gateway with small limits under a cap on memory, and ways to load it."""

import asyncio
import resource
from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from checks import ensure, equal
from gateway import Gateway, api, policy
from rig import Rig
from upstream import Handler, Upstream
from wire import TEXT, Connection, Message, answer

T = TypeVar("T")

MIB = 1 << 20
LIMIT = 2 * MIB
FLAGS = ["--max-request-size=2MiB", "--max-result-size=2MiB", "--max-buffered-size=16MiB"]
# How far resident memory may grow: the buffers, the decoders' windows, copies and the allocator's slack.
GROWTH = 128 * MIB
# Where allocation fails. It counts address space that is only reserved, so it is far higher.
HARD_CAP = 3 << 30
LARGE = b" " * (LIMIT - 1000)
SHED = "503 overloaded"


@dataclass
class Scene:
    """The agent `bot` loads the policies `api` and `mcp`. The policy `calm` has an upstream of its own."""

    rig: Rig
    gateway: Gateway
    upstream: Upstream
    memory_at_rest: int
    probes: int = 0
    load: list[asyncio.Task[object]] = field(default_factory=list)

    async def probe(self, agent: str, name: str) -> str:
        self.probes += 1
        return (await self.gateway.call(api(f"GET /probe/{self.probes}", agent=agent, name=name))).summary()

    def start(self, calls: Iterable[Coroutine[None, None, T]]) -> list[asyncio.Task[T]]:
        tasks = [self.rig.spawn(call) for call in calls]
        self.load += tasks
        return tasks

    def flood(self, messages: Iterable[Message]) -> list[asyncio.Task[Message]]:
        return self.start(map(self.gateway.call, messages))

    async def leave_unread(self, messages: Iterable[Message]) -> list[tuple[Connection, Message]]:
        """Makes the calls in turn, and reads only the head of each reply."""
        replies = []
        for message in messages:
            connection = await self.gateway.connect(narrow=True)
            await connection.send(message)
            head = await connection.head()
            is_short = int(head.headers.get("content-length", LIMIT)) < 4096
            replies.append((connection, await connection.rest(head) if is_short else head))
        return replies

    async def stall_until_shed(self) -> None:
        """Takes all the room that `bot` is given, in uploads that never end."""
        while True:
            connection = await self.gateway.connect()
            await connection.write(api("PUT /a", b"never sent", {"expect": "100-continue"}).head())
            if (reply := await connection.receive()).status != 100:
                equal(outcomes([reply]), {SHED})
                return

    async def holds_and_recovers(self) -> None:
        """Another agent is served now, and the first one too once it has let go."""
        equal(await self.probe("other", "calm"), "200")
        for task in self.load:
            task.cancel()
        await asyncio.gather(*self.load, return_exceptions=True)
        self.gateway.hang_up()
        self.upstream.answering.set()
        # This takes most of what one agent may hold there, so it fails if much was never given back.
        while (await self.gateway.call(api("PUT /probe/large", LARGE, TEXT))).summary() == SHED:
            await asyncio.sleep(0.05)
        equal(await self.probe("bot", "api"), "200")
        grown = self.gateway.peak_memory() - self.memory_at_rest
        ensure(grown <= GROWTH, f"memory grew by {grown // MIB} MiB")


async def stage(
    rig: Rig, handler: Handler = lambda _: answer(), *flags: str, rule: Mapping[str, object] = {}
) -> Scene:
    def respond(received: Message) -> Message:
        if "/probe/large" in received.line:
            return answer(LARGE, TEXT)
        return answer() if "/probe/" in received.line else handler(received)

    upstream, calm = rig.upstream(respond), rig.upstream()
    # A debug build would spend the test on scanning results, and equal calls are not to count as loops.
    light = {"name": "light", "trusted": True, "loop": {"maxRepeats": 200}}
    own = [{"name": "own", **rule}] if rule else []
    manifests = (
        policy("api", upstream.url, {**light, "paths": ["/**"]}, *own)
        + policy("mcp", upstream.url, {**light, "tools": ["*"]})
        + policy("calm", calm.url)
    )
    gateway = await rig.gateway(manifests, *FLAGS, *flags)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (HARD_CAP, HARD_CAP))
    equal((await gateway.call(api("POST /warm", {"a": "up"}, name="calm"))).summary(), "200")
    return Scene(rig, gateway, upstream, gateway.peak_memory())


def outcomes(replies: Iterable[Message]) -> set[str]:
    """The kinds of reply. Each 503 must say when to come back."""
    kinds = set()
    for reply in replies:
        ensure(reply.status != 503 or int(reply.headers.get("retry-after", 0)) > 0, reply)
        kinds.add(reply.summary())
    return kinds


def finished(calls: Iterable[asyncio.Task[Message]]) -> list[Message]:
    return [call.result() for call in calls if call.done()]
