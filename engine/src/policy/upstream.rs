//! Where a policy's calls go, and with which credential.

use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::*;
use http::header::AUTHORIZATION;
use http::uri::{Authority, Scheme};
use http::{HeaderName, HeaderValue, Uri};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use toolgate_crds::{Auth, Protocol};
use url::{Host, Url};

use super::GatewayConfig;
use super::problem::Problems;

/// A checked upstream.
pub struct Upstream {
    /// What it speaks.
    pub protocol: Protocol,
    /// Its URL.
    pub url: Url,
    uri: Uri,
    /// The `Host` header for it.
    pub host: HeaderValue,
    /// What to add to each call.
    pub credential: Option<Credential>,
    /// Each spelling of the credential that must never reach an agent.
    pub secrets: Vec<String>,
    /// Certificate authorities to trust beside the system's.
    pub ca: Vec<CertificateDer<'static>>,
    /// How long to wait for an answer.
    pub timeout: Duration,
}

/// How the gateway proves itself to an upstream.
#[derive(Clone, PartialEq)]
pub enum Credential {
    /// A fixed header.
    Header(HeaderName, HeaderValue),
    /// Tokens fetched as needed.
    OAuth2(OAuth2Client),
}

/// What a token request needs.
#[derive(Clone, PartialEq)]
pub struct OAuth2Client {
    /// The token endpoint.
    pub token_url: Uri,
    /// The client's id.
    pub id: String,
    /// The client's secret.
    pub secret: String,
    /// The grant's form fields.
    pub form: String,
}

impl Upstream {
    pub(super) fn compile(config: &GatewayConfig, problems: &mut Problems) -> Option<Self> {
        let spec = config.spec.upstream.as_ref()?;
        let mut secrets = Vec::new();
        let credential = spec.auth.as_ref().and_then(|auth| credential(auth, config, &mut secrets, problems));
        let ca = spec.ca.as_ref().and_then(|ca| {
            problems.keep("upstream.ca.secretRef", config.secret(&ca.secret_ref).and_then(certificates))
        });
        let usual = Duration::from_secs(if spec.protocol == Protocol::Mcp { 300 } else { 30 });
        let timeout = problems.duration("upstream.timeout", spec.timeout.as_deref()).unwrap_or(usual);
        let (url, uri) = problems.keep("upstream.url", endpoint(&spec.url))?;
        if spec.protocol == Protocol::Http && url.query().is_some() {
            problems.add("upstream.url", "the base URL of an API cannot have a query; remove it");
        }
        let host = HeaderValue::from_str(uri.authority()?.as_str()).ok()?;
        Some(Self {
            protocol: spec.protocol,
            url,
            uri,
            host,
            credential,
            secrets,
            ca: ca.unwrap_or_default(),
            timeout,
        })
    }

    /// The URL without its query or a trailing slash.
    pub fn base(&self) -> &str {
        self.url[..url::Position::AfterPath].trim_end_matches('/')
    }

    /// The URL's path without a trailing slash.
    pub fn base_path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    /// Where a call with this relative path and query goes.
    pub fn target(&self, path: &str, query: &str) -> Result<Uri, http::Error> {
        if path.is_empty() && query.is_empty() {
            return Ok(self.uri.clone());
        }
        let base = if path.is_empty() { self.url.path() } else { self.base_path() };
        let mut parts = self.uri.clone().into_parts();
        parts.path_and_query =
            Some([base, path, if query.is_empty() { "" } else { "?" }, query].concat().try_into()?);
        Ok(Uri::from_parts(parts)?)
    }

    /// The part of `target`'s path below this upstream, if scheme, host, port and whole segments match.
    pub fn below<'a>(&self, target: &'a Uri) -> Option<&'a str> {
        let (scheme, authority): (&Scheme, &Authority) = (target.scheme()?, target.authority()?);
        let port = authority.port_u16().unwrap_or(if *scheme == Scheme::HTTPS { 443 } else { 80 });
        let same_origin = scheme == self.url.scheme()
            && !authority.as_str().contains('@')
            && authority.host().eq_ignore_ascii_case(self.url.host_str()?)
            && Some(port) == self.url.port_or_known_default();
        let rest = target.path().strip_prefix(self.base_path())?;
        (same_origin && (rest.is_empty() || rest.starts_with('/'))).then_some(rest)
    }
}

/// Whether an address is link-local, or one where a cloud serves instance credentials.
pub fn is_forbidden_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_link_local() || v4.octets() == [100, 100, 100, 200],
        IpAddr::V6(v6) => {
            v6.is_unicast_link_local() || matches!(v6.segments(), [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..])
        }
    }
}

/// Checks a URL that the gateway will connect to.
pub fn endpoint(text: &str) -> Result<(Url, Uri), String> {
    let expected = || "this is not an HTTP URL; write one such as `https://api.example.com`".to_owned();
    let url =
        Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(expected)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("the URL holds a credential; put it in a Secret and name that instead".into());
    }
    if url.query_pairs().any(|(key, _)| key.eq_ignore_ascii_case("_method")) {
        return Err("`_method` changes a request's method, which rules would not see; remove it".into());
    }
    let address = match url.host() {
        Some(Host::Ipv4(address)) => Some(address.into()),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    if address.is_some_and(is_forbidden_address) {
        return Err("link-local and cloud metadata addresses are refused; name another host".into());
    }
    let uri = url[..url::Position::AfterQuery].parse().map_err(|_| expected())?;
    Ok((url, uri))
}

/// A header value that is kept out of logs.
pub fn sensitive(text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::from_str(text)
        .map_err(|_| "the value holds a line break or control character; store it as one line")?;
    value.set_sensitive(true);
    Ok(value)
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    if found.is_empty() {
        Err("the value holds no certificate; store the CA's in PEM form".into())
    } else {
        Ok(found)
    }
}

fn credential(
    auth: &Auth,
    config: &GatewayConfig,
    secrets: &mut Vec<String>,
    problems: &mut Problems,
) -> Option<Credential> {
    let mut secret = |field: &str, reference| {
        let value = problems.keep(format!("upstream.auth.{field}"), config.secret(reference))?;
        secrets.push(value.to_owned());
        Some(value)
    };
    let (name, value) = match (&auth.bearer, &auth.basic, &auth.header, &auth.oauth2) {
        (Some(bearer), None, None, None) => {
            (AUTHORIZATION, format!("Bearer {}", secret("bearer.secretRef", &bearer.secret_ref)?))
        }
        (None, Some(basic), None, None) => {
            let stored = secret("basic.secretRef", &basic.secret_ref)?;
            let pair = match (&basic.username, stored.split_once(':')) {
                (Some(user), _) => format!("{user}:{stored}"),
                (None, Some((user, password))) => {
                    secrets.push(if password.len() < 6 { user } else { password }.to_owned());
                    stored.to_owned()
                }
                (None, None) => format!("{stored}:"),
            };
            let encoded = BASE64_STANDARD.encode(pair);
            secrets.push(encoded.clone());
            (AUTHORIZATION, format!("Basic {encoded}"))
        }
        (None, None, Some(header), None) => {
            let value = secret("header.secretRef", &header.secret_ref)?;
            // A value such as `Token abc` may be echoed without its scheme.
            secrets.extend(
                value
                    .trim_end_matches('=')
                    .rsplit_once([' ', '='])
                    .map(|(_, token)| token.trim_matches('"').to_owned()),
            );
            let name = match header.name.parse::<http::HeaderName>() {
                Err(_) => Err("this is not a header name; write one such as `X-API-Key`".into()),
                Ok(name) if crate::call::headers::reroutes(name.as_str()) => {
                    Err("this header changes where a request goes, which rules would not see; use another"
                        .into())
                }
                Ok(name) => Ok(name),
            };
            (problems.keep("upstream.auth.header.name", name)?, value.to_owned())
        }
        (None, None, None, Some(client)) => {
            let secret = secret("oauth2.clientSecretRef", &client.client_secret_ref)?.to_owned();
            let (_, token_url) =
                problems.keep("upstream.auth.oauth2.tokenUrl", endpoint(&client.token_url))?;
            let scope = (!client.scopes.is_empty()).then(|| ("scope", client.scopes.join(" ")));
            let form = form_urlencoded::Serializer::new(String::new())
                .append_pair("grant_type", "client_credentials")
                .extend_pairs(scope)
                .extend_pairs(client.audience.iter().map(|audience| ("audience", audience)))
                .finish();
            return Some(Credential::OAuth2(OAuth2Client {
                token_url,
                id: client.client_id.clone(),
                secret,
                form,
            }));
        }
        _ => {
            problems.add("upstream.auth", "set exactly one of `bearer`, `basic`, `header` and `oauth2`");
            return None;
        }
    };
    Some(Credential::Header(name, problems.keep("upstream.auth", sensitive(&value))?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::policy;

    #[test]
    fn a_target_matches_by_origin_and_whole_segments() {
        let policy = policy("upstream: {protocol: HTTP, url: 'https://h/v1/'}");
        let below = |target: &str| policy.upstream.below(&target.parse().unwrap()).map(str::to_owned);
        assert_eq!(below("https://H:443/v1/a?b").as_deref(), Some("/a"));
        assert_eq!(below("https://h/v1").as_deref(), Some(""));
        for target in
            ["https://h/v1-admin", "https://h:8443/v1", "https://h@other/v1", "https://x@h/v1", "http://h/v1"]
        {
            assert_eq!(below(target), None, "{target}");
        }
    }

    #[test]
    fn link_local_addresses_are_forbidden_in_any_spelling() {
        for url in
            ["http://169.254.1.1", "http://[::ffff:169.254.1.1]", "http://0xa9fe0101", "http://[fe80::1]"]
        {
            assert!(endpoint(url).unwrap_err().contains("link-local"), "{url}");
        }
        assert!(endpoint("http://10.0.0.1:8080/mcp").is_ok());
    }
}
