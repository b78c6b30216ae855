//! Users, clients and grants, a page at a time. A page goes on from a row and not from an offset,
//! so the last costs no more than the first.

use sqlx::AssertSqlSafe;

use super::{
    Result, Store, StoredClient, clients::stored_client, grants::labelled_grant, users::user,
};
use crate::model::{Grant, Time, User};

const PAGE_SIZE: usize = 50;
const IS_USER: &str = r"(LOWER(name) LIKE $1 ESCAPE '\' OR email LIKE $1 ESCAPE '\' OR LOWER(login) LIKE $1 ESCAPE '\')";

#[derive(Clone, Copy)]
pub struct Search<'a> {
    /// Empty for all.
    pub text: &'a str,
    /// The `next` of the page before; empty for the first.
    pub after: &'a str,
}

pub struct Page<T> {
    pub rows: Vec<T>,
    pub next: Option<String>,
}

impl Search<'_> {
    fn pattern(self) -> String {
        let plain = self
            .text
            .to_ascii_lowercase()
            .replace('\\', r"\\")
            .replace('%', r"\%")
            .replace('_', r"\_");
        format!("%{plain}%")
    }

    /// For the lists that have the newest first.
    fn age_and_id(self) -> (i64, String) {
        let read = self
            .after
            .split_once(' ')
            .and_then(|(time, id)| Some((time.parse().ok()?, id.to_owned())));
        read.unwrap_or((i64::MAX, String::new()))
    }
}

impl<T> Page<T> {
    fn of(mut rows: Vec<T>, position: impl Fn(&T) -> String) -> Self {
        let has_more = rows.len() > PAGE_SIZE;
        rows.truncate(PAGE_SIZE);
        Self { next: rows.last().filter(|_| has_more).map(position), rows }
    }
}

impl Store {
    /// By part of a name, login or address.
    pub async fn find_users(&self, search: Search<'_>) -> Result<Page<User>> {
        let sql = format!(
            "SELECT * FROM users WHERE {IS_USER} AND name > $2 ORDER BY name LIMIT {PAGE_SIZE} + 1"
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(search.pattern()).bind(search.after);
        Ok(Page::of(query.try_map(user).fetch_all(self.reader()).await?, |user| user.name.clone()))
    }

    /// By part of an id, a name or a redirect URI.
    pub async fn find_clients(&self, search: Search<'_>) -> Result<Page<StoredClient>> {
        let sql = format!(
            r"SELECT * FROM clients WHERE created_at <= $2 AND (created_at < $2 OR id < $3) AND LOWER(metadata) LIKE $1 ESCAPE '\'
              ORDER BY created_at DESC, id DESC LIMIT {PAGE_SIZE} + 1"
        );
        let (time, id) = search.age_and_id();
        let query = sqlx::query(AssertSqlSafe(sql)).bind(search.pattern()).bind(time).bind(id);
        let rows = query.try_map(stored_client).fetch_all(self.reader()).await?;
        Ok(Page::of(rows, |stored| format!("{} {}", stored.created_at.0, stored.client.id)))
    }

    /// The live ones, by the whole of their id, client or server, or else by part of their user's name.
    pub async fn find_grants(
        &self,
        search: Search<'_>,
        now: Time,
    ) -> Result<Page<(Grant, String)>> {
        let of_users =
            format!("user_id IN (SELECT id FROM users WHERE {IS_USER} ORDER BY name LIMIT 200)");
        let conditions: &[_] = match search.text {
            "" => &["1 = 1"],
            _ => &["grants.id = $5", "client_id = $5", "server = $5", &of_users],
        };
        let ((time, id), mut rows) = (search.age_and_id(), Vec::new());
        // One at a time, since each has an index and their union has none.
        for condition in conditions {
            let sql = format!(
                "SELECT grants.*, users.name FROM grants LEFT JOIN users ON users.id = user_id
                 WHERE {condition} AND ended = 0 AND expires_at > $4
                     AND grants.created_at <= $2 AND (grants.created_at < $2 OR grants.id < $3)
                 ORDER BY grants.created_at DESC, grants.id DESC LIMIT {PAGE_SIZE} + 1"
            );
            let query = sqlx::query(AssertSqlSafe(sql))
                .bind(search.pattern())
                .bind(time)
                .bind(&id)
                .bind(now);
            rows = query.bind(search.text).try_map(labelled_grant).fetch_all(self.reader()).await?;
            if !rows.is_empty() {
                break;
            }
        }
        Ok(Page::of(rows, |(grant, _)| format!("{} {}", grant.created_at.0, grant.id)))
    }
}
