//! Users who come from a provider, and sign-ins that are under way there.

use sqlx::{Row, any::AnyRow};

use super::{
    Result, Store, Subject, json, ties,
    users::{self, user},
};
use crate::model::{Digest, Id, Profile, Time, User};

/// What a provider said of a person, and when.
pub struct Vouching<'a> {
    pub provider: &'a str,
    pub issuer: &'a str,
    pub profile: &'a Profile,
    /// For `recheck`: a sealed token, and when to use it. `None` keeps what is stored.
    pub recheck: Option<(String, Time)>,
    /// When the provider said it.
    pub said_at: Time,
}

impl Store {
    /// Adds or updates a provider's user and returns them, as they stand after SCIM's word too.
    /// One who is not `welcome` loses their access, and is not added in the first place.
    /// `None` if something was taken from the user after the provider spoke.
    pub async fn save_profile(
        &self,
        vouching: Vouching<'_>,
        welcome: impl FnOnce(&User) -> bool,
    ) -> Result<Option<User>> {
        let Vouching { provider, issuer, profile, recheck, said_at } = vouching;
        let new = User {
            issuer: Some(issuer.to_owned()),
            ..User::named(format!("{provider}/{}", profile.subject))
        };
        let load =
            || sqlx::query("SELECT * FROM users WHERE name = $1").bind(&new.name).try_map(user);
        let mut transaction = self.begin_change().await?;
        let is_new = users::insert(&mut transaction, &new, None).await?;
        let before = load().fetch_one(transaction.timed()).await?;
        // The same subject at another issuer is another person.
        if before.issuer != new.issuer {
            return Ok(Some(before));
        }
        if said_at < before.withdrawn_at {
            return Ok(None);
        }
        let groups: Vec<_> =
            profile.groups.iter().map(|group| format!("{provider}/{group}")).collect();
        let (token, recheck_at) = recheck.unzip();
        sqlx::query(
            "UPDATE users SET provider = $2, external_id = $3, login = $4, email = $5, group_names = $6,
                 groups_unknown = $7, claims = $8, vouched_at = $9,
                 provider_token = COALESCE($10, provider_token), recheck_at = COALESCE($11, recheck_at)
             WHERE id = $1",
        )
        .bind(before.id.to_string())
        .bind(provider)
        .bind(&profile.external_id)
        .bind(&profile.login)
        .bind(&profile.email)
        .bind(json(&groups)?)
        .bind(i64::from(profile.groups_unknown))
        .bind(json(&profile.claims)?).bind(said_at)
        .bind(token)
        .bind(recheck_at)
        .execute(transaction.timed())
        .await?;
        let mut changed = ties::link_user(&mut transaction, provider, before.id, profile).await?;

        let after = load().fetch_one(transaction.timed()).await?;
        match (welcome(&after), is_new) {
            (false, true) => return Ok(transaction.rollback().await.map(|()| Some(after))?),
            (false, false) => {
                users::end_access(&mut transaction, after.id).await?;
                changed.push(after.id);
            }
            (true, _) => {}
        }
        changed.extend((!is_new && after != before).then_some(after.id));
        let subjects: Vec<_> = changed.into_iter().map(Subject::User).collect();
        self.commit_change(transaction, &subjects).await.map(|()| Some(after))
    }

    /// A provider's user, if the provider has vouched for them since `time`.
    pub async fn user_vouched_since(&self, name: &str, time: Time) -> Result<Option<User>> {
        let query = sqlx::query("SELECT * FROM users WHERE name = $1 AND vouched_at > $2")
            .bind(name)
            .bind(time);
        Ok(query.try_map(user).fetch_optional(self.reader()).await?)
    }

    /// Takes up to `count` users who have access and are due for a recheck, each with their sealed
    /// token. They are due again at `next`, so that no other process takes them meanwhile.
    pub async fn claim_rechecks(
        &self,
        provider: &str,
        now: Time,
        next: Time,
        count: i64,
    ) -> Result<Vec<(User, String)>> {
        let query = sqlx::query(
            "UPDATE users SET recheck_at = $3 WHERE recheck_at <= $2 AND id IN (
                 SELECT id FROM users AS due
                 WHERE provider = $1 AND provider_token IS NOT NULL AND recheck_at <= $2 AND (
                     EXISTS (SELECT 1 FROM grants WHERE user_id = due.id AND ended = 0 AND expires_at > $2)
                     OR EXISTS (SELECT 1 FROM signins WHERE user_id = due.id AND expires_at > $2))
                 ORDER BY recheck_at LIMIT $4)
             RETURNING *",
        );
        let with_token =
            |row: AnyRow| row.try_get("provider_token").and_then(|token| Ok((user(row)?, token)));
        Ok(query
            .bind(provider)
            .bind(now)
            .bind(next)
            .bind(count)
            .try_map(with_token)
            .fetch_all(self.writer())
            .await?)
    }

    /// Returns false if the token is no longer `old`, because the person has signed in anew.
    pub async fn replace_provider_token(
        &self,
        id: Id,
        old: &str,
        new: &str,
        recheck_at: Time,
    ) -> Result<bool> {
        let query = sqlx::query(concat!(
            "UPDATE users SET provider_token = $3, recheck_at = $4 WHERE id = $1 AND ",
            super::sealed::still_holds!("provider_token", "$2")
        ));
        let updated = query
            .bind(id.to_string())
            .bind(old)
            .bind(new)
            .bind(recheck_at)
            .execute(self.writer())
            .await?;
        Ok(updated.rows_affected() == 1)
    }

    /// Remembers a sign-in that has gone to a provider. Only the `newest` so many are kept.
    pub async fn add_login(
        &self,
        key: &Digest,
        sealed: &str,
        expires_at: Time,
        newest: i64,
    ) -> Result<()> {
        let mut transaction = self.begin().await?;
        sqlx::query("INSERT INTO logins (digest, sealed, expires_at) VALUES ($1, $2, $3)")
            .bind(key)
            .bind(sealed)
            .bind(expires_at)
            .execute(transaction.timed())
            .await?;
        sqlx::query("DELETE FROM logins WHERE expires_at <= (SELECT expires_at FROM logins ORDER BY expires_at DESC LIMIT 1 OFFSET $1)")
            .bind(newest)
            .execute(transaction.timed())
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Each can be taken once.
    pub async fn take_login(&self, key: &Digest) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("DELETE FROM logins WHERE digest = $1 RETURNING sealed").bind(key);
        Ok(query.fetch_all(self.writer()).await?.pop())
    }
}
