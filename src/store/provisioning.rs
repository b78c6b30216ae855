//! Users and groups as a provider has sent them by SCIM.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use sqlx::{Row, any::AnyRow};

use super::{Columns, Result, Store, StoreError, Subject, Transaction, json, ties};
use crate::model::{Id, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    User,
    Group,
}

impl ResourceKind {
    pub fn name(self) -> &'static str {
        ["User", "Group"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Resource {
    pub id: Id,
    pub kind: ResourceKind,
    /// `userName` or `displayName`. Unique, whatever its case.
    pub name: String,
    pub external_id: Option<String>,
    pub active: bool,
    /// The attributes as they were sent, apart from the members.
    pub attributes: Map<String, Value>,
    pub members: BTreeSet<String>,
    pub created_at: Time,
    pub modified_at: Time,
}

/// The resources that fit everything given.
#[derive(Debug, Default)]
pub struct ResourceSearch<'a> {
    pub id: Option<&'a str>,
    pub name: Option<&'a str>,
    pub external_id: Option<&'a str>,
    pub with_members: bool,
}

/// What became of a change.
pub enum Saved {
    /// The resource, and the names of the users whom it affected.
    Done(Resource, Vec<String>),
    NotFound,
    NameTaken,
}

impl Store {
    /// How many resources fit, and `limit` of them from `offset` on, oldest first.
    pub async fn scim_resources(
        &self,
        (provider, kind): (&str, ResourceKind),
        search: &ResourceSearch<'_>,
        (offset, limit): (i64, i64),
    ) -> Result<(i64, Vec<Resource>)> {
        // Naming one column outright lets the database use its index.
        let name = search.name.map(str::to_lowercase);
        let columns =
            [("id", search.id), ("name_key", name.as_deref()), ("external_id", search.external_id)];
        let (column, value) = columns
            .into_iter()
            .find_map(|(column, value)| Some((column, value?)))
            .unwrap_or(("provider", provider));
        let from = format!(
            "FROM scim_resources WHERE provider = $1 AND kind = $2 AND deleted = 0 AND {column} = $3"
        );
        let query = |sql: String| {
            sqlx::query(sqlx::AssertSqlSafe(sql)).bind(provider).bind(kind.name()).bind(value)
        };
        let total =
            query(format!("SELECT COUNT(*) {from}")).fetch_one(self.reader()).await?.try_get(0)?;
        let page = query(format!("SELECT * {from} ORDER BY created_at, id LIMIT $4 OFFSET $5"))
            .bind(limit)
            .bind(offset);
        let mut resources = page.try_map(resource).fetch_all(self.reader()).await?;
        for group in
            resources.iter_mut().filter(|_| search.with_members && kind == ResourceKind::Group)
        {
            group.members = members(&self.reader, group.id).await?;
        }
        Ok((total, resources))
    }

    pub async fn add_scim_resource(&self, provider: &str, new: Resource) -> Result<Saved> {
        let transaction = self.begin_change().await?;
        self.save_scim_resource(transaction, provider, None, new, false).await
    }

    /// Replaces a resource with what `edit` makes of it, with no other change in between.
    pub async fn edit_scim_resource<E: From<StoreError>>(
        &self,
        (provider, kind): (&str, ResourceKind),
        id: Id,
        edit: impl FnOnce(&Resource) -> Result<Resource, E>,
    ) -> Result<Saved, E> {
        let mut transaction = self.begin_change().await?;
        let Some(old) = load(&mut transaction, (provider, kind), id).await? else {
            return Ok(Saved::NotFound);
        };
        let new = edit(&old)?;
        Ok(self.save_scim_resource(transaction, provider, Some(old), new, false).await?)
    }

    /// A deleted user's name and external id are kept, so that they stay out if they sign in.
    pub async fn delete_scim_resource(
        &self,
        (provider, kind): (&str, ResourceKind),
        id: Id,
    ) -> Result<Saved> {
        let mut transaction = self.begin_change().await?;
        let Some(old) = load(&mut transaction, (provider, kind), id).await? else {
            return Ok(Saved::NotFound);
        };
        let gone = Resource {
            active: false,
            attributes: Map::new(),
            members: BTreeSet::new(),
            ..old.clone()
        };
        sqlx::query("DELETE FROM scim_members WHERE member_id = $1 AND $2 = 'User'")
            .bind(id.to_string())
            .bind(kind.name())
            .execute(transaction.timed())
            .await?;
        self.save_scim_resource(transaction, provider, Some(old), gone, true).await
    }

    async fn save_scim_resource(
        &self,
        mut transaction: Transaction,
        provider: &str,
        old: Option<Resource>,
        new: Resource,
        deleted: bool,
    ) -> Result<Saved> {
        if !write(&mut transaction, provider, &new, deleted).await? {
            return Ok(Saved::NameTaken);
        }
        let mut changed = Vec::new();
        let concerned = match new.kind {
            ResourceKind::User if deleted => vec![new.id.to_string()],
            ResourceKind::User => {
                changed = ties::link_record(&mut transaction, provider, &new).await?;
                vec![new.id.to_string()]
            }
            ResourceKind::Group => write_members(&mut transaction, old.as_ref(), &new).await?,
        };
        for record in concerned {
            changed.extend(ties::apply(&mut transaction, provider, &record).await?);
        }
        let subjects: Vec<_> = changed.iter().map(|(id, _)| Subject::User(*id)).collect();
        if deleted && new.kind == ResourceKind::Group {
            sqlx::query("DELETE FROM scim_resources WHERE id = $1")
                .bind(new.id.to_string())
                .execute(transaction.timed())
                .await?;
        }
        self.commit_change(transaction, &subjects).await?;
        Ok(Saved::Done(new, changed.into_iter().map(|(_, name)| name).collect()))
    }
}

/// Returns false if another resource has the name. One that was deleted gives it up.
async fn write(
    transaction: &mut Transaction,
    provider: &str,
    new: &Resource,
    deleted: bool,
) -> Result<bool> {
    let query = |sql: &'static str| {
        sqlx::query(sql)
            .bind(new.id.to_string())
            .bind(provider)
            .bind(new.kind.name())
            .bind(new.name.to_lowercase())
    };
    query("UPDATE scim_resources SET name_key = ' ' || id WHERE id <> $1 AND provider = $2 AND kind = $3 AND name_key = $4 AND deleted = 1").execute(transaction.timed()).await?;
    let rival = query(
        "SELECT id FROM scim_resources WHERE id <> $1 AND provider = $2 AND kind = $3 AND name_key = $4",
    );
    if rival.fetch_optional(transaction.timed()).await?.is_some() {
        return Ok(false);
    }
    query(
        "INSERT INTO scim_resources (id, provider, kind, name_key, name, external_id, active, deleted, attributes, created_at, modified_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
         ON CONFLICT (id) DO UPDATE SET name_key = $4, name = $5, external_id = $6, active = $7, deleted = $8,
             attributes = $9, modified_at = $11",
    )
    .bind(&new.name)
    .bind(&new.external_id)
    .bind(i64::from(new.active))
    .bind(i64::from(deleted))
    .bind(json(&new.attributes)?)
    .bind(new.created_at)
    .bind(new.modified_at)
    .execute(transaction.timed())
    .await?;
    Ok(true)
}

/// Returns the members whose groups may have changed.
async fn write_members(
    transaction: &mut Transaction,
    old: Option<&Resource>,
    new: &Resource,
) -> Result<Vec<String>> {
    let none = BTreeSet::new();
    let before = old.map_or(&none, |old| &old.members);
    for (members, statement) in [
        (
            before.difference(&new.members),
            "DELETE FROM scim_members WHERE group_id = $1 AND member_id = $2",
        ),
        (
            new.members.difference(before),
            "INSERT INTO scim_members (group_id, member_id) VALUES ($1, $2)",
        ),
    ] {
        for member in members {
            sqlx::query(statement)
                .bind(new.id.to_string())
                .bind(member)
                .execute(transaction.timed())
                .await?;
        }
    }
    Ok(
        match old.is_some_and(|old| (&old.name, &old.external_id) != (&new.name, &new.external_id))
        {
            true => before.union(&new.members).cloned().collect(),
            false => before.symmetric_difference(&new.members).cloned().collect(),
        },
    )
}

async fn load(
    transaction: &mut Transaction,
    (provider, kind): (&str, ResourceKind),
    id: Id,
) -> Result<Option<Resource>> {
    let query = sqlx::query(
        "SELECT * FROM scim_resources WHERE id = $1 AND provider = $2 AND kind = $3 AND deleted = 0",
    );
    let query = query.bind(id.to_string()).bind(provider).bind(kind.name()).try_map(resource);
    let Some(found) = query.fetch_optional(transaction.timed()).await? else { return Ok(None) };
    Ok(Some(Resource { members: members(transaction.timed(), id).await?, ..found }))
}

async fn members(database: impl sqlx::AnyExecutor<'_>, group: Id) -> Result<BTreeSet<String>> {
    let query = sqlx::query_scalar("SELECT member_id FROM scim_members WHERE group_id = $1")
        .bind(group.to_string());
    Ok(query.fetch_all(database).await?.into_iter().collect())
}

fn resource(row: AnyRow) -> sqlx::Result<Resource> {
    let is_user = row.try_get::<String, _>("kind")? == ResourceKind::User.name();
    Ok(Resource {
        id: row.id("id")?,
        kind: if is_user { ResourceKind::User } else { ResourceKind::Group },
        name: row.try_get("name")?,
        external_id: row.try_get("external_id")?,
        active: row.flag("active")?,
        attributes: row.json("attributes")?,
        members: BTreeSet::new(),
        created_at: row.try_get("created_at")?,
        modified_at: row.try_get("modified_at")?,
    })
}
