"""Known ways for an audit log to fork, or to lose events unnoticed."""

import asyncio
import json
from pathlib import Path

from checks import ensure, equal, until
from gateway import Gateway, api, policy
from rig import Rig


def verified_events(gateway: Gateway) -> list[dict[str, object]]:
    verified = gateway.command("audit", "verify")
    equal(verified.returncode, 0, verified.stdout)
    return [json.loads(line) for line in gateway.command("audit", "show", "-o", "json").stdout.splitlines()]


def segment(gateway: Gateway) -> Path:
    [only] = gateway.data.glob("audit/chain*[0-9].jsonl")
    return only


async def test_concurrent_writers_do_not_fork_the_log(rig: Rig) -> None:
    manifests = policy("api", rig.upstream().url)
    gateways = [await rig.gateway(manifests) for _ in range(2)]
    replies = await asyncio.gather(*(gateways[n % 2].call(api(f"GET /call-{n}")) for n in range(100)))
    equal({reply.status for reply in replies}, {200})
    for gateway in gateways:
        gateway.kill()
    calls = [json.dumps(event["call"]) for event in verified_events(gateways[0])]
    equal((len(calls), len(set(calls))), (100, 100))


async def test_a_torn_last_line_is_removed_and_recorded(rig: Rig) -> None:
    manifests = policy("api", rig.upstream().url)
    crashed = await rig.gateway(manifests)
    await crashed.call(api("GET /before"))
    crashed.kill()
    with segment(crashed).open("ab") as log:
        log.write(b'{"v":1,"seq":2,"ti')
    restarted = await rig.gateway(manifests)
    await restarted.call(api("GET /after"))
    before, notice, after = map(json.dumps, verified_events(restarted))
    ensure("/before" in before and "unfinished last line" in notice and "/after" in after, notice)


async def test_a_log_that_was_cut_short_is_reported_even_after_a_restart(rig: Rig) -> None:
    manifests = policy("api", rig.upstream().url)
    gateway = await rig.gateway(manifests)
    for n in range(3):
        await gateway.call(api(f"GET /{n}"))
    gateway.process.terminate()
    await until("the gateway to stop", lambda: gateway.process.poll() is not None)
    gateway.kill()
    equal(len(verified_events(gateway)), 3)
    log = segment(gateway)
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))
    reports = [gateway.command("audit", "verify")]
    equal((await (await rig.gateway(manifests)).call(api("GET /after"))).status, 200)
    for report in *reports, gateway.command("audit", "verify"):
        ensure(report.returncode and "not whole" in report.stdout, report.stdout)
