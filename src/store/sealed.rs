//! The sealed values that are stored for long, and the gateway's own among them.

use sqlx::{Row, any::AnyRow};

use super::{Result, Store};
use crate::model::Id;

/// SQL for "this column still holds this value". Resealing keeps a value's nonce, which these
/// characters are of, so a refresh that overlaps it still finds its row.
macro_rules! still_holds {
    ($column:literal, $value:literal) => {
        concat!("substr(", $column, ", 7, 15) = substr(", $value, ", 7, 15)")
    };
}
pub(super) use still_holds;

#[derive(Clone, Copy)]
pub enum SealedKind {
    Totp,
    ProviderToken,
    Connection,
    Own,
}

pub struct Sealed {
    pub kind: SealedKind,
    pub user: Option<Id>,
    /// Of the user, of the connection's server, or of the gateway's own secret.
    pub name: String,
    pub text: String,
}

impl SealedKind {
    const ALL: [Self; 4] = [Self::Totp, Self::ProviderToken, Self::Connection, Self::Own];

    /// How to list them, and how to replace one.
    fn queries(self) -> [&'static str; 2] {
        match self {
            Self::Totp => [
                "SELECT id, name, totp FROM users WHERE totp IS NOT NULL",
                "UPDATE users SET totp = $4 WHERE id = $1 AND name = $2 AND totp = $3",
            ],
            Self::ProviderToken => [
                "SELECT id, name, provider_token FROM users WHERE provider_token IS NOT NULL",
                "UPDATE users SET provider_token = $4 WHERE id = $1 AND name = $2 AND provider_token = $3",
            ],
            Self::Connection => [
                "SELECT user_id, server, sealed FROM connections",
                "UPDATE connections SET sealed = $4 WHERE user_id = $1 AND server = $2 AND sealed = $3",
            ],
            Self::Own => [
                "SELECT '', name, sealed FROM secrets",
                "UPDATE secrets SET sealed = $4 WHERE $1 = '' AND name = $2 AND sealed = $3",
            ],
        }
    }
}

impl Store {
    pub async fn sealed_values(&self) -> Result<Vec<Sealed>> {
        let mut values = Vec::new();
        for kind in SealedKind::ALL {
            let read = |row: AnyRow| {
                let user = row.try_get::<String, _>(0)?.parse().ok();
                Ok(Sealed { kind, user, name: row.try_get(1)?, text: row.try_get(2)? })
            };
            values.extend(
                sqlx::query(kind.queries()[0]).try_map(read).fetch_all(self.reader()).await?,
            );
        }
        Ok(values)
    }

    /// Leaves alone those that have changed meanwhile.
    pub async fn replace_sealed(&self, replacements: &[(Sealed, String)]) -> Result<()> {
        for batch in replacements.chunks(256) {
            let mut transaction = self.begin_change().await?;
            for (Sealed { kind, user, name, text }, new) in batch {
                let user = user.map(|id| id.to_string()).unwrap_or_default();
                let query =
                    sqlx::query(kind.queries()[1]).bind(user).bind(name).bind(text).bind(new);
                query.execute(transaction.timed()).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }

    pub async fn own_secret(&self, name: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT sealed FROM secrets WHERE name = $1");
        Ok(query.bind(name).fetch_optional(self.reader()).await?)
    }

    pub async fn set_own_secret(&self, name: &str, sealed: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO secrets (name, sealed) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET sealed = $2",
        );
        Ok(query.bind(name).bind(sealed).execute(self.writer()).await.map(drop)?)
    }
}
