//! Who acts, and the patterns by which the config names them.

use std::{fmt, str::FromStr};

use super::{ClientKind, Patterns, User};

/// Someone, acting through a client application.
#[derive(Clone, Debug, PartialEq)]
pub struct Actor {
    pub principal: Principal,
    pub client_id: String,
    pub client_kind: ClientKind,
}

/// Whom a call is made for.
#[derive(Clone, Debug, PartialEq)]
pub struct Principal {
    /// Never reused: budgets, sessions and tasks hang on it.
    key: String,
    user: User,
}

impl Principal {
    pub fn person(user: User) -> Self {
        Self { key: user.id.to_string(), user }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// How the trail and the command line name this principal.
    pub fn label(&self) -> &str {
        &self.user.name
    }

    pub fn user(&self) -> &User {
        &self.user
    }
}

/// One entry of `allow`, `deny`, `who` or `unless`.
#[derive(Clone, Debug)]
pub enum Who {
    Everyone,
    User(String),
    Group(String),
    Email(Patterns),
}

impl Who {
    fn matches(&self, principal: &Principal) -> bool {
        let user = principal.user();
        match self {
            Self::Everyone => true,
            Self::User(name) => user.name == *name,
            Self::Group(group) => user.groups.contains(group),
            Self::Email(pattern) => user
                .email
                .as_ref()
                .is_some_and(|email| pattern.matches(&email.to_ascii_lowercase())),
        }
    }
}

impl FromStr for Who {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "*" => Ok(Self::Everyone),
            Some(("user" | "group", name)) if name.contains('*') => {
                Err(format!("`{text}`: only `email:` takes a wildcard; `*` alone means everyone"))
            }
            Some(("user", name)) => User::local_name(name).map(Self::User),
            Some(("group", name)) if !name.is_empty() => Ok(Self::Group(name.to_owned())),
            Some(("email", pattern)) if pattern.contains('@') => {
                Patterns::new(&[pattern.to_ascii_lowercase()]).map(Self::Email)
            }
            _ => Err(format!(
                "`{text}` names nobody; write `*`, `user:NAME`, `group:NAME` or `email:*@DOMAIN`"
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

    pub fn includes(&self, principal: &Principal) -> bool {
        self.0.iter().any(|who| who.matches(principal))
    }
}

impl fmt::Display for WhoList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Who::to_string).collect::<Vec<_>>().join(", "))
    }
}
