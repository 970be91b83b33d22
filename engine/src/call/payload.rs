//! Reading a request body for the rules.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use regex::bytes::Regex;

use super::headers::content_type;
use crate::json::{Json, MAX_VALUES, Value};
use crate::scan::pattern;
use crate::verdict::{Reason, Refusal};

/// What a body holds.
#[derive(Clone, Debug)]
pub enum Payload<'a> {
    /// Nothing.
    Empty,
    /// JSON, whatever its `Content-Type` says.
    Json(Json<'a>),
    /// Form fields, from [`form`].
    Form(Json<'a>),
    /// A JSON-RPC message.
    Message(&'a Json<'a>),
    /// Something that rules cannot read. It is still scanned, and fails any rule that reads `args`.
    Opaque,
}

impl<'a> Payload<'a> {
    pub(super) fn parse(headers: &HeaderMap, body: &'a [u8], max_depth: usize) -> Result<Self, Refusal> {
        if body.is_empty() {
            return Ok(Self::Empty);
        }
        if headers.get_all(CONTENT_TYPE).iter().count() > 1 {
            return Err(Refusal::malformed("the request has two Content-Type headers"));
        }
        let kind = content_type(headers);
        let subtype = kind.as_ref().map(|kind| kind.suffix().unwrap_or(kind.subtype()));
        if !is_ascii_compatible(headers, kind.as_ref()) {
            return Ok(Self::Opaque);
        }
        if subtype == Some(mime::JSON) {
            return Json::parse(body, max_depth).map(Self::Json).map_err(Refusal::malformed);
        }
        // Many servers parse JSON under any type, so one that also reads as a form has two meanings.
        let structured = matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
        let json = structured.then(|| Json::parse(body, max_depth).ok()).flatten();
        let claims_fields =
            subtype.is_none_or(|subtype| subtype == mime::WWW_FORM_URLENCODED || subtype == mime::FORM_DATA);
        Ok(match json {
            Some(json) if !(claims_fields && body.contains(&b'=')) => Self::Json(json),
            _ if subtype == Some(mime::WWW_FORM_URLENCODED) && !structured => Self::Form(form(body)?),
            _ => Self::Opaque,
        })
    }
}

/// Whether ASCII bytes surely read as ASCII, which they do not in UTF-7 or UTF-16. `kind` is the parsed
/// `Content-Type`; one that does not parse could mean anything to the server.
pub(super) fn is_ascii_compatible(headers: &HeaderMap, kind: Option<&mime::Mime>) -> bool {
    let Some(kind) = kind else { return !headers.contains_key(CONTENT_TYPE) };
    kind.params().filter(|(name, _)| *name == mime::CHARSET).all(|(_, charset)| {
        encoding_rs::Encoding::for_label(charset.as_str().as_bytes())
            .is_some_and(|known| known.is_ascii_compatible())
    })
}

/// Whether a body that rules cannot read holds a form field or a part called `_method`.
pub(super) fn names_a_method(headers: &HeaderMap, body: &[u8]) -> bool {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?i)\ncontent-disposition:[^\n]*\bname\s*=\s*"?_method\b"#));
    match content_type(headers) {
        Some(kind) if kind.type_() == mime::MULTIPART => PART.is_match(body),
        Some(kind) if kind.subtype() != mime::WWW_FORM_URLENCODED => false,
        _ => form_urlencoded::parse(body).any(|(key, _)| key == "_method"),
    }
}

/// The fields of a form or query as an object. Keys stay as written; `name[]`, and any key that is
/// repeated, holds a list.
pub fn form(bytes: &[u8]) -> Result<Json<'_>, Refusal> {
    let mut fields: BTreeMap<Cow<str>, Vec<Json>> = BTreeMap::new();
    for (count, (key, value)) in form_urlencoded::parse(bytes).enumerate() {
        if count >= MAX_VALUES / 10 {
            return Err(Refusal::new(
                Reason::TooLarge,
                format!("the form has more than the limit of {count} fields"),
            ));
        }
        fields.entry(key).or_default().push(Value::String(value).into());
    }
    let members = fields.into_iter().map(|(key, mut values)| {
        let single = (values.len() == 1 && !key.ends_with("[]")).then(|| values.pop()).flatten();
        (key, single.unwrap_or_else(|| Value::Array(values).into()))
    });
    Ok(Value::Object(members.collect()).into())
}
