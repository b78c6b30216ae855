use std::ops::Range;

use serde::Serialize;

use super::{Digest, Id, Scopes, Time};

/// One consent: who lets which client use which server. Every token is a sealed pointer to one.
#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    pub id: Id,
    /// `None` for a machine acting for itself.
    #[serde(skip)]
    pub user_id: Option<Id>,
    /// A machine's grant lasts only while this is the credential that it has.
    #[serde(skip)]
    pub credential: Option<Digest>,
    /// A personal token's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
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
    /// When a call last came, to within a few minutes.
    pub used_at: Option<Time>,
    #[serde(skip)]
    pub ended: bool,
}

impl Grant {
    /// A grant whose tokens are issued at once, without a code.
    pub fn new(
        user_id: Option<Id>,
        client_id: &str,
        server: &str,
        scope: Scopes,
        lifetime: Range<Time>,
    ) -> Self {
        Self {
            id: Id::random(),
            user_id,
            credential: None,
            label: None,
            client_id: client_id.to_owned(),
            server: server.to_owned(),
            asked: scope.clone(),
            scope,
            generation: 1,
            superseded: Vec::new(),
            created_at: lifetime.start,
            refreshed_at: lifetime.start,
            expires_at: lifetime.end,
            used_at: None,
            ended: false,
        }
    }

    pub fn is_live(&self, now: Time) -> bool {
        !self.ended && now < self.expires_at
    }
}
