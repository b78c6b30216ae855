//! A deadline for each statement. Without one, a database that falls silent would hold a request,
//! and whatever waits behind it, for ever.

use std::time::Duration;

use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use sqlx::{
    Any, AnyConnection, Either, Execute, Executor, SqlStr,
    any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo},
};

const DEADLINE: Duration = Duration::from_secs(10);

/// Whatever `E` executes, in time.
#[derive(Debug)]
pub struct Timed<E>(pub E);

pub struct Transaction(pub sqlx::Transaction<'static, Any>);

pub async fn in_time<T, E: From<sqlx::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let late = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()).into());
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(late)
}

impl Transaction {
    pub fn timed(&mut self) -> Timed<&mut AnyConnection> {
        Timed(&mut self.0)
    }

    pub async fn rollback(self) -> sqlx::Result<()> {
        in_time(self.0.rollback()).await
    }

    pub async fn commit(self) -> sqlx::Result<()> {
        in_time(self.0.commit()).await
    }
}

impl<'c, E: Executor<'c, Database = Any>> Executor<'c> for Timed<E> {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, Q: 'q + Execute<'q, Any>>(
        self,
        query: Q,
    ) -> BoxStream<'e, sqlx::Result<Either<AnyQueryResult, AnyRow>>>
    where
        'c: 'e,
    {
        let next = |mut rows: BoxStream<'e, _>| async move {
            Ok(in_time(rows.next().map(Option::transpose)).await?.map(|row| (row, rows)))
        };
        stream::try_unfold(self.0.fetch_many(query), next).boxed()
    }

    fn fetch_optional<'e, 'q: 'e, Q: 'q + Execute<'q, Any>>(
        self,
        query: Q,
    ) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
    where
        'c: 'e,
    {
        in_time(self.0.fetch_optional(query)).boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
    where
        'c: 'e,
    {
        in_time(self.0.prepare_with(sql, parameters)).boxed()
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<sqlx::Describe<Any>>>
    where
        'c: 'e,
    {
        self.0.describe(sql)
    }
}
