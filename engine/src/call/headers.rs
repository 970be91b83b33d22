//! Which headers belong to a call, and which only to its journey.

use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName};
use mime::Mime;

use crate::json::framed;

/// Whether a header concerns one connection only.
fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
    )
}

/// Whether a request header would let the upstream route the request somewhere other than what was judged.
pub fn reroutes(name: &str) -> bool {
    matches!(
        name,
        "host" | "forwarded" | "x-http-method-override" | "x-http-method" | "x-method-override" | "x-original-url"
            | "x-original-uri" | "x-original-method" | "x-rewrite-url" | "x-host" | "proxy"
    ) || name.starts_with("x-forwarded-")
        // CGI-style servers read `_` as `-`.
        || name.contains('_') && reroutes(&name.replace('_', "-"))
}

/// Whether it does that, or is the gateway's to set or read.
fn stays_at_the_gateway(name: &str) -> bool {
    matches!(
        name,
        "authorization"
            | "x-api-key"
            | "agent-key"
            | "agent-intent"
            | "agent-session"
            | "agent-task"
            | "toolgate-policy"
            | "content-length"
            | "accept-encoding"
            | "expect"
            | "x-real-ip"
    ) || reroutes(name)
        || name.contains('_') && stays_at_the_gateway(&name.replace('_', "-"))
}

/// Whether a header may differ between two sendings of the same call.
fn is_incidental(name: &str) -> bool {
    const STARTS: [&str; 8] =
        ["x-b3-", "x-stainless-", "x-datadog-", "x-envoy-", "amz-sdk-", "sec-fetch-", "l5d-", "traceparent"];
    const ENDS: [&str; 12] = [
        "idempotency-key",
        "request-id",
        "requestid",
        "correlation-id",
        "user-agent",
        "-telemetry",
        "retry-count",
        "retry-attempt",
        "trace",
        "trace-id",
        "trace-context",
        "tracestate",
    ];
    matches!(
        name,
        "accept"
            | "accept-language"
            | "baggage"
            | "b3"
            | "content-encoding"
            | "content-type"
            | "date"
            | "last-event-id"
            | "mcp-protocol-version"
            | "mcp-session-id"
            | "mcp-method"
            | "mcp-name"
            | "newrelic"
            | "via"
    ) || STARTS.iter().any(|start| name.starts_with(start))
        || ENDS.iter().any(|end| name.ends_with(end))
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let listed = |name: &str| {
        let lists = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
        lists.flat_map(|list| list.split(',')).any(|entry| entry.trim().eq_ignore_ascii_case(name))
    };
    let has_list = headers.contains_key(CONNECTION);
    let goes = |name: &&HeaderName| {
        is_hop_by_hop(name.as_str()) || unwanted(name.as_str()) || has_list && listed(name.as_str())
    };
    for name in headers.keys().filter(goes).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Leaves the request headers that go to the upstream.
pub fn keep_forwarded(headers: &mut HeaderMap) {
    remove_where(headers, stays_at_the_gateway);
}

/// Leaves the reply headers that go to the agent.
pub fn keep_returned(headers: &mut HeaderMap) {
    remove_where(headers, |name| matches!(name, "x-proxy-status" | "x-idempotency-status" | "alt-svc"));
}

/// The parsed `Content-Type`. HTTP allows spaces round `;`, and the parser does not.
pub fn content_type(headers: &HeaderMap) -> Option<Mime> {
    let text = headers.get(CONTENT_TYPE)?.to_str().ok()?;
    text.parse()
        .or_else(|_| {
            text.split(';')
                .map(str::trim)
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(";")
                .parse()
        })
        .ok()
}

/// Each header once, with repeated values joined.
pub fn joined(headers: &HeaderMap) -> impl Iterator<Item = (&str, String)> {
    headers.keys().map(|name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        (name.as_str(), values.collect::<Vec<_>>().join(", "))
    })
}

/// Any other header counts, since one such as `Stripe-Account` changes what a call does.
pub(super) fn identity(headers: &HeaderMap, sink: &mut impl FnMut(&[u8])) {
    let mut counted: Vec<_> = headers.iter().filter(|(name, _)| !is_incidental(name.as_str())).collect();
    counted.sort_by_key(|(name, _)| name.as_str());
    for (name, value) in counted {
        framed(b'h', name.as_str().as_bytes(), sink);
        framed(b'v', value.as_bytes(), sink);
    }
}

/// Feeds `sink` the media type, which decides how a server reads the same bytes.
pub(super) fn media_type(headers: &HeaderMap, sink: &mut impl FnMut(&[u8])) {
    let given = headers.get(CONTENT_TYPE).map_or(b"".as_slice(), |kind| kind.as_bytes());
    framed(
        b't',
        &given.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii().to_ascii_lowercase(),
        sink,
    );
}

/// Feeds `sink` an unparsed body, less the multipart boundary that clients draw at random.
pub(super) fn without_boundary(headers: &HeaderMap, body: &[u8], sink: &mut impl FnMut(&[u8])) {
    let kind = content_type(headers);
    let mut rest = body;
    if let Some(boundary) = kind.as_ref().and_then(|kind| kind.get_param(mime::BOUNDARY)) {
        let delimiter = format!("--{boundary}");
        let finder = memchr::memmem::Finder::new(&delimiter);
        while let Some((part, after)) = finder.find(rest).map(|at| rest.split_at(at)) {
            framed(b'b', part, sink);
            rest = after.get(delimiter.len()..).unwrap_or_default();
        }
    }
    framed(b'b', rest, sink);
}
