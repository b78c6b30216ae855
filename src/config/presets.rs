//! How each kind of provider differs from plain OpenID Connect.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    Oidc,
    Okta,
    Entra,
    Google,
    Keycloak,
    Auth0,
    Github,
}

#[derive(Debug)]
pub struct Preset {
    /// `None` to use the provider's name.
    pub title: Option<&'static str>,
    pub issuer: Option<&'static str>,
    pub scopes: &'static str,
    /// The scopes and parameters that get a refresh token, which `recheck` needs.
    pub offline_scopes: &'static str,
    pub offline_params: &'static [(&'static str, &'static str)],
    /// `None` if the provider has no groups, unless it is told to add a claim.
    pub groups_claim: Option<&'static str>,
    /// Whether UserInfo may know what the ID token leaves out.
    pub asks_user_info: bool,
    /// The claim that the provider's SCIM client sends as `externalId`.
    pub external_id_claim: &'static str,
    /// The claim that names the user's organisation, which `tenants` restricts.
    pub tenant_claim: Option<&'static str>,
    /// The claim that says that `email` is verified.
    pub verified_claim: &'static str,
    /// Whether an address counts only for an account that its domain manages. A private Google
    /// account can be opened under a work address, and outlives the job.
    pub email_needs_tenant: bool,
    /// Whether `iss` may come without `https://`.
    pub drops_scheme: bool,
    /// Whether the secret goes in the body, whatever discovery lists.
    pub posts_secret: bool,
    /// The `prompt` that lets a person use another account than the one they are signed in to there.
    pub switch_prompt: &'static str,
    /// Whether anyone in the world can get an account.
    pub is_public: bool,
}

const OIDC: Preset = Preset {
    title: None,
    issuer: None,
    scopes: "openid email profile",
    offline_scopes: "offline_access",
    offline_params: &[],
    groups_claim: Some("groups"),
    asks_user_info: true,
    external_id_claim: "sub",
    tenant_claim: None,
    verified_claim: "email_verified",
    email_needs_tenant: false,
    drops_scheme: false,
    posts_secret: false,
    switch_prompt: "login",
    is_public: false,
};

impl ProviderKind {
    pub fn preset(self, issuer: &str) -> Preset {
        match self {
            Self::Oidc => OIDC,
            // Only the org server knows the scope `groups`; a custom one rejects it.
            Self::Okta if issuer.contains("/oauth2/") => Preset { title: Some("Okta"), ..OIDC },
            Self::Okta => {
                Preset { title: Some("Okta"), scopes: "openid email profile groups", ..OIDC }
            }
            Self::Entra => Preset {
                title: Some("Microsoft"),
                asks_user_info: false,
                external_id_claim: "oid",
                tenant_claim: Some("tid"),
                verified_claim: "xms_edov",
                switch_prompt: "select_account",
                posts_secret: true,
                ..OIDC
            },
            Self::Google => Preset {
                title: Some("Google"),
                issuer: Some("https://accounts.google.com"),
                offline_scopes: "",
                offline_params: &[("access_type", "offline"), ("prompt", "consent")],
                groups_claim: None,
                asks_user_info: false,
                tenant_claim: Some("hd"),
                email_needs_tenant: true,
                drops_scheme: true,
                posts_secret: true,
                switch_prompt: "select_account",
                is_public: true,
                ..OIDC
            },
            Self::Keycloak => Preset { title: Some("Keycloak"), ..OIDC },
            Self::Auth0 => {
                Preset { title: Some("Auth0"), groups_claim: None, posts_secret: true, ..OIDC }
            }
            Self::Github => Preset {
                title: Some("GitHub"),
                issuer: Some("https://github.com"),
                scopes: "read:org user:email",
                offline_scopes: "",
                posts_secret: true,
                switch_prompt: "select_account",
                is_public: true,
                ..OIDC
            },
        }
    }
}
