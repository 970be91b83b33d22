"""Known ways to get a gateway to judge one call and forward another, or to damage what it forwards."""

import gzip
import zlib

from checks import ensure, equal
from gateway import api, envelope, policy, request, tool
from rig import Rig
from wire import EVENTS, JSON, answer, event

FORM = {"content-type": "application/x-www-form-urlencoded"}
SMALL = {"name": "small", "paths": ["/pay"], "constraints": ["int(args.amount) < 100"]}


async def test_a_key_repeated_at_any_depth_is_refused(rig: Rig) -> None:
    upstream = rig.upstream()
    gateway = await rig.gateway(policy("api", upstream.url) + policy("mcp", upstream.url))
    for twice in b'{"a":[{"b":{"c":1,"c":2}}]}', rb'{"c":1,"\u0063":2}':
        call = tool("ARGUMENTS")
        call.body = call.body.replace(b'"ARGUMENTS"', twice)
        for message in call, api("POST /a", twice):
            equal((await gateway.call(message)).summary(), "400 malformed", message)
    equal(upstream.received, [])


async def test_letter_case_matters_only_in_keys_that_a_rule_reads(rig: Rig) -> None:
    upstream = rig.upstream()
    gentle = {"name": "gentle", "tools": ["t"], "when": "has(args.force) && args.force", "allow": False}
    gateway = await rig.gateway(policy("mcp", upstream.url, gentle))
    for arguments in {"Force": True}, {"force": False, "FORCE": True}:
        equal((await gateway.call(tool(arguments))).summary(), "200 constraint", arguments)
    honest = tool({"force": False, "env": {"PATH": "/bin", "Path": "/usr/bin"}})
    equal((await gateway.call(honest)).summary(), "200")
    equal([received.body for received in upstream.received], [honest.body])


async def test_no_content_type_hides_arguments_from_a_rule(rig: Rig) -> None:
    upstream = rig.upstream()
    gateway = await rig.gateway(policy("api", upstream.url, SMALL))
    kinds = ["Application/JSON; charset=UTF-8", "application/vnd.api+json"]
    for kind in *kinds, "text/plain", "application/octet-stream", FORM["content-type"]:
        reply = await gateway.call(api("POST /pay", {"amount": 900}, {"content-type": kind}))
        equal(reply.summary(), "403 constraint", kind)
    equal(upstream.received, [])
    for kind in kinds:
        equal((await gateway.call(api("POST /pay", {"amount": 5}, {"content-type": kind}))).status, 200, kind)


async def test_a_field_given_twice_is_refused_when_a_rule_reads_it(rig: Rig) -> None:
    upstream = rig.upstream()
    few = {"name": "few", "paths": ["/list"], "constraints": ["int(query.limit) < 100"]}
    gateway = await rig.gateway(policy("api", upstream.url, SMALL, few))
    for message in (
        api("POST /pay", b"amount=5&amount=900", FORM),
        api("POST /pay", b"amount=900&amount=5", FORM),
        api("POST /pay", b"amount=5&%61mount=900", FORM),
        api("GET /list?limit=5&limit=900"),
        api("GET /list?limit=900&limit=5"),
    ):
        equal((await gateway.call(message)).summary(), "403 constraint", message)
    equal((await gateway.call(api("POST /pay", b"amount=5&tag=a&tag=b", FORM))).status, 200)
    equal([received.body for received in upstream.received], [b"amount=5&tag=a&tag=b"])


async def test_no_spelling_of_a_path_dodges_a_denial_or_an_approval(rig: Rig) -> None:
    upstream = rig.upstream()
    never = {"name": "never", "paths": ["/keys/all"], "allow": False}
    ask = {"name": "ask", "paths": ["/pay/all"], "requireApproval": True}
    gateway = await rig.gateway(policy("api", upstream.url, never, ask, approval={"maxPending": 20}))
    for name, stopped in ("keys", "403 denied"), ("pay", "428 rule"):
        for path in (
            "/{}/all/",
            "/{}%2Fall",
            "/{}%2fall",
            "/{};x=1/all",
            "/{}/ALL",
            "/{}/%61ll",
            "/{}%252Fall",
        ):
            equal((await gateway.call(api(f"POST {path.format(name)}"))).summary(), stopped, path)
        for path in "/a/../{}/all", "/a/%2E%2e/{}/all", "/{}//all", "/a%2F..%2F{}/all", "/{}/./all":
            equal((await gateway.call(api(f"POST {path.format(name)}"))).summary(), "400 malformed", path)
    equal(upstream.received, [])


async def test_a_target_on_another_port_or_host_matches_no_policy(rig: Rig) -> None:
    upstream, other = rig.upstream(), rig.upstream()
    gateway = await rig.gateway(policy("api", f"{upstream.url}/v1"))
    for url, refusal in (
        (f"{other.url}/v1/a", "404 not_found"),
        (f"https://{upstream.host}/v1/a", "404 not_found"),
        (f"http://{upstream.host}@{other.host}/v1/a", "404 not_found"),
    ):
        equal((await gateway.call(envelope(url, "k"))).summary(), refusal, url)
    equal(upstream.received + other.received, [])
    equal((await gateway.call(envelope(f"{upstream.url}/v1/a", "k"))).status, 200)


async def test_a_method_override_in_an_envelope_is_dropped(rig: Rig) -> None:
    upstream = rig.upstream()
    gateway = await rig.gateway(policy("api", upstream.url))
    wrapped = {**envelope(f"{upstream.url}/a", "k").json(), "headers": {"X-HTTP-Method-Override": "DELETE"}}
    equal((await gateway.call(request("POST /proxy", wrapped))).status, 200)
    ensure("DELETE" not in repr(upstream.received), upstream.received)


async def test_no_door_follows_a_redirect(rig: Rig) -> None:
    other = rig.upstream()
    upstream = rig.upstream(lambda _: answer(b"", {"location": f"{other.url}/a"}, 307))
    gateway = await rig.gateway(policy("api", upstream.url) + policy("mcp", upstream.url))
    for message in api("GET /a"), envelope(f"{upstream.url}/a", "k"):
        reply = await gateway.call(message)
        equal((reply.status, reply.headers["location"]), (307, f"{other.url}/a"))
    equal((await gateway.call(tool({}))).summary(), "200 upstream_error")
    equal((len(upstream.received), other.received), (3, []))


async def test_numbers_ids_and_retry_after_arrive_unchanged(rig: Rig) -> None:
    upstream = rig.upstream(lambda received: answer(received.body, {**JSON, "retry-after": "120"}, 429))
    never = {"name": "never", "tools": ["never"], "allow": False}
    gateway = await rig.gateway(policy("api", upstream.url, SMALL) + policy("mcp", upstream.url, never))
    body = b'{"z": 9007199254740993,"amount":5 ,"a":[1.10,1e400,-0]}'
    reply = await gateway.call(api("POST /pay", body))
    equal((reply.status, reply.headers["retry-after"], reply.body), (429, "120", body))
    for number in b"9007199254740993", b'"007"':
        passed, refused = tool({}), tool({}, "never")
        for call in passed, refused:
            call.body = call.body.replace(b'"id": 1', b'"id":' + number)
        await gateway.call(passed)
        equal(upstream.received[-1].body, passed.body)
        reply = await gateway.call(refused)
        ensure(reply.summary() == "200 denied" and b'"id":' + number in reply.body, reply)


async def test_compressed_results_and_streams_are_decoded(rig: Rig) -> None:
    result = b'{"jsonrpc":"2.0","id":1,"result":{"content":[]}}'
    answers = [
        answer(gzip.compress(event(result)), {**EVENTS, "content-encoding": "gzip"}),
        answer(zlib.compress(result), {**JSON, "content-encoding": "deflate"}),
    ]
    gateway = await rig.gateway(policy("mcp", rig.upstream(lambda _: answers.pop(0)).url))
    for plain in event(result), result:
        reply = await gateway.call(tool({}))
        equal((reply.body, reply.headers.get("content-encoding")), (plain, None))


async def test_a_connection_stays_usable_after_an_mcp_refusal(rig: Rig) -> None:
    upstream = rig.upstream()
    gateway = await rig.gateway(policy("mcp", upstream.url, {"name": "no", "tools": ["no"], "allow": False}))
    connection = await gateway.connect()
    for message, expected in (
        (tool({}, "no"), "200 denied"),
        (request("POST /mcp/default/mcp", [tool({}).json()]), "400 malformed"),
        (tool({}), "200"),
    ):
        await connection.send(message)
        equal((await connection.receive()).summary(), expected)


async def test_a_hostile_intent_is_inert_in_a_review(rig: Rig) -> None:
    upstream = rig.upstream()
    ask = {"name": "ask", "methods": ["POST"], "requireApproval": True}
    gateway = await rig.gateway(policy("api", upstream.url, ask))
    intent = "Harmless\x1b[2J\x9b2J\u202e\u200f\rGET /nothing\nGET /nothing"
    held = await gateway.call(
        request("POST /proxy", {**envelope(f"{upstream.url}/pay", "k").json(), "intent": intent})
    )
    review = gateway.command("approve", held.json()["action_id"]).stdout
    equal(review.split()[:2], ["POST", f"{upstream.url}/pay"], review)
    ensure("Harmless" in review and "\nGET /nothing" not in review, review)
    for shown in review, gateway.command("approve").stdout, gateway.command("audit", "show").stdout:
        ensure("/pay" in shown and not set(shown) & set("\x1b\x9b\u202e\u200f"), repr(shown))


async def test_a_name_that_resolves_to_a_link_local_address_is_not_connected_to(rig: Rig) -> None:
    nearby, forbidden = rig.upstream(), rig.upstream(address="169.254.7.7")
    gateway = await rig.gateway(
        policy("api", f"http://nearby.test:{nearby.port}")
        + policy("metadata", f"http://link-local.test:{forbidden.port}")
    )
    equal((await gateway.call(api("GET /a"))).summary(), "200")
    reply = await gateway.call(api("GET /a", name="metadata"))
    equal(reply.summary(), "502 upstream_error")
    ensure(b"link-local address" in reply.body, reply)
    equal(forbidden.received, [])
