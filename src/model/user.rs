use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Id, Time};

pub type Claims = BTreeMap<String, serde_json::Value>;

/// A person who can sign in, with a password or through a provider.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct User {
    pub id: Id,
    /// `alice`, or for a provider's user `okta/<subject>`.
    pub name: String,
    /// The provider's issuer, which with the subject is the person's identity (OIDC Core §5.7).
    #[serde(skip)]
    pub issuer: Option<String>,
    /// What the provider calls them. For people to read: it can change, and be given to another.
    pub login: Option<String>,
    /// Only ever a verified address.
    pub email: Option<String>,
    /// A provider's groups are qualified: `okta/eng`.
    pub groups: BTreeSet<String>,
    /// The provider did not say, so they may be in any other of its groups.
    pub groups_unknown: bool,
    /// Attributes that `per = ["claim:NAME"]` and `user.claims` read.
    pub claims: Claims,
    pub admin: bool,
    /// By the operator.
    pub disabled: bool,
    /// By the provider, through SCIM.
    pub deprovisioned: bool,
    pub has_totp: bool,
    pub created_at: Time,
    /// When access, a credential or a group was last taken from them. A half-done sign-in or a
    /// provider's word from before then must not bring it back.
    #[serde(skip)]
    pub withdrawn_at: Time,
}

impl User {
    pub const MAX_NAME: usize = 64;

    /// A local user with nothing but a name.
    pub fn local(name: &str) -> Result<Self, String> {
        Self::local_name(name).map(Self::named)
    }

    pub fn named(name: String) -> Self {
        Self {
            id: Id::random(),
            name,
            issuer: None,
            login: None,
            email: None,
            groups: BTreeSet::new(),
            groups_unknown: false,
            claims: Claims::new(),
            admin: false,
            disabled: false,
            deprovisioned: false,
            has_totp: false,
            created_at: Time::now(),
            withdrawn_at: Time(0),
        }
    }

    /// The stored spelling of a local user's name: lower case, as phones capitalise what is typed.
    pub fn local_name(typed: &str) -> Result<String, String> {
        let name = typed.trim().to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-@+".contains(c);
        if name.is_empty() || name.len() > Self::MAX_NAME || !name.chars().all(allowed) {
            return Err(format!(
                "a username has 1 to {} letters, digits or any of . _ - @ +",
                Self::MAX_NAME
            ));
        }
        Ok(name)
    }

    /// The stored spelling of any user's name. A provider's subjects are case-sensitive.
    pub fn any_name(written: &str) -> Result<String, String> {
        if provider_of(written).is_some() {
            Ok(written.to_owned())
        } else {
            Self::local_name(written)
        }
    }

    pub fn provider(&self) -> Option<&str> {
        provider_of(&self.name)
    }

    /// What to call them on a page.
    pub fn shown_name(&self) -> &str {
        self.login.as_ref().unwrap_or(&self.name)
    }
}

/// The provider in a qualified user or group name.
pub fn provider_of(name: &str) -> Option<&str> {
    name.split_once('/').map(|(provider, _)| provider)
}

/// What a provider says of a person.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub subject: String,
    /// What its SCIM client sends as `externalId`.
    pub external_id: String,
    pub login: Option<String>,
    /// Only ever a verified address.
    pub email: Option<String>,
    /// Not qualified.
    pub groups: BTreeSet<String>,
    pub groups_unknown: bool,
    pub claims: Claims,
}
