//! What is sealed inside each token. Clients hold these across upgrades, so the layouts are a
//! stored format.

use serde::{Deserialize, Serialize};

use crate::{
    keys::{Keys, Purpose},
    model::{Digest, Id, Secret, Time},
};

pub struct AccessToken {
    pub grant: Id,
    pub expires_at: Time,
    /// With spaces between.
    pub scope: String,
}

impl AccessToken {
    const ISSUED: (&str, Purpose) = ("mcpg_at_", Purpose::AccessToken);
    const PERSONAL: (&str, Purpose) = ("mcpg_pt_", Purpose::PersonalToken);

    pub fn seal(&self, keys: &Keys) -> Secret {
        self.seal_as(keys, Self::ISSUED)
    }

    pub fn seal_as_personal(&self, keys: &Keys) -> Secret {
        self.seal_as(keys, Self::PERSONAL)
    }

    pub fn open(keys: &Keys, token: &[u8]) -> Option<Self> {
        let open = |(prefix, purpose): (&str, _)| {
            keys.open(purpose, b"", token.strip_prefix(prefix.as_bytes())?)
        };
        let mut plain = open(Self::ISSUED).or_else(|| open(Self::PERSONAL))?;
        let (grant, expires_at) = id_and_number(&plain)?;
        plain.drain(..size_of::<Id>() + size_of::<i64>());
        Some(Self { grant, expires_at: Time(expires_at), scope: String::from_utf8(plain).ok()? })
    }

    fn seal_as(&self, keys: &Keys, (prefix, purpose): (&str, Purpose)) -> Secret {
        let plain =
            [&self.grant.0[..], &self.expires_at.0.to_be_bytes(), self.scope.as_bytes()].concat();
        format!("{prefix}{}", keys.seal(purpose, b"", &plain)).into()
    }
}

pub struct RefreshToken {
    pub grant: Id,
    pub generation: i64,
}

impl RefreshToken {
    const PREFIX: &str = "mcpg_rt_";

    /// Repeatable, so that racing refreshes all get the same successor.
    pub fn seal(&self, keys: &Keys) -> Secret {
        let plain = [&self.grant.0[..], &self.generation.to_be_bytes()].concat();
        format!("{}{}", Self::PREFIX, keys.seal_repeatably(Purpose::RefreshToken, b"", &plain))
            .into()
    }

    pub fn open(keys: &Keys, token: &str) -> Option<Self> {
        let plain =
            keys.open(Purpose::RefreshToken, b"", token.strip_prefix(Self::PREFIX)?.as_bytes())?;
        id_and_number(&plain).map(|(grant, generation)| Self { grant, generation })
    }
}

/// An authorization code (OAuth 2.1 §4.1.2). None exists without a PKCE challenge.
#[derive(Serialize, Deserialize)]
pub struct Code {
    pub grant: Id,
    pub challenge: Digest,
    pub redirect: Digest,
}

fn id_and_number(plain: &[u8]) -> Option<(Id, i64)> {
    let (id, rest) = plain.split_first_chunk()?;
    Some((Id(*id), i64::from_be_bytes(*rest.first_chunk()?)))
}
