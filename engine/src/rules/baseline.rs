//! Applying baselines to a call. They see nothing that a team's policy can choose: the path is the
//! upstream's whole path, the agent is its identity, and the protocol is what the call looks like.

use std::sync::Arc;

use super::glob::Fit;
use super::{Rule, Scope, Terms, readings};
use crate::call::mcp::Feature;
use crate::call::{Call, Path, Payload, Target, form};
use crate::json::Json;
use crate::policy::{Baseline, Caller, Policy};
use crate::text::fold_case;
use crate::verdict::{Findings, Hold, Reason, Refusal};

const MCP_WORK: [&str; 4] = ["tools/call", "prompts/get", "resources/read", "resources/subscribe"];

/// Adds the baselines' blocks and holds to `findings`, also in Shadow mode, and answers the rules that
/// matched. `wire_method` is the HTTP method that the upstream will get.
pub fn apply<'b>(
    baselines: &'b [Arc<Baseline>],
    policy: &Policy,
    caller: &Caller,
    call: &Call,
    wire_method: &str,
    findings: &mut Findings,
) -> Vec<&'b Arc<str>> {
    let mut matched = Vec::new();
    if baselines.is_empty() {
        return matched;
    }
    let (caller, url) = (&caller.unlabelled(), &policy.upstream.url);
    let whole_path = match call.path().filter(|path| !path.raw.is_empty()) {
        Some(path) => [policy.upstream.base_path(), path.raw].concat(),
        None => url.path().to_owned(),
    };
    for baseline in baselines {
        let mut own = Findings::new(baseline.shadow);
        let mut judge = |view: Result<Call, Refusal>, chosen: &dyn Fn(&Rule) -> bool| {
            let mut rules = baseline.rules.iter().filter(|rule| chosen(rule)).peekable();
            match view {
                _ if rules.peek().is_none() => {}
                Ok(view) => restrict(rules, caller, &view, &mut matched, &mut own),
                Err(unreadable) => own.block(unreadable, false),
            }
        };
        let at_whole_path = Path::parse(&whole_path).map(|path| call.retargeted(Target::Http(path)));
        if call.path().is_some() {
            judge(at_whole_path, &|_| true);
            // A team could call an MCP server an HTTP API.
            if let Some(message) = as_mcp(call) {
                judge(message, &|rule| !rule.selector.for_http);
            }
        } else {
            judge(Ok(call.retargeted(call.target.clone())), &|_| true);
            // Or the reverse. A rule on methods alone would stop all of MCP, so it meets only a DELETE
            // that ends no session.
            let deletes = wire_method == "DELETE" && !call.headers.contains_key("mcp-session-id");
            let on_the_wire = at_whole_path.and_then(|view| {
                let payload = if let Payload::Message(message) = call.payload {
                    Payload::Json(message.clone())
                } else {
                    Payload::Empty
                };
                Ok(Call {
                    method: wire_method,
                    query: form(url.query().unwrap_or_default().as_bytes())?,
                    payload,
                    ..view
                })
            });
            judge(on_the_wire, &|rule| rule.selector.paths.is_some() || deletes && rule.selector.for_http);
            if call.mentions().any(|(feature, name)| denies(baseline, caller, feature, name)) {
                own.block(Refusal::new(Reason::Denied, "a baseline forbids it"), false);
            }
        }
        for hold in std::mem::take(&mut own.holds) {
            match call.is_work() {
                true => own.holds.push(Hold { baseline: Some(baseline.key.clone()), ..hold }),
                false => own.block(
                    Refusal::new(Reason::Denied, format!("{}, and this cannot wait", hold.message)),
                    false,
                ),
            }
        }
        findings.impose(own);
    }
    matched
}

/// Whether a baseline forbids an entry of a list whatever its arguments.
pub fn hides(baselines: &[Arc<Baseline>], caller: &Caller, feature: Feature, name: &str) -> bool {
    baselines.iter().any(|baseline| !baseline.shadow && denies(baseline, &caller.unlabelled(), feature, name))
}

fn denies(baseline: &Baseline, caller: &Caller, feature: Feature, name: &str) -> bool {
    let target = Target::Mcp(feature, name);
    let readings = readings(&target);
    let mut denials = baseline.rules.iter().filter(|rule| !rule.allow && rule.is_unconditional());
    denials.any(|rule| rule.selector.fit(caller, "", &target, &readings) != Fit::None)
}

fn restrict<'b>(
    rules: impl Iterator<Item = &'b Rule>,
    caller: &Caller,
    call: &Call,
    matched: &mut Vec<&'b Arc<str>>,
    findings: &mut Findings,
) {
    let mut terms = Terms::default();
    super::apply_each(rules, &mut Scope::new(call, caller), &mut terms, findings, |_, _| {});
    matched.extend(terms.matched);
}

/// In any encoding, and with any escapes.
fn may_be_json_rpc(body: &[u8]) -> bool {
    let text = || body.iter().copied().filter(|byte| *byte > b' ' && byte.is_ascii());
    matches!(text().next(), Some(b'{' | b'[')) && {
        let text: Vec<_> = text().collect();
        [b"jsonrpc".as_slice(), b"tools/call", b"\\u006", b"\\u007"]
            .iter()
            .any(|sign| memchr::memmem::find(&text, sign).is_some())
    }
}

/// The MCP call in an HTTP body, if it holds one.
fn as_mcp<'a>(call: &'a Call) -> Option<Result<Call<'a>, Refusal>> {
    let asks_for_work = |message: &Json| {
        let mut methods = message.members().iter().filter(|(key, _)| fold_case(key) == "method");
        methods.any(|(_, method)| method.as_str().is_some_and(|method| MCP_WORK.contains(&method)))
    };
    match &call.payload {
        Payload::Json(json) if asks_for_work(json) || json.items().iter().any(asks_for_work) => {
            Some(Call::mcp(Some(json), call.headers, call.body))
        }
        // JSON that cannot be read in one way only, such as with a repeated key.
        Payload::Opaque if may_be_json_rpc(call.body) => {
            Some(Err(Refusal::malformed("the body looks like JSON-RPC, and a baseline cannot read it")))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Request, caller, policy, resolve};

    const RULES: &str = "baseline: true\nrules:
- {name: admin, paths: ['/v1/admin/**'], allow: false}
- {name: deletes, methods: [DELETE], requireApproval: true}
- {name: drops, tools: ['drop_*'], allow: false}
- {name: bots, tools: [deploy], agents: ['team/*'], constraints: ['args.n < 3']}";

    fn judged(upstream: &str, request: &Request, wire_method: &str) -> String {
        let baseline = Arc::new(Baseline::compile(&resolve(RULES, None).config.unwrap()).ok().unwrap());
        let team = policy(&format!(
            "{{upstream: {{{upstream}}}, mode: Shadow, agents: [{{serviceAccount: bot, name: renamed}}]}}"
        ));
        let mut findings = Findings::new(true);
        request.with_call(|call| {
            apply(&[baseline], &team, &caller(&team), call, wire_method, &mut findings).len()
        });
        let blocked = findings
            .block
            .map(|refusal| refusal.rule.map_or(refusal.reason.name().into(), |rule| rule.to_string()));
        blocked
            .or(findings.holds.pop().map(|hold| format!("held by {}", hold.baseline.unwrap())))
            .unwrap_or_default()
    }

    #[test]
    fn no_choice_of_url_protocol_name_or_mode_gets_round_a_baseline() {
        let (http, mcp) = ("protocol: HTTP, url: 'http://h/v1/admin'", "protocol: MCP, url: 'http://h/mcp'");
        let (root, posing) =
            ("protocol: HTTP, url: 'http://h'", "protocol: MCP, url: 'http://h/v1/admin/users'");
        let drop = r#"{"id":1,"method":"tools/call","params":{"name":"drop_all"}}"#;
        for (upstream, request, wire_method, expected) in [
            (http, Request::http("GET /users", ""), "GET", "p/admin"),
            (http, Request::http("GET ", ""), "GET", "p/admin"),
            (root, Request::http("GET /v1/Admin/", ""), "GET", "p/admin"),
            (root, Request::http("GET /v1/users", ""), "GET", ""),
            (root, Request::http("DELETE /v1/users", ""), "DELETE", "held by team/p"),
            (root, Request::http("POST /mcp", drop), "POST", "p/drops"),
            (
                root,
                Request::http("POST /mcp", &format!("[{drop}]")).header("content-type", "application/json"),
                "POST",
                "malformed",
            ),
            (
                root,
                Request::http("POST /mcp", &format!("\u{feff}{drop}")).header("content-type", "text/plain"),
                "POST",
                "malformed",
            ),
            (mcp, Request::mcp(drop), "POST", "p/drops"),
            (mcp, Request::tool("read", "{}"), "POST", ""),
            (mcp, Request::tool("deploy", r#"{"n":5}"#), "POST", "p/bots"),
            (posing, Request::tool("read", "{}"), "POST", "p/admin"),
        ] {
            assert_eq!(judged(upstream, &request, wire_method), expected, "{upstream}");
        }
    }

    #[test]
    fn a_baseline_can_do_nothing_but_restrict() {
        for (spec, field) in [
            ("rules: [{name: r, tools: [a]}]", "spec.rules[0]"),
            ("rules: [{name: r, tools: [a], allow: false, trusted: true}]", "spec.rules[0].trusted"),
            ("failClosed: false", "spec.failClosed"),
            ("upstream: {protocol: HTTP, url: 'http://h'}", "spec.upstream"),
        ] {
            let problems = resolve(&format!("baseline: true\n{spec}"), None).problems;
            assert_eq!(problems.iter().map(|problem| &problem.field).collect::<Vec<_>>(), [field]);
        }
    }
}
