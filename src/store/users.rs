use std::collections::BTreeSet;

use sqlx::{Row, any::AnyRow};

use super::{Columns, Result, Store, Subject, Transaction, json};
use crate::model::{Id, Secret, Time, User};

#[derive(Clone, Copy)]
pub enum UserChange<'a> {
    Disable,
    Enable,
    Password(&'a Secret),
    /// Replaces the email address, groups, claims and admin flag.
    Attributes(&'a User),
    RemoveTotp,
    /// The provider no longer vouches for them, so what it said before no longer counts.
    RefusedByProvider,
    Remove,
}

impl Store {
    /// Returns false if the name is taken.
    pub async fn add_user(&self, user: &User, password_hash: Option<&Secret>) -> Result<bool> {
        let mut transaction = self.begin().await?;
        let added = insert(&mut transaction, user, password_hash).await?;
        transaction.commit().await?;
        Ok(added)
    }

    /// Returns false if there is a user already.
    pub async fn add_first_user(&self, user: &User, password_hash: &Secret) -> Result<bool> {
        let mut transaction = self.begin_change().await?;
        let other =
            sqlx::query("SELECT id FROM users LIMIT 1").fetch_optional(transaction.timed()).await?;
        let added = other.is_none() && insert(&mut transaction, user, Some(password_hash)).await?;
        transaction.commit().await?;
        Ok(added)
    }

    pub async fn has_local_users(&self) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM users WHERE issuer IS NULL LIMIT 1");
        Ok(query.fetch_optional(self.reader()).await?.is_some())
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        Ok(sqlx::query("SELECT * FROM users ORDER BY name")
            .try_map(user)
            .fetch_all(self.reader())
            .await?)
    }

    pub async fn user(&self, id: Id) -> Result<Option<User>> {
        let query = sqlx::query("SELECT * FROM users WHERE id = $1").bind(id.to_string());
        Ok(query.try_map(user).fetch_optional(self.reader()).await?)
    }

    /// The users with this name, login or email address.
    pub async fn users_called(&self, who: &str) -> Result<Vec<User>> {
        let query = sqlx::query(
            "SELECT * FROM users WHERE name = $1 OR name = $2 OR email = $2 OR login = $2 ORDER BY name",
        );
        Ok(query
            .bind(who)
            .bind(who.to_ascii_lowercase())
            .try_map(user)
            .fetch_all(self.reader())
            .await?)
    }

    /// A local user, and the hash of their password.
    pub async fn credentials(&self, name: &str) -> Result<Option<(User, Secret)>> {
        let found =
            sqlx::query("SELECT * FROM users WHERE name = $1 AND password_hash IS NOT NULL")
                .bind(name)
                .try_map(|row: AnyRow| {
                    let hash: String = row.try_get("password_hash")?;
                    Ok((user(row)?, hash.into()))
                });
        Ok(found.fetch_optional(self.reader()).await?)
    }

    /// Disabling a user, a new password and a provider's refusal also end their grants and sign-ins.
    pub async fn change_user(&self, id: Id, change: UserChange<'_>) -> Result<()> {
        let query = |sql: &'static str| sqlx::query(sql).bind(id.to_string());
        let update = match change {
            UserChange::Disable => query("UPDATE users SET disabled = 1 WHERE id = $1"),
            UserChange::Enable => query("UPDATE users SET disabled = 0 WHERE id = $1"),
            UserChange::Password(hash) => query("UPDATE users SET password_hash = $2 WHERE id = $1").bind(hash.expose()),
            UserChange::Attributes(user) => {
                query("UPDATE users SET email = $2, group_names = $3, claims = $4, admin = $5 WHERE id = $1")
                    .bind(&user.email)
                    .bind(json(&user.groups)?)
                    .bind(json(&user.claims)?)
                    .bind(i64::from(user.admin))
            }
            UserChange::RemoveTotp => query("UPDATE users SET totp = NULL WHERE id = $1"),
            UserChange::RefusedByProvider => {
                query("UPDATE users SET provider_token = NULL, group_names = '[]', groups_unknown = 1 WHERE id = $1")
            }
            UserChange::Remove => query("DELETE FROM users WHERE id = $1"),
        };
        let mut transaction = self.begin_change().await?;
        update.execute(transaction.timed()).await?;
        if matches!(
            change,
            UserChange::Disable | UserChange::Password(_) | UserChange::RefusedByProvider
        ) {
            end_access(&mut transaction, id).await?;
        } else if matches!(change, UserChange::RemoveTotp) {
            mark_withdrawal(&mut transaction, id).await?;
        }
        self.commit_change(transaction, &[Subject::User(id)]).await
    }
}

pub(super) async fn end_access(transaction: &mut Transaction, id: Id) -> Result<()> {
    for statement in
        ["UPDATE grants SET ended = 1 WHERE user_id = $1", "DELETE FROM signins WHERE user_id = $1"]
    {
        sqlx::query(statement).bind(id.to_string()).execute(transaction.timed()).await?;
    }
    mark_withdrawal(transaction, id).await
}

pub(super) async fn mark_withdrawal(transaction: &mut Transaction, id: Id) -> Result<()> {
    let query =
        sqlx::query("UPDATE users SET withdrawn_at = $2 WHERE id = $1").bind(id.to_string());
    query.bind(Time::now()).execute(transaction.timed()).await?;
    Ok(())
}

pub(super) async fn insert(
    transaction: &mut Transaction,
    user: &User,
    password_hash: Option<&Secret>,
) -> Result<bool> {
    let inserted = sqlx::query(
        "INSERT INTO users (id, name, issuer, email, password_hash, group_names, claims, admin, created_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
    )
    .bind(user.id.to_string())
    .bind(&user.name)
    .bind(&user.issuer)
    .bind(&user.email)
    .bind(password_hash.map(Secret::expose))
    .bind(json(&user.groups)?)
    .bind(json(&user.claims)?)
    .bind(i64::from(user.admin))
    .bind(user.created_at)
    .execute(transaction.timed())
    .await?;
    Ok(inserted.rows_affected() == 1)
}

pub(super) fn user(row: AnyRow) -> sqlx::Result<User> {
    let mut groups: BTreeSet<String> = row.json("group_names")?;
    groups.append(&mut row.json("scim_groups")?);
    Ok(User {
        id: row.id("id")?,
        name: row.try_get("name")?,
        issuer: row.try_get("issuer")?,
        login: row.try_get("login")?,
        email: row.try_get("email")?,
        groups,
        groups_unknown: row.flag("groups_unknown")?,
        claims: row.json("claims")?,
        admin: row.flag("admin")?,
        disabled: row.flag("disabled")?,
        deprovisioned: row.flag("deprovisioned")?,
        has_totp: row.try_get::<Option<String>, _>("totp")?.is_some(),
        created_at: row.try_get("created_at")?,
        withdrawn_at: row.try_get("withdrawn_at")?,
    })
}
