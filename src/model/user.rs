use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Id, Time};

/// A person who can sign in.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct User {
    pub id: Id,
    pub name: String,
    /// Set by the operator, so it counts as verified.
    pub email: Option<String>,
    pub groups: BTreeSet<String>,
    /// Attributes that `per = ["claim:NAME"]` and `user.claims` read.
    pub claims: BTreeMap<String, serde_json::Value>,
    pub admin: bool,
    pub disabled: bool,
    pub created_at: Time,
}

impl User {
    pub const MAX_NAME: usize = 64;

    /// A user with nothing but a name.
    pub fn local(name: &str) -> Result<Self, String> {
        Ok(Self {
            id: Id::random(),
            name: Self::local_name(name)?,
            email: None,
            groups: BTreeSet::new(),
            claims: BTreeMap::new(),
            admin: false,
            disabled: false,
            created_at: Time::now(),
        })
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
}
