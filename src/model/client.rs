use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Digest;

/// An application that asks for tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub kind: ClientKind,
    /// Chosen by the client itself unless it is configured, so it proves nothing.
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub grant_types: Vec<GrantType>,
    pub auth_methods: Vec<AuthMethod>,
    pub secret: Option<Digest>,
    pub keys: Option<ClientKeys>,
}

impl Client {
    pub const MAX_ID: usize = 512;
    /// Stands for the client in the grant of a personal token, which any program may hold.
    pub const PERSONAL: &str = "personal-token";

    /// Changes when the client's secret or keys do.
    pub fn credential(&self) -> Digest {
        Digest::of(serde_json::json!([self.secret, self.keys]).to_string())
    }

    pub fn may_use(&self, grant_type: GrantType) -> bool {
        self.grant_types.contains(&grant_type)
    }
}

/// How the gateway came to know a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClientKind {
    /// From `[clients.*]`.
    #[serde(rename = "config")]
    Configured,
    /// From a client ID metadata document.
    #[serde(rename = "cimd")]
    Document,
    /// From dynamic registration (RFC 7591).
    #[serde(rename = "dcr")]
    Registered,
    /// Not known at all: the caller has a personal token.
    #[serde(rename = "personal")]
    Personal,
}

impl ClientKind {
    /// The host that publishes the metadata document of the client with this id.
    pub fn document_host(self, id: &str) -> Option<&str> {
        id.strip_prefix("https://").filter(|_| self == Self::Document)?.split(['/', ':']).next()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GrantType {
    AuthorizationCode,
    RefreshToken,
    ClientCredentials,
    // Redeems an ID-JAG.
    #[serde(rename = "urn:ietf:params:oauth:grant-type:jwt-bearer")]
    JwtBearer,
}

impl GrantType {
    /// What a person's sign-in leads to.
    pub const INTERACTIVE: [Self; 2] = [Self::AuthorizationCode, Self::RefreshToken];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthMethod {
    None,
    ClientSecretBasic,
    ClientSecretPost,
    PrivateKeyJwt,
}

impl AuthMethod {
    pub const ALL: [Self; 4] =
        [Self::None, Self::ClientSecretBasic, Self::ClientSecretPost, Self::PrivateKeyJwt];

    pub fn uses_secret(self) -> bool {
        matches!(self, Self::ClientSecretBasic | Self::ClientSecretPost)
    }
}

/// Where a client's public keys are.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientKeys {
    Jwks(serde_json::Value),
    JwksUri(String),
}
