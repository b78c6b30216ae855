//! `[providers.NAME]` and `[local]`: the ways to sign in.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::{
    presets::{Preset, ProviderKind},
    server::{Endpoint, check_identifier},
    values::{Lapse, SecretSource, Text, parsed},
};
use crate::model::{Who, WhoList};

/// Accounts with a password.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Local {
    /// Whether local users can sign in and call. Default: `true`.
    pub enabled: bool,
    /// Each local user must set up an authenticator app, and has no access until then.
    /// Default: `false`.
    pub require_totp: bool,
}

impl Default for Local {
    fn default() -> Self {
        Self { enabled: true, require_totp: false }
    }
}

/// An identity provider. Register `<public_url>/signin/NAME/callback` with it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Provider")]
pub struct ProviderFile {
    /// Which product it is.
    #[serde(rename = "type")]
    kind: ProviderKind,
    /// What its button says. Default: the product's name.
    title: Option<String>,
    /// Its issuer, exactly as it writes it. Google and GitHub have a default; for GitHub Enterprise
    /// give the server's URL.
    issuer: Option<String>,
    /// The id of the application that you registered there.
    client_id: String,
    /// That application's secret.
    #[serde(default)]
    #[schemars(with = "Option<SecretSource>")]
    client_secret: Option<Spanned<SecretSource>>,
    /// Who may sign in.
    allow: Vec<Text<Who>>,
    /// The scopes to ask for, instead of the usual ones.
    scopes: Option<Vec<String>>,
    /// More parameters for the authorization request.
    #[serde(default)]
    params: BTreeMap<String, String>,
    /// The claim with the groups: a name, taken literally, or a path such as
    /// `["realm_access", "roles"]`. Default: `"groups"`, and for Auth0 and Google none.
    groups_claim: Option<ClaimPath>,
    /// Counts every address as verified. Only for a provider in which users cannot choose theirs.
    /// Default: `false`.
    #[serde(default)]
    trust_email: bool,
    /// The only organisations whose users may sign in: Entra's tenant ids, or Google's Workspace
    /// domains. Required with a multi-tenant issuer, and for ID-JAGs that have a `tenant`.
    #[serde(default)]
    tenants: Vec<String>,
    /// Audiences that an ID token may have besides `client_id`.
    #[serde(default)]
    extra_audiences: Vec<String>,
    /// How often each active user's status and groups are renewed; `"0s"` for never.
    /// Default: `"15m"`.
    recheck: Option<Text<Lapse<0>>>,
    /// Turns SCIM on at `/scim/NAME/v2`: the provider's bearer token, of 32 or more random characters.
    #[serde(default)]
    #[schemars(with = "Option<SecretSource>")]
    scim_token: Option<Spanned<SecretSource>>,
    /// Lets clients without a secret or key redeem its ID-JAGs. Default: `false`.
    #[serde(default)]
    id_jag_public_clients: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a claim is a name, or a list of names that lead to it")]
enum ClaimPath {
    Name(String),
    Path(Vec<String>),
}

#[derive(Debug)]
pub struct Provider {
    pub name: String,
    pub title: String,
    pub kind: ProviderKind,
    pub preset: Preset,
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<Spanned<SecretSource>>,
    pub allow: WhoList,
    pub scopes: Vec<String>,
    /// Whether `scopes` are the operator's own choice.
    pub has_own_scopes: bool,
    pub params: BTreeMap<String, String>,
    /// Empty if there is none.
    pub groups_claim: Vec<String>,
    pub trust_email: bool,
    pub tenants: Vec<String>,
    pub extra_audiences: Vec<String>,
    pub recheck: Option<Duration>,
    pub scim_token: Option<Spanned<SecretSource>>,
    pub id_jag_public_clients: bool,
}

impl Provider {
    /// The issuer with `{tenantid}` in it, if it is Entra's for many tenants.
    pub fn issuer_template(&self) -> Option<String> {
        let shared =
            ["/common/", "/organizations/"].into_iter().find(|part| self.issuer.contains(part));
        shared
            .filter(|_| self.kind == ProviderKind::Entra)
            .map(|part| self.issuer.replace(part, "/{tenantid}/"))
    }

    /// Whether a token's `iss` is this provider's.
    pub fn has_issuer(&self, issuer: &str) -> bool {
        match self.issuer_template() {
            Some(template) => {
                self.tenants.iter().any(|tenant| template.replace("{tenantid}", tenant) == issuer)
            }
            None => {
                issuer == self.issuer
                    || self.preset.drops_scheme
                        && self.issuer.split_once("://").is_some_and(|(_, rest)| rest == issuer)
            }
        }
    }

    pub fn has_groups(&self) -> bool {
        !self.groups_claim.is_empty() || self.scim_token.is_some()
    }
}

impl ProviderFile {
    pub fn validate(self, name: &str) -> Result<Provider, String> {
        check_identifier("a provider's name", name)?;
        let preset = self.kind.preset(self.issuer.as_deref().unwrap_or_default());
        let issuer = self
            .issuer
            .or(preset.issuer.map(str::to_owned))
            .ok_or("this provider needs an `issuer`")?;
        let recheck =
            Some(self.recheck.unwrap_or(Text::seconds(900)).get()).filter(|time| !time.is_zero());
        let offline_params = preset.offline_params.iter().filter(|_| recheck.is_some());
        let usual_scopes =
            [preset.scopes, if recheck.is_some() { preset.offline_scopes } else { "" }];
        let provider = Provider {
            name: name.to_owned(),
            title: self.title.unwrap_or_else(|| preset.title.unwrap_or(name).to_owned()),
            kind: self.kind,
            client_id: self.client_id,
            client_secret: self.client_secret,
            allow: WhoList(parsed(self.allow)),
            has_own_scopes: self.scopes.is_some(),
            scopes: self.scopes.unwrap_or_else(|| {
                usual_scopes.join(" ").split_whitespace().map(String::from).collect()
            }),
            params: offline_params
                .map(|(name, value)| ((*name).into(), (*value).into()))
                .chain(self.params)
                .collect(),
            groups_claim: match self.groups_claim {
                Some(ClaimPath::Name(name)) => vec![name],
                Some(ClaimPath::Path(path)) => path,
                None => preset.groups_claim.into_iter().map(String::from).collect(),
            },
            trust_email: self.trust_email,
            tenants: self.tenants.iter().map(|tenant| tenant.to_ascii_lowercase()).collect(),
            extra_audiences: self.extra_audiences,
            scim_token: self.scim_token,
            id_jag_public_clients: self.id_jag_public_clients,
            issuer,
            preset,
            recheck,
        };
        check(&provider).map(|()| provider)
    }
}

fn check(provider: &Provider) -> Result<(), String> {
    const OWN_PARAMS: &str = "client_id code_challenge code_challenge_method nonce redirect_uri response_mode response_type scope state";
    let is_shared = provider.issuer_template().is_some();
    let is_foreign = |who: &&Who| {
        !matches!(who, Who::Everyone | Who::Email(_)) && who.provider() != Some(&provider.name)
    };
    let has_oidc_settings = provider.groups_claim != ["groups"]
        || !provider.extra_audiences.is_empty()
        || !provider.tenants.is_empty()
        || provider.id_jag_public_clients;
    Err(
        if !provider
            .issuer
            .parse::<Endpoint>()
            .is_ok_and(|url| url.is_protected() && url.0.query().is_none())
        {
            "`issuer` must be an https URL without a query".into()
        } else if provider.issuer.trim_end_matches('/') == "https://accounts.google.com"
            && provider.kind != ProviderKind::Google
        {
            r#"anyone can have an account at this issuer; use `type = "google"`, which checks the Workspace"#.into()
        } else if provider.allow.0.is_empty() {
            "`allow` is empty, so nobody could sign in".into()
        } else if let Some(who) = provider.allow.0.iter().find(is_foreign) {
            format!(
                "`{who}` is none of this provider's users; write its groups as `group:{}/NAME`",
                provider.name
            )
        } else if is_shared && provider.tenants.is_empty() {
            "this issuer admits every tenant; put your tenant's id in it, or list the ids in `tenants`".into()
        } else if provider.trust_email && (is_shared || provider.preset.is_public) {
            "`trust_email` is only for an issuer that serves one organisation".into()
        } else if provider.kind == ProviderKind::Github && has_oidc_settings {
            "GitHub has no ID tokens, so `groups_claim`, `tenants`, `extra_audiences` and `id_jag_public_clients` have no effect".into()
        } else if let Some(name) =
            OWN_PARAMS.split(' ').find(|name| provider.params.contains_key(*name))
        {
            format!("the gateway sets the parameter `{name}` itself")
        } else {
            return Ok(());
        },
    )
}
