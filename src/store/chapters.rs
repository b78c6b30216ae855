//! An index of the trail: a chapter has the terms and times of the blocks in one run of ids.

use std::collections::BTreeSet;

use super::{Result, Store};
use crate::model::Time;

/// The number of ids in a chapter. It is a stored format.
pub(super) const CHAPTER: i64 = 256;
/// Stands for more than `MAX_TERMS`. Callers choose them, and a chapter outlasts most of its blocks.
pub(super) const ANY_TERM: &str = "*";
const MAX_TERMS: usize = 1024;
/// A long trail without chapters gets them over several turns, so that new events do not wait.
const MAX_AT_ONCE: usize = 128;

impl Store {
    /// The id from which on blocks are in no chapter.
    pub(super) async fn end_of_chapters(&self) -> Result<i64> {
        let query =
            sqlx::query_scalar("SELECT COALESCE(MAX(first_id) + $1, 0) FROM audit_chapters");
        Ok(query.bind(CHAPTER).fetch_one(self.reader()).await?)
    }

    /// Writes the chapters that no block can be added to any more. False if there are more to write.
    pub async fn close_audit_chapters(&self) -> Result<bool> {
        let (mut from, latest) = (self.end_of_chapters().await?, self.latest_audit_block().await?);
        for _ in 0..MAX_AT_ONCE {
            let next =
                sqlx::query_scalar("SELECT COALESCE(MIN(id), $1) FROM audit_blocks WHERE id >= $1");
            let next: i64 = next.bind(from).fetch_one(self.reader()).await?;
            let first_id = next - next % CHAPTER;
            from = first_id + CHAPTER;
            if from > latest {
                return Ok(true);
            }
            self.close_chapter(first_id).await?;
        }
        Ok(false)
    }

    async fn close_chapter(&self, first_id: i64) -> Result<()> {
        let (first_at, last_at, terms): (Time, Time, String) = sqlx::query_as(
            "SELECT COALESCE(MIN(first_at), 0), COALESCE(MAX(last_at), 0), COALESCE(string_agg(terms, ''), '')
             FROM audit_blocks WHERE id >= $1 AND id < $2",
        )
        .bind(first_id)
        .bind(first_id + CHAPTER)
        .fetch_one(self.reader())
        .await?;
        let terms = BTreeSet::from_iter(terms.split_inclusive(' '));
        let terms =
            if terms.len() > MAX_TERMS { ANY_TERM.into() } else { String::from_iter(terms) };
        let query = sqlx::query(
            "INSERT INTO audit_chapters VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        );
        query
            .bind(first_id)
            .bind(first_at)
            .bind(last_at)
            .bind(terms)
            .execute(self.writer())
            .await?;
        Ok(())
    }

    pub async fn drop_empty_audit_chapters(&self) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM audit_chapters WHERE NOT EXISTS
             (SELECT 1 FROM audit_blocks WHERE id >= first_id AND id < first_id + $1)",
        );
        query.bind(CHAPTER).execute(self.writer()).await?;
        Ok(())
    }
}
