//! Who acts, and the patterns by which the config names them.

use std::{fmt, str::FromStr};

use super::{ClientKind, Patterns, User, user::provider_of};

/// Someone, acting through a client application.
#[derive(Clone, Debug, PartialEq)]
pub struct Actor {
    pub principal: Principal,
    pub client_id: String,
    pub client_kind: ClientKind,
}

/// Whom a call is made for: a person, or a machine acting for itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Principal {
    /// Never given to anyone else: budgets, sessions and tasks hang on it.
    key: String,
    user: Option<User>,
}

impl Principal {
    /// No username has a colon before a slash, so none can pass for a machine.
    pub const MACHINE_PREFIX: &str = "client:";

    pub fn person(user: User) -> Self {
        Self { key: user.id.to_string(), user: Some(user) }
    }

    pub fn machine(client_id: &str) -> Self {
        Self { key: format!("{}{client_id}", Self::MACHINE_PREFIX), user: None }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// How the trail and the command line name this principal.
    pub fn label(&self) -> &str {
        self.user.as_ref().map_or(&self.key, |user| &user.name)
    }

    pub fn user(&self) -> Option<&User> {
        self.user.as_ref()
    }
}

/// One entry of `allow`, `deny`, `who` or `unless`.
#[derive(Clone, Debug)]
pub enum Who {
    Everyone,
    User(String),
    Group(String),
    Email(Patterns),
    Machine(String),
}

impl Who {
    /// The provider whose user or group this is.
    pub fn provider(&self) -> Option<&str> {
        match self {
            Self::User(name) | Self::Group(name) => provider_of(name),
            _ => None,
        }
    }

    /// `None` if it cannot be known.
    fn names(&self, principal: &Principal) -> Option<bool> {
        Some(match (self, principal.user()) {
            (Self::Everyone, _) => true,
            (Self::User(name), Some(user)) => user.name == *name,
            (Self::Group(group), Some(user)) if user.groups.contains(group) => true,
            (Self::Group(_), Some(user))
                if user.groups_unknown && self.provider() == user.provider() =>
            {
                return None;
            }
            (Self::Email(pattern), Some(User { email: Some(email), .. })) => {
                pattern.matches(&email.to_ascii_lowercase())
            }
            // They may have it, and only not have confirmed it.
            (Self::Email(_), Some(user)) if user.provider().is_some() => return None,
            (Self::Machine(id), None) => {
                principal.key.strip_prefix(Principal::MACHINE_PREFIX) == Some(id)
            }
            _ => false,
        })
    }
}

impl FromStr for Who {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "*" => Ok(Self::Everyone),
            Some(("user" | "group" | "client", name)) if name.contains('*') => {
                Err(format!("`{text}`: only `email:` takes a wildcard; `*` alone means everyone"))
            }
            Some(("user", name)) => User::any_name(name).map(Self::User),
            Some(("group", name)) if !name.is_empty() => Ok(Self::Group(name.to_owned())),
            Some(("client", id)) => Ok(Self::Machine(id.to_owned())),
            Some(("email", pattern)) if pattern.contains('@') => {
                Patterns::new(&[pattern.to_ascii_lowercase()]).map(Self::Email)
            }
            _ => Err(format!(
                "`{text}` names nobody; write `*`, `user:NAME`, `group:NAME`, `group:PROVIDER/NAME`, `email:*@DOMAIN` or `client:ID`"
            )),
        }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everyone => f.write_str("*"),
            Self::User(name) => write!(f, "user:{name}"),
            Self::Group(name) => write!(f, "group:{name}"),
            Self::Email(pattern) => write!(f, "email:{}", pattern.written().concat()),
            Self::Machine(id) => write!(f, "client:{id}"),
        }
    }
}

/// Alternatives: a principal is in the list when one entry names them.
#[derive(Clone, Debug, Default)]
pub struct WhoList(pub Vec<Who>);

impl WhoList {
    pub fn everyone() -> Self {
        Self(vec![Who::Everyone])
    }

    /// For lists that give something: being in them must be certain.
    pub fn includes(&self, principal: &Principal) -> bool {
        self.0.iter().any(|who| who.names(principal) == Some(true))
    }

    /// Whether an `email:` entry has this address.
    pub fn has_address(&self, address: &str) -> bool {
        self.0.iter().any(|who| matches!(who, Who::Email(pattern) if pattern.matches(&address.to_ascii_lowercase())))
    }

    /// For lists that take something away: an unknown group or address counts as a match.
    pub fn may_include(&self, principal: &Principal) -> bool {
        self.0.iter().any(|who| who.names(principal) != Some(false))
    }
}

impl fmt::Display for WhoList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Who::to_string).collect::<Vec<_>>().join(", "))
    }
}
