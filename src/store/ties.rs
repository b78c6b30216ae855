//! Which SCIM user is which signed-in user, and what follows for them. That is written to `users` in
//! the transaction of the change, so reading a user needs no join.
//!
//! A tie is by `externalId`, else by `userName`, and outlasts a change of either: Entra renames a
//! user as it deactivates them. Names get reused, so one never takes a user from another record.

use std::collections::BTreeSet;

use sqlx::{Row, any::AnyRow};

use super::{Columns, Resource, Result, Transaction, json, users};
use crate::model::{Id, Profile};

/// Ties a record that was created or changed. Returns the users who lost their tie to it.
pub(super) async fn link_record(
    transaction: &mut Transaction,
    provider: &str,
    record: &Resource,
) -> Result<Vec<(Id, String)>> {
    let query = |sql: &'static str| sqlx::query(sql).bind(record.id.to_string()).bind(provider);
    let by_id = query("UPDATE users SET scim_id = $1 WHERE provider = $2 AND external_id = $3");
    if by_id.bind(&record.external_id).execute(transaction.timed()).await?.rows_affected() > 0 {
        return untie_namesakes(transaction, &record.id.to_string()).await;
    }
    // A deleted user comes back only if the provider gives the new record the same `externalId`.
    let by_name = query(
        "UPDATE users SET scim_id = $1
         WHERE provider = $2
             AND (email = $3 OR login = $3 AND NOT EXISTS (SELECT 1 FROM users AS tied WHERE tied.scim_id = $1))
             AND (scim_id IS NULL OR EXISTS (
                 SELECT 1 FROM scim_resources AS old
                 WHERE old.id = users.scim_id AND deleted = 1 AND COALESCE(old.external_id, '') = $4))",
    );
    let by_name = by_name
        .bind(record.name.to_ascii_lowercase())
        .bind(record.external_id.as_deref().unwrap_or_default());
    by_name.execute(transaction.timed()).await?;
    Ok(Vec::new())
}

/// Ties someone who signs in, and applies their record. Returns the others whom that changed.
pub(super) async fn link_user(
    transaction: &mut Transaction,
    provider: &str,
    id: Id,
    profile: &Profile,
) -> Result<Vec<Id>> {
    let record: Option<String> = sqlx::query_scalar(
        "UPDATE users SET scim_id = COALESCE(
             (SELECT id FROM scim_resources WHERE provider = $2 AND kind = 'User' AND external_id = $3
              ORDER BY deleted, active LIMIT 1),
             scim_id,
             (SELECT id FROM scim_resources AS record
              WHERE provider = $2 AND kind = 'User' AND name_key IN ($4, $5)
                  AND (name_key = $5 OR NOT EXISTS (SELECT 1 FROM users AS tied WHERE tied.scim_id = record.id))
              ORDER BY deleted, active LIMIT 1))
         WHERE id = $1 RETURNING scim_id",
    )
    .bind(id.to_string())
    .bind(provider)
    .bind(&profile.external_id)
    .bind(&profile.login)
    .bind(&profile.email)
    .fetch_one(transaction.timed())
    .await?;
    let Some(record) = record else { return Ok(Vec::new()) };
    let mut changed = untie_namesakes(transaction, &record).await?;
    changed.extend(apply(transaction, provider, &record).await?);
    Ok(changed.into_iter().map(|(id, _)| id).filter(|other| *other != id).collect())
}

/// Once a record's own subject is known, whoever merely had its name is someone else.
async fn untie_namesakes(transaction: &mut Transaction, record: &str) -> Result<Vec<(Id, String)>> {
    let untied = sqlx::query(
        "UPDATE users SET scim_id = NULL, scim_groups = '[]'
         WHERE scim_id = $1 AND deprovisioned = 0 AND EXISTS (
             SELECT 1 FROM scim_resources AS record JOIN users AS owner ON owner.scim_id = record.id
             WHERE record.id = $1 AND owner.external_id = record.external_id AND owner.id <> users.id
                 AND record.name_key <> COALESCE(users.email, ''))
         RETURNING id, name",
    );
    let untied =
        untied.bind(record).try_map(|row: AnyRow| Ok((row.id("id")?, row.try_get("name")?)));
    Ok(untied.fetch_all(transaction.timed()).await?)
}

/// Brings the users who are tied to a SCIM user in line with it. Returns those who changed.
pub(super) async fn apply(
    transaction: &mut Transaction,
    provider: &str,
    record: &str,
) -> Result<Vec<(Id, String)>> {
    let query = |sql: &'static str| sqlx::query(sql).bind(record).bind(provider);
    let tied = query(
        "SELECT users.id, users.name, group_names, scim_groups, deprovisioned, active
         FROM users JOIN scim_resources ON scim_resources.id = scim_id WHERE scim_id = $1 AND users.provider = $2",
    );
    let mut changed = Vec::new();
    for row in tied.fetch_all(transaction.timed()).await? {
        // Entra's tokens name a group by what its SCIM client sends as `externalId`.
        let memberships = query(
            "SELECT name, external_id FROM scim_members JOIN scim_resources ON id = group_id WHERE member_id = $1 AND provider = $2",
        );
        let names = memberships
            .try_map(|row: AnyRow| Ok([row.try_get(0)?, row.try_get::<Option<String>, _>(1)?]));
        let names = names.fetch_all(transaction.timed()).await?.into_iter().flatten().flatten();
        let groups: BTreeSet<_> = names.map(|name| format!("{provider}/{name}")).collect();
        let (id, active, had) =
            (row.id("id")?, row.flag("active")?, row.json::<BTreeSet<String>>("scim_groups")?);
        if groups == had && active != row.flag("deprovisioned")? {
            continue;
        }
        // Leaving a group must count now, even if the last token also listed it.
        let claimed = &row.json::<BTreeSet<String>>("group_names")? - &(&had - &groups);
        sqlx::query(
            "UPDATE users SET scim_groups = $2, group_names = $3, deprovisioned = $4 WHERE id = $1",
        )
        .bind(id.to_string())
        .bind(json(&groups)?)
        .bind(json(&claimed)?)
        .bind(i64::from(!active))
        .execute(transaction.timed())
        .await?;
        if !active {
            users::end_access(transaction, id).await?;
        } else if !had.is_subset(&groups) {
            users::mark_withdrawal(transaction, id).await?;
        }
        changed.push((id, row.try_get("name")?));
    }
    Ok(changed)
}
