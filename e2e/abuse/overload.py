"""More than a gateway can take: it sheds the excess, keeps within its memory, and serves the others."""

import asyncio
import contextlib
import gzip
import socket
from collections.abc import AsyncIterator
from dataclasses import replace

from checks import ensure, equal, until
from gateway import api, envelope, request, tool
from rig import Rig
from scene import LARGE, LIMIT, MIB, SHED, finished, outcomes, stage
from wire import TEXT, Message, answer, event, events


async def endless(chunk: bytes) -> AsyncIterator[bytes]:
    while True:
        yield chunk
        await asyncio.sleep(0)


async def once(chunk: bytes) -> AsyncIterator[bytes]:
    yield chunk


async def test_slow_senders_are_shed(rig: Rig) -> None:
    scene = await stage(rig)

    async def upload() -> Message:
        connection = await scene.gateway.connect()
        with contextlib.suppress(ConnectionError):
            await connection.write(api("PUT /a", LARGE, TEXT).head() + LARGE[:-1])
        return await connection.receive()

    uploads = scene.start(upload() for _ in range(150))
    await until("all to be shed that do not fit", lambda: len(finished(uploads)) >= 147)
    equal(outcomes(finished(uploads)), {SHED})
    equal(scene.upstream.received, [])
    await scene.holds_and_recovers()


async def test_one_agent_cannot_fill_a_policy_that_others_use(rig: Rig) -> None:
    scene = await stage(rig)
    await scene.stall_until_shed()
    equal(await scene.probe("other", "api"), "200")
    await scene.holds_and_recovers()


async def test_one_agent_cannot_take_every_connection(rig: Rig) -> None:
    scene = await stage(rig, lambda _: answer(), "--max-connections=40")
    await scene.stall_until_shed()
    await scene.holds_and_recovers()


async def test_a_hung_upstream_leaves_room_for_other_policies(rig: Rig) -> None:
    scene = await stage(rig)
    scene.upstream.answering.clear()
    calls = scene.flood(api(f"GET /{n}", agent=agent) for n in range(300) for agent in ("bot", "other"))
    await until("each to hang or be shed", lambda: len(finished(calls)) + len(scene.upstream.received) == 600)
    equal(outcomes(finished(calls)), {SHED})
    equal([await scene.probe(agent, "calm") for agent in ("bot", "other")], ["200", "200"])
    scene.upstream.answering.set()
    served = [reply for reply in await asyncio.gather(*calls) if reply.status == 200]
    ensure(served, "no call that hung was answered in the end")
    await scene.holds_and_recovers()


async def test_many_large_bodies_arrive_whole_or_not_at_all(rig: Rig) -> None:
    scene = await stage(rig)
    body = LARGE[:MIB]
    scene.upstream.answering.clear()
    calls = scene.flood(api(f"PUT /{n}", body, TEXT) for n in range(200))
    await until("each to hang or be shed", lambda: len(finished(calls)) + len(scene.upstream.received) == 200)
    equal(outcomes(finished(calls)), {SHED})
    ensure(0 < len(scene.upstream.received) <= 6, f"{len(scene.upstream.received)} were let in")
    ensure(all(received.body == body for received in scene.upstream.received), "a body was damaged")
    await scene.holds_and_recovers()


async def test_a_client_that_sends_before_it_reads_learns_why_it_was_refused(rig: Rig) -> None:
    scene = await stage(rig)
    connection = await scene.gateway.connect()
    connection.link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
    await connection.send(api("PUT /a", LARGE * 2, TEXT))
    equal((await connection.receive()).summary(), "413 too_large")


async def test_slow_readers_are_shed(rig: Rig) -> None:
    scene = await stage(rig, lambda _: answer(LARGE, TEXT))
    replies = await scene.leave_unread(api(f"GET /{n}") for n in range(100))
    equal(outcomes(reply for _, reply in replies), {"200", SHED})
    connection, first = replies[0]
    ensure((await connection.rest(first)).body == LARGE, "the slow reader's body was damaged")
    await scene.holds_and_recovers()


async def test_slow_readers_of_a_streams_last_event_are_shed(rig: Rig) -> None:
    last = event({"jsonrpc": "2.0", "id": 1, "result": {"text": LARGE.decode()}})
    scene = await stage(rig, lambda _: events(once(last)))
    delivered = 0
    for n in range(12):
        [(connection, reply)] = await scene.leave_unread([tool({"n": n})])
        delivered += not reply.body and int(await connection.line(), 16) == len(last)
    ensure(0 < delivered <= 4, f"{delivered} results of 2 MiB wait for one agent, whose share is 8 MiB")
    await scene.holds_and_recovers()


async def test_slow_readers_of_results_that_are_stored_are_shed(rig: Rig) -> None:
    scene = await stage(rig, lambda _: answer(LARGE, TEXT))
    replies = await scene.leave_unread(envelope(f"{scene.upstream.url}/{n}", f"k{n}") for n in range(12))
    equal(outcomes(reply for _, reply in replies), {"200", SHED})
    # Such a call is shed before it runs, since its result must not be lost.
    equal(len(scene.upstream.received), sum(reply.status == 200 for _, reply in replies))
    await scene.holds_and_recovers()


async def test_slow_readers_of_one_replayed_result_are_shed(rig: Rig) -> None:
    scene = await stage(rig, lambda _: answer(LARGE, TEXT))
    message = envelope(f"{scene.upstream.url}/a", "k")
    equal((await scene.gateway.call(message)).status, 200)
    replies = await scene.leave_unread([message] * 12)
    equal((outcomes(reply for _, reply in replies), len(scene.upstream.received)), ({"200", SHED}, 1))
    await scene.holds_and_recovers()


async def test_endless_bodies_are_cut_off_in_both_directions(rig: Rig) -> None:
    piece = b"x" * 65536

    def respond(received: Message) -> Message:
        if "/body" in received.line:
            return replace(answer(headers=TEXT), stream=endless(piece))
        return events(endless(piece if "/event" in received.line else event(b" " * 65536)))

    scene = await stage(rig, respond)
    connection = await scene.gateway.connect()
    scene.start([connection.send(replace(api("PUT /a", headers=TEXT), stream=endless(piece)))])
    equal((await connection.receive()).summary(), "413 too_large")
    equal((await scene.gateway.call(api("GET /body"))).summary(), "502 upstream_error")
    for message in api("GET /event"), api("POST /many"), tool({}):
        body = (await scene.gateway.call(message)).body
        ensure(len(body) < LIMIT + 4096 and b"--max-result-size" in body[-1000:], body[-1000:])
    await until("the upstream to be hung up on", lambda: scene.upstream.cut == 4)
    await scene.holds_and_recovers()


async def test_a_listening_stream_outlasts_the_limits_and_waits_for_its_reader(rig: Rig) -> None:
    one = event(b" " * 65536)
    scene = await stage(rig, lambda _: events(endless(one)))
    await scene.leave_unread(api(f"GET /unread/{n}") for n in range(4))
    connection = await scene.gateway.connect()
    await connection.send(api("GET /read"))
    equal((await connection.head()).status, 200)
    for _ in range(10 * MIB // len(one)):
        equal(await connection.chunk(), one)
    await scene.holds_and_recovers()
    await until("the upstream to be hung up on", lambda: scene.upstream.cut == 5)


def zstd_bomb() -> bytes:
    """A frame with an 8 MiB window, whose 2,048 run-length blocks come to 256 MiB."""
    blocks = [((128 << 10) << 3 | 2 | (n == 2047)).to_bytes(3, "little") + b" " for n in range(2048)]
    return b"\x28\xb5\x2f\xfd\x00\x68" + b"".join(blocks)


BOMBS = {"gzip": gzip.compress(b" " * MIB) * 16, "zstd": zstd_bomb()}


async def test_compression_bombs_in_requests_are_refused(rig: Rig) -> None:
    scene = await stage(rig)
    bombs = [api("PUT /a", bomb, {**TEXT, "content-encoding": coding}) for coding, bomb in BOMBS.items()]
    for bomb in bombs:
        equal((await scene.gateway.call(bomb)).summary(), "413 too_large")
    equal(outcomes(await asyncio.gather(*scene.flood(bombs * 75))) - {"413 too_large", SHED}, set())
    equal(scene.upstream.received, [])
    await scene.holds_and_recovers()


async def test_compression_bombs_in_results_are_withheld(rig: Rig) -> None:
    def respond(received: Message) -> Message:
        coding = received.headers["x-coding"]
        return answer(BOMBS[coding], {**TEXT, "content-encoding": coding})

    scene = await stage(rig, respond)
    asks = [api("GET /a", headers={"x-coding": coding}) for coding in BOMBS]
    for ask in asks:
        reply = await scene.gateway.call(ask)
        ensure(reply.status == 502 and b"--max-result-size" in reply.body, reply)
    scene.upstream.answering.clear()
    calls = scene.flood(asks[:1] * 170)
    await until("each to hang or be shed", lambda: len(finished(calls)) + len(scene.upstream.received) == 172)
    scene.upstream.answering.set()
    equal(outcomes(await asyncio.gather(*calls)) - {"502 upstream_error", SHED}, set())
    await scene.holds_and_recovers()


async def test_thousands_of_idle_connections_cost_little(rig: Rig) -> None:
    scene = await stage(rig)
    first = await scene.gateway.connect()
    for n in range(3000):
        await (await scene.gateway.connect()).write(b"GET /health HTTP/1.1\r\nx-slow: " if n % 2 else b"")
    equal(await scene.probe("bot", "api"), "200")
    await first.send(request("GET /health"))
    equal((await first.receive()).status, 200)
    await scene.holds_and_recovers()


async def test_strangers_hold_no_more_than_the_limit_of_headers_each(rig: Rig) -> None:
    scene = await stage(rig)
    too_long = await scene.gateway.connect()
    await too_long.send(request("GET /health", headers={"x-long": "a" * (33 << 10)}))
    equal((await too_long.receive()).status, 431)
    for _ in range(2500):
        await (await scene.gateway.connect()).write(b"GET /health HTTP/1.1\r\nx-slow: " + b"a" * (31 << 10))
    await scene.holds_and_recovers()


async def test_idle_strangers_make_way_at_the_connection_limit(rig: Rig) -> None:
    scene = await stage(rig, lambda _: answer(), "--max-connections=100")
    scene.upstream.answering.clear()
    [running] = scene.flood([api("GET /a")])
    await until("the call to run", lambda: scene.upstream.received)
    strangers = [await scene.gateway.connect() for _ in range(110)]
    for stranger in strangers[::2]:
        await stranger.write(b"GET /health HTTP/1.1\r\nx-slow: ")
    for stranger in strangers[:90]:
        with contextlib.suppress(ConnectionError):
            await stranger.fill(1)
        equal(stranger.unread, b"")
    while (reply := await scene.gateway.call(api("GET /a", agent="other", name="calm"))).status != 200:
        equal(outcomes([reply]), {SHED})
    scene.upstream.answering.set()
    equal((await running).summary(), "200")
    await scene.holds_and_recovers()


async def test_an_expression_with_too_many_steps_blocks_its_call(rig: Rig) -> None:
    cubic = "args.a.all(x, args.a.all(y, args.a.all(z, x + y + z >= 0)))"
    scene = await stage(rig, rule={"paths": ["/costly"], "constraints": [cubic]})
    equal((await scene.gateway.call(api("POST /costly", {"a": [1] * 5}))).summary(), "200")
    reply = await scene.gateway.call(api("POST /costly", {"a": [1] * 5000}))
    ensure(reply.summary() == "403 constraint" and b"steps" in reply.body, reply)
    equal(len(scene.upstream.received), 1)
    await scene.holds_and_recovers()


async def test_costly_expressions_do_not_hold_up_other_agents(rig: Rig) -> None:
    # Few iterations, each of which searches a whole list.
    rule = {"paths": ["/costly"], "constraints": ["args.a.all(x, !(x in args.b))"]}
    scene = await stage(rig, rule=rule)
    calls = scene.flood([api("POST /costly", {"a": [1] * 15_000, "b": [2] * 15_000})] * 2)
    # An order of events: with both workers taken, these could only follow a costly call.
    for _ in range(20):
        equal(await scene.probe("other", "calm"), "200")
    equal(outcomes(finished(calls)) - {"403 constraint"}, set(), "of costly calls, before 20 cheap ones")
