//! The store as JSON lines, which either kind of database reads back. This is a stored format: a
//! header, then `["table", {row}]` for each row, then the count of rows.

use std::{
    collections::{BTreeMap, HashSet},
    io::{BufRead, Write},
};

use anyhow::Context;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Column, Row, ValueRef, any::AnyRow};

use super::{SQLITE_MIGRATIONS, Store, Subject, Transaction};
use crate::model::Time;

/// A restore replaces these. A table comes after those that it refers to.
const REPLACED: [&str; 7] = [
    "users",
    "recovery_codes",
    "connections",
    "scim_resources",
    "scim_members",
    "clients",
    "secrets",
];
/// It adds to these, since what was spent or recorded after the backup stays so.
const MERGED: [&str; 5] = ["key_fingerprints", "quotas", "tasks", "usage", TRAIL];
/// It empties these, since a backup cannot know what was revoked after it.
const ENDED: [&str; 3] = ["grants", "signins", "logins"];
const TRAIL: &str = "audit_blocks";
const TRAIL_INDEX: &str = "audit_chapters";

type Fields = BTreeMap<String, Value>;
/// How many rows each table had.
pub type Counts = BTreeMap<&'static str, u64>;

#[derive(Serialize, Deserialize)]
struct Header {
    /// The number of the last migration.
    mcpgate_backup: i64,
    created_at: Time,
}

/// A backup whose header has been read.
pub struct Backup<R> {
    pub created_at: Time,
    lines: std::io::Lines<R>,
}

impl<R: BufRead> Backup<R> {
    pub fn open(mut input: R) -> anyhow::Result<Self> {
        let mut first = Vec::new();
        std::io::Read::take(&mut input, 1024).read_until(b'\n', &mut first)?;
        let header: Header = serde_json::from_slice(&first)
            .ok()
            .context("this is not a backup made by `mcpgate backup`")?;
        anyhow::ensure!(
            header.mcpgate_backup <= schema_version(),
            "the backup was made by a newer mcpgate; upgrade this one"
        );
        Ok(Self { created_at: header.created_at, lines: input.lines() })
    }
}

impl Store {
    /// Writes one moment's state, and holds up no writer.
    pub async fn back_up(&self, output: &mut impl Write) -> anyhow::Result<Counts> {
        let begin = if self.is_sqlite {
            "BEGIN"
        } else {
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        };
        let (mut snapshot, mut counts) = (self.reader.begin_with(begin).await?, Counts::new());
        write_line(output, &Header { mcpgate_backup: schema_version(), created_at: Time::now() })?;
        for table in REPLACED.into_iter().chain(MERGED) {
            let order = if table == TRAIL { "ORDER BY id" } else { "" };
            let query = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table} {order}")));
            let mut rows = query.try_map(|row: AnyRow| fields(&row)).fetch(&mut *snapshot);
            while let Some(mut row) = rows.try_next().await? {
                // The database numbers the blocks itself.
                row.retain(|column, _| (table, column.as_str()) != (TRAIL, "id"));
                write_line(output, &(table, row))?;
                *counts.entry(table).or_default() += 1;
            }
        }
        write_line(output, &counts.values().sum::<u64>())?;
        Ok(counts)
    }

    /// Does all of it or nothing, and takes as long as that needs.
    pub async fn restore(&self, backup: Backup<impl BufRead>) -> anyhow::Result<Counts> {
        let mut transaction = self.begin_change().await?;
        self.take_turn_to_add(&mut transaction).await?;
        for table in REPLACED.into_iter().chain(ENDED).chain([TRAIL_INDEX]).rev() {
            sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}")))
                .execute(&mut *transaction.0)
                .await?;
        }
        let present = blocks_after(&mut transaction, 0).await?;
        let (mut counts, mut total) = (Counts::new(), None);
        for (line, number) in backup.lines.zip(2..) {
            let adding = async {
                let line = line?;
                total = line.parse::<u64>().ok();
                if total.is_none() {
                    let (table, row) = serde_json::from_str::<(&str, Fields)>(&line)?;
                    *counts.entry(insert(&mut transaction, table, &row).await?).or_default() += 1;
                }
                anyhow::Ok(())
            };
            adding.await.with_context(|| format!("line {number} of the backup is damaged"))?;
        }
        anyhow::ensure!(total == Some(counts.values().sum()), "the backup is incomplete");
        keep_later_blocks(&mut transaction, present).await?;
        let void = sqlx::query("UPDATE users SET withdrawn_at = $1").bind(Time::now());
        void.execute(&mut *transaction.0).await?;
        self.commit_change(transaction, &[Subject::Everything]).await?;
        Ok(counts)
    }
}

fn schema_version() -> i64 {
    SQLITE_MIGRATIONS.iter().map(|migration| migration.version).max().unwrap_or_default()
}

fn write_line(output: &mut impl Write, value: &impl Serialize) -> std::io::Result<()> {
    serde_json::to_writer(&mut *output, value)?;
    writeln!(output)
}

/// Every column is BIGINT or TEXT. A null is left out.
fn fields(row: &AnyRow) -> sqlx::Result<Fields> {
    let mut fields = Fields::new();
    for (at, column) in row.columns().iter().enumerate() {
        if !row.try_get_raw(at)?.is_null() {
            let number = row.try_get::<i64, _>(at).map(Value::from);
            let value = number.or_else(|_| row.try_get::<String, _>(at).map(Value::from))?;
            fields.insert(column.name().to_owned(), value);
        }
    }
    Ok(fields)
}

async fn insert(
    transaction: &mut Transaction,
    table: &str,
    row: &Fields,
) -> anyhow::Result<&'static str> {
    let table = REPLACED
        .into_iter()
        .chain(MERGED)
        .find(|known| *known == table)
        .context("unknown table")?;
    let columns: Vec<_> = row.keys().map(String::as_str).collect();
    let is_name =
        |column: &&str| column.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    anyhow::ensure!(columns.iter().all(is_name), "unknown column");
    let places: Vec<_> = (1..=columns.len()).map(|number| format!("${number}")).collect();
    let (columns, places) = (columns.join(", "), places.join(", "));
    let sql = format!("INSERT INTO {table} ({columns}) VALUES ({places}) ON CONFLICT DO NOTHING");
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for value in row.values() {
        query = match value {
            Value::String(text) => query.bind(text),
            number => query.bind(number.as_i64().context("a value is neither text nor a number")?),
        };
    }
    query.execute(&mut *transaction.0).await?;
    Ok(table)
}

/// A block's id, and what tells it from all others.
type Mark = (i64, [i64; 4]);

async fn blocks_after(transaction: &mut Transaction, id: i64) -> sqlx::Result<Vec<Mark>> {
    let query = sqlx::query_as(
        "SELECT id, class, first_at, last_at, size FROM audit_blocks WHERE id > $1 ORDER BY id",
    );
    let rows: Vec<(i64, i64, i64, i64, i64)> =
        query.bind(id).fetch_all(&mut *transaction.0).await?;
    Ok(rows
        .into_iter()
        .map(|(id, class, first, last, size)| (id, [class, first, last, size]))
        .collect())
}

/// Of the blocks that were `present`, moves those that the backup lacks behind its own.
async fn keep_later_blocks(transaction: &mut Transaction, present: Vec<Mark>) -> sqlx::Result<()> {
    let last = present.last().map_or(0, |(id, _)| *id);
    let restored: HashSet<_> =
        blocks_after(transaction, last).await?.into_iter().map(|(_, mark)| mark).collect();
    for (id, _) in present.into_iter().filter(|(_, mark)| !restored.contains(mark)) {
        let query = sqlx::query(
            "INSERT INTO audit_blocks (class, first_at, last_at, size, exported, terms, events)
             SELECT class, first_at, last_at, size, exported, terms, events FROM audit_blocks WHERE id = $1",
        );
        query.bind(id).execute(&mut *transaction.0).await?;
    }
    let query = sqlx::query("DELETE FROM audit_blocks WHERE id <= $1");
    query.bind(last).execute(&mut *transaction.0).await.map(drop)
}
