//! Who gets in: whoever opens a one-time link from the terminal, and no other web page or local program.
//!
//! Browsers send a cookie to every port of a host, so another local server could read it. It is
//! therefore scoped to a path that is as secret as itself.

use std::collections::HashMap;
use std::net::SocketAddr;

use axum::extract::{Path, Request, State};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use toolgate_engine::keys::Digest;

use super::Console;
use super::views::refusal;
use crate::style::say;

const COOKIE: &str = "toolgate_console";
const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self' data:; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, forms would be sent without their origin.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

#[derive(Default)]
pub struct Entry {
    /// Where the console is, and the token of the one link that works.
    link: Mutex<Option<(SocketAddr, Digest)>>,
    /// By their path.
    sessions: Mutex<HashMap<String, Session>>,
}

/// One browser.
#[derive(Clone)]
pub struct Session {
    pub base: String,
    pub csrf: Digest,
    cookie: Digest,
}

impl Session {
    pub fn sent(&self, csrf: &str) -> bool {
        self.csrf.matches(csrf)
    }
}

fn secret() -> Digest {
    Digest(rand::random())
}

impl Entry {
    /// Prints a new link. It goes to standard output, since the log may be shipped elsewhere.
    pub fn open(&self, address: SocketAddr) {
        let token = secret();
        *self.link.lock() = Some((address, token));
        let host = if address.ip().is_loopback() { address } else { ([127, 0, 0, 1], address.port()).into() };
        let _ = say!("Console: http://{host}/console/enter/{token}");
    }
}

pub fn no_session() -> Response {
    let remedy = "Open the last link that Toolgate printed in its terminal. Each link works once, and a new one is printed when it is used.";
    refusal(StatusCode::UNAUTHORIZED, "You are not signed in", remedy)
}

/// Keeps out other sites, also those that have pointed their own name at this machine.
pub async fn guard(request: Request, next: Next) -> Response {
    let [host, origin] = [header::HOST, header::ORIGIN]
        .map(|name| Some(request.headers().get(name)?.to_str().unwrap_or_default()));
    let host = host.unwrap_or_default();
    let is_local = host.parse::<http::uri::Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name == "localhost" || name.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    });
    let is_own =
        origin.map_or(request.method() == Method::GET, |origin| origin.strip_prefix("http://") == Some(host));
    let mut response = match (is_local, is_own) {
        (true, true) => next.run(request).await,
        (false, _) => refusal(
            StatusCode::FORBIDDEN,
            "The console answers only on localhost",
            "From another machine, forward its port with SSH.",
        ),
        (_, false) => {
            refusal(StatusCode::FORBIDDEN, "This request came from another site", "Nothing was decided.")
        }
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub async fn enter(State(console): State<Console>, Path(token): Path<String>) -> Response {
    let entry = &console.0.entry;
    let Some((address, _)) = entry.link.lock().take_if(|(_, valid)| valid.matches(&token)) else {
        return no_session();
    };
    entry.open(address);
    let session = Session { base: format!("/console/{}", secret()), csrf: secret(), cookie: secret() };
    let Session { base, cookie, .. } = session.clone();
    entry.sessions.lock().insert(base.clone(), session);
    // After a redirect that another site began, a browser would withhold a strict cookie.
    let onward = format!(
        r#"<!doctype html><meta http-equiv="refresh" content="0;url={base}/"><title>Toolgate</title><a href="{base}/">Open the console</a>"#
    );
    (
        [(header::SET_COOKIE, format!("{COOKIE}={cookie}; Path={base}; HttpOnly; SameSite=Strict"))],
        Html(onward),
    )
        .into_response()
}

pub async fn admit(State(console): State<Console>, mut request: Request, next: Next) -> Response {
    let base = request.uri().path().split_inclusive('/').take(3).collect::<String>();
    let session = console.0.entry.sessions.lock().get(base.trim_end_matches('/')).cloned();
    let cookies = request.headers().get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
    let mut own = cookies
        .flat_map(|list| list.split(';'))
        .filter_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='));
    let Some(session) = session.filter(|session| own.any(|value| session.cookie.matches(value))) else {
        return no_session();
    };
    drop(own);
    request.extensions_mut().insert(session);
    next.run(request).await
}
