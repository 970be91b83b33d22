//! `/http/NAMESPACE/NAME/…`: any HTTP client, with only its base URL and key changed.

use http::header::{CONTENT_LOCATION, HOST, LINK, LOCATION};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Uri};
use hyper::body::Incoming;
use toolgate_crds::Protocol;
use toolgate_engine::call::{Call, headers};
use toolgate_engine::policy::Policy;
use toolgate_engine::verdict::{Reason, Refusal};

use super::{Remarks, Response, Visit, reply};
use crate::catalog::Route;
use crate::pipeline::{self, Door};

/// Some SDKs take a host but no base path. Their calls go to the agent's only HTTP policy.
pub(super) async fn serve_unprefixed(
    visit: &Visit,
    path: &str,
    head: Parts,
    body: Incoming,
) -> Result<Response, Refusal> {
    let no_door = |more: &str| {
        Refusal::new(
            Reason::NotFound,
            format!("there is no such door; use /mcp/NAMESPACE/NAME, /http/NAMESPACE/NAME/… or /proxy{more}"),
        )
    };
    // MCP clients probe for OAuth here, and take a 401 to mean that there is some.
    let agent = visit.identify(&head.headers).await.map_err(|refusal| match refusal.reason {
        Reason::Unauthorized if path == "/" || path.starts_with("/.well-known/") => no_door(""),
        _ => refusal,
    })?;
    let chosen = head.headers.get("toolgate-policy");
    let fits = |route: &Route| {
        route.service.policy.upstream.protocol == Protocol::Http
            && chosen.is_none_or(|name| *name == route.service.policy.key)
    };
    let routes: Vec<_> = agent.routes().filter(fits).take(2).collect();
    match <[Route; 1]>::try_from(routes) {
        Ok([only]) => serve(visit, visit.take(only)?, false, path, head, body).await,
        Err(none) if none.is_empty() => Err(no_door("")),
        Err(_) => Err(no_door(", or name one of this agent's HTTP policies in the Toolgate-Policy header")),
    }
}

pub(super) async fn serve(
    visit: &Visit,
    route: Route,
    is_prefixed: bool,
    path: &str,
    mut head: Parts,
    body: Incoming,
) -> Result<Response, Refusal> {
    let (remarks, wire) = (Remarks::of(&head.headers)?, visit.read(body).await?);
    let plain = visit.decode(&head.headers, &wire).await?;
    let host = head.headers.get(HOST).cloned();
    let is_tls =
        visit.is_tls || head.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    headers::keep_forwarded(&mut head.headers);

    let query = head.uri.query().unwrap_or_default();
    let call = Call::http(
        head.method.as_str(),
        path,
        query,
        &head.headers,
        &plain,
        visit.gateway.limits.json_depth,
    )?;
    let policy = route.service.policy.clone();
    let outcome = pipeline::run(
        &visit.gateway,
        &mut visit.request(route, remarks.on(call), head.method.clone(), wire, Door::Http),
    )
    .await;
    Ok(reply::outcome(outcome, |reply| {
        let door = || {
            let host = host.as_ref().and_then(|host| host.to_str().ok());
            let origin = host.map(|host| format!("http{}://{host}", if is_tls { "s" } else { "" }));
            let origin = origin.unwrap_or_default();
            if is_prefixed { format!("{origin}/http/{}", policy.key) } else { origin }
        };
        lead_back(&mut reply.headers, &policy, door);
    }))
}

/// Points paging links and redirects that lie below the upstream's URL at this door instead.
fn lead_back(headers: &mut HeaderMap, policy: &Policy, door: impl Fn() -> String) {
    let through_door = |link: &str| {
        // Any other relative link already resolves against the door.
        let absolute = (link.starts_with('/') || link.contains("://"))
            .then(|| policy.upstream.url.join(link).ok())??;
        let target: Uri = absolute[..url::Position::AfterPath].parse().ok()?;
        let after_path = link.find(['?', '#']).and_then(|at| link.get(at..)).unwrap_or_default();
        Some([&door(), policy.upstream.below(&target)?, after_path].concat())
    };
    for (name, value) in
        headers.iter_mut().filter(|(name, _)| [LINK, LOCATION, CONTENT_LOCATION].contains(name))
    {
        let Ok(text) = value.to_str() else { continue };
        let in_brackets = |piece: &str| {
            piece.split_once('>').and_then(|(link, rest)| Some(format!("{}>{rest}", through_door(link)?)))
        };
        let rewritten = match name == LINK {
            true => Some(
                text.split('<')
                    .map(|piece| in_brackets(piece).unwrap_or_else(|| piece.into()))
                    .collect::<Vec<_>>()
                    .join("<"),
            ),
            false => through_door(text),
        };
        if let Some(rewritten) = rewritten.and_then(|text| HeaderValue::try_from(text).ok()) {
            *value = rewritten;
        }
    }
}
