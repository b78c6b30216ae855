use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use super::{
    Result, Store, Transaction,
    chapters::{ANY_TERM, CHAPTER},
};
use crate::model::Time;

const PAGE: i64 = 64;
/// PostgreSQL's advisory locks, which last until the transaction ends. The first makes replicas
/// commit blocks in the order of their ids, so that no follower or chapter misses one.
const TURN_TO_ADD: &str = "SELECT 1 FROM pg_advisory_xact_lock(1835233127, 1)";
const TURN_TO_EXPORT: &str = "SELECT 1 WHERE pg_try_advisory_xact_lock(1835233127, 2)";

/// While this is held, no other replica exports the same blocks.
pub struct ExportTurn {
    ids: Vec<i64>,
    lock: Option<Transaction>,
}

/// Events that were written together.
#[derive(Debug)]
pub struct Block {
    /// Each class has its own share of the trail's size.
    pub class: i64,
    pub first_at: Time,
    pub last_at: Time,
    /// Words without `%` or `_`, each followed by a space.
    pub terms: String,
    /// JSON lines.
    pub events: String,
}

#[derive(Debug)]
pub struct StoredBlock {
    pub id: i64,
    pub last_at: Time,
    pub events: String,
}

/// Blocks that have all the `terms` and may hold an event from `since` to `until`.
#[derive(Debug)]
pub struct BlockSearch {
    pub terms: Vec<String>,
    pub since: Time,
    pub until: Time,
    /// Exclusive bounds on the id.
    pub after: i64,
    pub before: i64,
    pub newest_first: bool,
}

impl BlockSearch {
    fn sql(&self, by_chapter: bool) -> AssertSqlSafe<String> {
        let fits = |table: &str| {
            let terms =
                (0..self.terms.len()).map(|n| format!(" AND {table}.terms LIKE ${}", n + 6));
            let has_terms =
                format!("{table}.terms = '{ANY_TERM}' OR TRUE{}", String::from_iter(terms));
            format!("{table}.last_at >= $3 AND {table}.first_at <= $4 AND ({has_terms})")
        };
        let (block_fits, way) = (fits("b"), if self.newest_first { "DESC" } else { "ASC" });
        // CROSS JOIN and `+` have SQLite go through the chapters, and find blocks by their range.
        let rest = match by_chapter {
            true => format!(
                "audit_chapters c CROSS JOIN audit_blocks b
                 WHERE first_id > $1 - {CHAPTER} AND first_id < $2 AND {}
                 AND id >= first_id AND id < first_id + {CHAPTER} AND +id > $1 AND +id < $2
                 AND {block_fits} ORDER BY first_id {way}, id {way}",
                fits("c")
            ),
            false => format!(
                "audit_blocks b WHERE id > $1 AND id < $2 AND {block_fits} ORDER BY id {way}"
            ),
        };
        AssertSqlSafe(format!("SELECT id, b.last_at, events FROM {rest} LIMIT $5"))
    }
}

impl Store {
    pub async fn add_audit_blocks(&self, blocks: &[Block], exported: bool) -> Result<()> {
        let mut transaction = self.begin().await?;
        self.take_turn_to_add(&mut transaction).await?;
        for block in blocks {
            sqlx::query(
                "INSERT INTO audit_blocks (class, first_at, last_at, size, exported, terms, events)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)",
            )
            .bind(block.class)
            .bind(block.first_at)
            .bind(block.last_at)
            .bind((block.terms.len() + block.events.len()) as i64)
            .bind(i64::from(exported))
            .bind(&block.terms)
            .bind(&block.events)
            .execute(transaction.timed())
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(super) async fn take_turn_to_add(&self, transaction: &mut Transaction) -> Result<()> {
        if !self.is_sqlite {
            sqlx::query(TURN_TO_ADD).execute(transaction.timed()).await?;
        }
        Ok(())
    }

    /// One page of the blocks that fit.
    pub async fn audit_blocks(&self, search: &BlockSearch) -> Result<Vec<StoredBlock>> {
        let (end, mut blocks) = (self.end_of_chapters().await?, Vec::new());
        for by_chapter in [!search.newest_first, search.newest_first] {
            let ids = match by_chapter {
                true => (search.after, search.before.min(end)),
                false => (search.after.max(end - 1), search.before),
            };
            let room = PAGE - blocks.len() as i64;
            if room > 0 && ids.0 < ids.1 - 1 {
                let query = sqlx::query(search.sql(by_chapter)).bind(ids.0).bind(ids.1);
                let query = query.bind(search.since).bind(search.until).bind(room);
                let patterns = search.terms.iter().map(|term| format!("%{term} %"));
                let query = patterns.fold(query, |query, pattern| query.bind(pattern));
                blocks.extend(query.try_map(stored_block).fetch_all(self.reader()).await?);
            }
        }
        Ok(blocks)
    }

    pub async fn latest_audit_block(&self) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM audit_blocks");
        Ok(query.fetch_one(self.reader()).await?)
    }

    /// `None` if there are none, or another replica is exporting them.
    pub async fn unexported_audit_blocks(&self) -> Result<Option<(ExportTurn, Vec<StoredBlock>)>> {
        let query = sqlx::query(
            "SELECT id, last_at, events FROM audit_blocks WHERE exported = 0 ORDER BY id LIMIT $1",
        );
        let (query, mut lock) = (query.bind(PAGE).try_map(stored_block), None);
        let blocks = if self.is_sqlite {
            query.fetch_all(self.reader()).await?
        } else {
            let transaction = lock.insert(self.begin().await?);
            match sqlx::query(TURN_TO_EXPORT).fetch_optional(transaction.timed()).await? {
                Some(_) => query.fetch_all(transaction.timed()).await?,
                None => Vec::new(),
            }
        };
        let turn = ExportTurn { ids: blocks.iter().map(|block| block.id).collect(), lock };
        Ok((!blocks.is_empty()).then_some((turn, blocks)))
    }

    pub async fn mark_audit_blocks_exported(&self, turn: ExportTurn) -> Result<()> {
        let mut transaction = match turn.lock {
            Some(transaction) => transaction,
            None => self.begin().await?,
        };
        for id in turn.ids {
            let query = sqlx::query("UPDATE audit_blocks SET exported = 1 WHERE id = $1");
            query.bind(id).execute(transaction.timed()).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Deletes a class's oldest blocks until it fits `max_size` and has none from before `oldest`.
    pub async fn trim_audit(&self, class: i64, max_size: i64, oldest: Time) -> Result<()> {
        let size: i64 = sqlx::query_scalar(
            "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM audit_blocks WHERE class = $1",
        )
        .bind(class)
        .fetch_one(self.reader())
        .await?;
        let mut excess = size - max_size;
        // A page at a time, so that other writers get their turn.
        loop {
            let page: Vec<(i64, i64, Time)> = sqlx::query_as(
                "SELECT id, size, last_at FROM audit_blocks WHERE class = $1 ORDER BY id LIMIT $2",
            )
            .bind(class)
            .bind(PAGE)
            .fetch_all(self.reader())
            .await?;
            let doomed = page.iter().take_while(|(_, size, last_at)| {
                excess -= size;
                excess + size > 0 || *last_at < oldest
            });
            let Some((last, ..)) = doomed.last() else { return Ok(()) };
            let query = sqlx::query("DELETE FROM audit_blocks WHERE class = $1 AND id <= $2");
            query.bind(class).bind(last).execute(self.writer()).await?;
        }
    }
}

fn stored_block(row: AnyRow) -> sqlx::Result<StoredBlock> {
    Ok(StoredBlock {
        id: row.try_get("id")?,
        last_at: row.try_get("last_at")?,
        events: row.try_get("events")?,
    })
}
