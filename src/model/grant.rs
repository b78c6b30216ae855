use serde::Serialize;

use super::{Id, Scopes, Time};

/// One consent: who lets which client use which server. Every token is a sealed pointer to one.
#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    pub id: Id,
    #[serde(skip)]
    pub user_id: Id,
    pub client_id: String,
    pub server: String,
    pub scope: Scopes,
    /// The part of `scope` that the client asked for. The person added the rest at consent.
    #[serde(skip)]
    pub asked: Scopes,
    /// 0 until the authorization code is redeemed, then one more with each refresh.
    #[serde(skip)]
    pub generation: i64,
    /// When the latest generations were superseded, newest first.
    #[serde(skip)]
    pub superseded: Vec<Time>,
    pub created_at: Time,
    pub refreshed_at: Time,
    pub expires_at: Time,
    #[serde(skip)]
    pub ended: bool,
}

impl Grant {
    pub fn is_live(&self, now: Time) -> bool {
        !self.ended && now < self.expires_at
    }
}
