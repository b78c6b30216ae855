use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;

use super::{Columns, Result, Store, json};
use crate::model::{Digest, Target, TargetKind, Time};

/// What the call that made a task was about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskOrigin {
    pub target: Option<(TargetKind, String)>,
}

impl TaskOrigin {
    pub fn target(&self) -> Option<Target<'_>> {
        self.target.as_ref().map(|(kind, name)| Target { kind: *kind, name })
    }
}

impl Store {
    /// A server that hands out an id again has forgotten the earlier task, so the new owner wins.
    pub async fn add_task(
        &self,
        server: &str,
        id: &str,
        owner: &str,
        origin: &TaskOrigin,
        expires_at: Time,
    ) -> Result<()> {
        sqlx::query(
            "INSERT INTO tasks (digest, owner, origin, expires_at) VALUES ($1, $2, $3, $4)
             ON CONFLICT (digest) DO UPDATE
             SET owner = excluded.owner, origin = excluded.origin, expires_at = excluded.expires_at",
        )
        .bind(digest(server, id))
        .bind(owner)
        .bind(json(origin)?)
        .bind(expires_at)
        .execute(self.writer())
        .await?;
        Ok(())
    }

    /// The origin of a task, if it is `owner`'s.
    pub async fn task(&self, server: &str, id: &str, owner: &str) -> Result<Option<TaskOrigin>> {
        let query = sqlx::query("SELECT origin FROM tasks WHERE digest = $1 AND owner = $2");
        let query =
            query.bind(digest(server, id)).bind(owner).try_map(|row: AnyRow| row.json("origin"));
        Ok(query.fetch_optional(self.reader()).await?)
    }
}

fn digest(server: &str, id: &str) -> Digest {
    Digest::of(format!("{server}/{id}"))
}
