//! The single-use link at which an invited user, or one who has forgotten theirs, chooses a password.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Identity;
use crate::{
    keys::{Keys, Purpose},
    model::{Digest, Id, Secret, Time, User},
    store::{StoreError, UserChange},
};

#[derive(Serialize, Deserialize)]
pub struct PasswordLink {
    user: Id,
    /// So that a new password, or being disabled, voids every earlier link.
    withdrawn_at: i64,
}

impl PasswordLink {
    pub const LIFETIME: Duration = Duration::from_hours(72);

    pub fn seal(keys: &Keys, user: &User, now: Time) -> String {
        let link = Self { user: user.id, withdrawn_at: user.withdrawn_at.0 };
        keys.seal_value(Purpose::PasswordLink, b"", now + Self::LIFETIME, &link)
    }
}

impl Identity {
    /// Whose link this is, if it still works.
    pub async fn user_of_link(&self, token: &str, now: Time) -> Result<Option<User>, StoreError> {
        let link: Option<PasswordLink> =
            self.keys.open_value(Purpose::PasswordLink, b"", now, token);
        let Some(link) = link else { return Ok(None) };
        Ok(self
            .store
            .user(link.user)
            .await?
            .filter(|user| user.withdrawn_at.0 == link.withdrawn_at && !user.disabled))
    }

    /// Returns false if someone else followed a link of this user first.
    pub async fn follow_link(
        &self,
        user: &User,
        hash: &Secret,
        now: Time,
    ) -> Result<bool, StoreError> {
        let turn = Digest::of(format!("password link {} {}", user.id, user.withdrawn_at.0));
        let is_first = self.store.use_once(&turn, now + Duration::from_mins(1)).await?;
        if is_first {
            self.store.change_user(user.id, UserChange::Password(hash)).await?;
        }
        Ok(is_first)
    }
}
