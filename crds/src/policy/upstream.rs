use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// The server behind a policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Upstream {
    /// `MCP` for a Streamable HTTP MCP server, `HTTP` for any other API.
    pub protocol: Protocol,
    /// The MCP endpoint, or the base URL of the API. Rule paths are relative to it.
    pub url: String,
    /// The credential that the gateway adds to each call: exactly one of `bearer`, `basic`,
    /// `header` and `oauth2`. Agents never see it. Without it, calls carry no credential.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Option<Auth>,
    /// A private certificate authority to trust as well as the system's, for HTTPS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<FromSecret>,
    /// How long to wait for the upstream's answer. The default is 30s for HTTP and 5m for MCP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
}

/// What an upstream speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    /// An HTTP API.
    Http,
    /// A Streamable HTTP MCP server.
    Mcp,
}

/// An upstream credential.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Auth {
    /// A token, sent as `Authorization: Bearer TOKEN`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bearer: Option<FromSecret>,
    /// A user name and password, sent as HTTP Basic authentication.
    #[serde(default, skip_serializing_if = "is_default")]
    pub basic: Option<BasicAuth>,
    /// A value sent in a header of your choice, such as `X-API-Key`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub header: Option<HeaderAuth>,
    /// An OAuth 2 client. The gateway fetches and renews tokens with the client credentials grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub oauth2: Option<OAuth2>,
}

/// A value kept in a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FromSecret {
    /// The Secret and key that hold the value.
    pub secret_ref: SecretRef,
}

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// A Secret in the policy's namespace. In a cluster it needs the label
    /// `toolgate.dev/credential: "true"`.
    pub name: String,
    /// The key within the Secret.
    pub key: String,
}

/// HTTP Basic authentication.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BasicAuth {
    /// The user name. Without it, the Secret holds `user:password`, or a key that is sent as the
    /// user name with an empty password.
    #[serde(default, skip_serializing_if = "is_default")]
    pub username: Option<String>,
    /// The Secret and key that hold the password.
    pub secret_ref: SecretRef,
}

/// A credential in a named header.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HeaderAuth {
    /// The header's name.
    pub name: String,
    /// The Secret and key that hold the header's whole value.
    pub secret_ref: SecretRef,
}

/// The OAuth 2 client credentials grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuth2 {
    /// The token endpoint.
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// The Secret and key that hold the client's secret.
    pub client_secret_ref: SecretRef,
    /// The scopes to ask for. With none, the server chooses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scopes: Vec<String>,
    /// The `audience` parameter, for servers that need one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audience: Option<String>,
}
