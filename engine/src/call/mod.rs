//! A call as the checks see it, whichever door it came through.

pub mod headers;
pub mod mcp;
mod path;
mod payload;

use http::HeaderMap;
pub use path::Path;
pub(crate) use path::fully_decoded;
pub use payload::{Payload, form};

use toolgate_crds::Tier;

use crate::json::{Json, canonical_members, framed};
use crate::scan::Detector;
use crate::verdict::Refusal;

/// One request from an agent. It borrows from the bytes that will be forwarded.
#[derive(Debug)]
pub struct Call<'a> {
    /// The HTTP method, or the MCP method.
    pub method: &'a str,
    /// What is called.
    pub target: Target<'a>,
    /// The query as written, without its `?`.
    pub raw_query: &'a str,
    /// The query's fields.
    pub query: Json<'a>,
    /// The headers that will be forwarded.
    pub headers: &'a HeaderMap,
    /// The body, decompressed.
    pub body: &'a [u8],
    /// The body, parsed.
    pub payload: Payload<'a>,
    /// What the agent says the call is for.
    pub intent: Option<&'a str>,
    /// The conversation, if the agent's host named one.
    pub session: Option<&'a str>,
    /// What the user asked of the agent, if its host says.
    pub task: Option<&'a str>,
    /// Set if it is read back from the audit log, which does not keep all of a call.
    pub gaps: Option<Gaps>,
}

/// What an audit event lacks of its call, beside the headers.
#[derive(Clone, Copy, Debug)]
pub struct Gaps {
    /// Whether some values are masked.
    pub masked: bool,
    /// Whether some are shortened or left out.
    pub cut: bool,
}

impl Gaps {
    /// Whether this text may not be what was sent.
    pub(crate) fn hide(self, text: &str) -> bool {
        static MASK: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| crate::text::builtin(r"\[[A-Za-z_-][A-Za-z0-9_-]*\]"));
        self.cut && text.contains('…') || self.masked && MASK.is_match(text)
    }
}

/// What rules select by.
#[derive(Clone, Debug)]
pub enum Target<'a> {
    /// A path below the upstream's URL.
    Http(Path<'a>),
    /// An MCP tool, resource or prompt.
    Mcp(mcp::Feature, &'a str),
    /// MCP's own traffic: handshakes, lists, pings, polls and answers to the server.
    Protocol,
    /// An MCP method that the gateway does not know, and so cannot judge.
    Unknown,
}

impl<'a> Call<'a> {
    /// Reads an HTTP request, refusing one that a server could take for another.
    pub fn http(
        method: &'a str,
        path: &'a str,
        raw_query: &'a str,
        headers: &'a HeaderMap,
        body: &'a [u8],
        max_depth: usize,
    ) -> Result<Self, Refusal> {
        if !method.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
            || ["CONNECT", "TRACE", "TRACK"].contains(&method)
        {
            return Err(Refusal::malformed("the method must be upper case, and not CONNECT or TRACE"));
        }
        let call = Self {
            method,
            target: Target::Http(Path::parse(path)?),
            raw_query,
            query: form(raw_query.as_bytes())?,
            headers,
            body,
            payload: Payload::parse(headers, body, max_depth)?,
            intent: None,
            session: None,
            task: None,
            gaps: None,
        };
        let hidden = matches!(call.payload, Payload::Opaque) && payload::names_a_method(headers, body);
        if hidden
            || [Some(&call.query), call.args()].into_iter().flatten().any(|fields| overrides(fields, method))
        {
            return Err(Refusal::malformed(
                "`_method` makes some servers run another method; send the real one",
            ));
        }
        Ok(call)
    }

    /// The same call, made to something else.
    pub(crate) fn retargeted(&self, target: Target<'a>) -> Self {
        Self { target, query: self.query.clone(), payload: self.payload.clone(), ..*self }
    }

    /// The tool, or the method and path, in a few words. It is masked before it is cut.
    pub fn label(&self, detector: Option<Detector>) -> String {
        let named = self.name().or(self.path().map(|path| path.raw)).unwrap_or(self.method);
        let masked = detector.map_or(named.into(), |detector| detector.mask("", named));
        let short = crate::text::shorten(&masked, 60);
        if self.path().is_some() { [self.method, " ", &short].concat() } else { short.into_owned() }
    }

    /// The tool's arguments, or the JSON or form body.
    pub fn args(&self) -> Option<&Json<'a>> {
        match &self.payload {
            Payload::Json(json) | Payload::Form(json) => Some(json),
            Payload::Message(message) => message.get("params")?.get("arguments"),
            Payload::Empty | Payload::Opaque => None,
        }
    }

    /// The MCP tool, resource or prompt.
    pub fn name(&self) -> Option<&'a str> {
        if let Target::Mcp(_, name) = self.target { Some(name) } else { None }
    }

    /// The HTTP path.
    pub fn path(&self) -> Option<&Path<'a>> {
        if let Target::Http(path) = &self.target { Some(path) } else { None }
    }

    /// Its tier where no rule states one.
    pub fn usual_tier(&self) -> Tier {
        match self.path().map(|_| self.method) {
            Some("GET" | "HEAD" | "OPTIONS") => Tier::Read,
            Some("DELETE") => Tier::Destructive,
            None if matches!(self.target, Target::Mcp(mcp::Feature::Resource | mcp::Feature::Prompt, _)) => {
                Tier::Read
            }
            _ => Tier::Write,
        }
    }

    /// Whether this is work for a tool, as opposed to the protocol's own traffic.
    pub fn is_work(&self) -> bool {
        !matches!(self.target, Target::Protocol)
    }

    /// Feeds `sink` bytes that are equal for the same call, however it is spelt and whatever ids
    /// and tracing it carries.
    pub fn identity(&self, sink: &mut impl FnMut(&[u8])) {
        framed(b'm', self.method.as_bytes(), sink);
        framed(b'p', self.path().map_or("", |path| path.raw).as_bytes(), sink);
        canonical_form(self.raw_query.as_bytes(), sink);
        match &self.payload {
            Payload::Message(message) => {
                let params = message.get("params").map(Json::members).unwrap_or_default();
                canonical_members(
                    params.iter().filter(|(key, value)| mcp::is_part_of_the_call(key, value)),
                    sink,
                );
            }
            Payload::Json(json) => json.canonical(sink),
            Payload::Form(_) => canonical_form(self.body, sink),
            Payload::Opaque => headers::without_boundary(self.headers, self.body, sink),
            Payload::Empty => {}
        }
        if !matches!(self.payload, Payload::Message(_) | Payload::Empty) {
            headers::media_type(self.headers, sink);
        }
        headers::identity(self.headers, sink);
    }
}

fn overrides(fields: &Json, method: &str) -> bool {
    fields
        .get("_method")
        .is_some_and(|value| !value.as_str().is_some_and(|named| named.eq_ignore_ascii_case(method)))
}

fn canonical_form(bytes: &[u8], sink: &mut impl FnMut(&[u8])) {
    let mut fields: Vec<_> = bytes.split(|byte| *byte == b'&').filter(|field| !field.is_empty()).collect();
    // Stable, because the order of one key's values matters, however the key is spelt.
    fields.sort_by_cached_key(|field| {
        let (key, _) = form_urlencoded::parse(field).next()?;
        key.split("[]").next().map(str::to_lowercase)
    });
    fields.iter().for_each(|field| framed(b'&', field, sink));
    sink(b"?");
}

#[cfg(test)]
mod tests {
    use crate::testing::Request;

    fn identity(request: &Request) -> Vec<u8> {
        let mut out = Vec::new();
        request.with_call(|call| call.identity(&mut |bytes| out.extend(bytes)));
        out
    }

    #[test]
    fn the_same_call_is_recognised_through_spelling_ids_and_tracing() {
        let first = Request::http("POST /a?x=1&y=2", "a=1&b=2").header("idempotency-key", "one");
        let second = Request::http("POST /a?y=2&x=1", "b=2&a=1").header("traceparent", "00-1");
        assert_eq!(identity(&first), identity(&second));

        let first = Request::mcp(r#"{"id":1,"method":"tools/call","params":{"name":"t","arguments":{}}}"#);
        let second =
            Request::mcp(r#"{"id":"b","method":"tools/call","params":{"_meta":{"a":1},"name":"t"}}"#);
        assert_eq!(identity(&first), identity(&second));
    }

    #[test]
    fn a_header_that_can_change_the_effect_makes_another_call() {
        let plain = Request::http("POST /a", "a=1");
        assert_ne!(
            identity(&plain),
            identity(&Request::http("POST /a", "a=1").header("stripe-account", "x"))
        );
        assert_ne!(identity(&plain), identity(&Request::http("POST /a", "a=2")));
    }

    #[test]
    fn the_order_of_one_keys_values_counts_in_any_spelling() {
        for (one, other) in [("a=900", "%61=5"), ("a=900", "A=5"), ("a[][x]=1", "a[][y]=2")] {
            let form = |first, second| identity(&Request::http("POST /a", &format!("{first}&{second}")));
            assert_ne!(form(one, other), form(other, one));
        }
    }

    #[test]
    fn a_label_keeps_no_part_of_an_address_that_it_cuts() {
        let request = Request::http(&format!("GET /{}/somebody@example.com", "a".repeat(48)), "");
        assert!(request.with_call(|call| call.label(Some(Default::default()))).ends_with("/[email]"));
    }

    #[test]
    fn a_multipart_boundary_does_not_count() {
        let upload = |boundary: &str, content: &str| {
            let body = format!("--{boundary}\r\n\r\n{content}\r\n--{boundary}--");
            let kind = format!("multipart/form-data; boundary={boundary}");
            identity(&Request::http("POST /a", &body).header("content-type", &kind))
        };
        assert_eq!(upload("first", "x"), upload("second", "x"));
        assert_ne!(upload("first", "x"), upload("first", "y"));
    }
}
