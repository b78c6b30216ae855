use super::{Result, Store, users::user};
use crate::model::{Digest, Id, Time, User};

impl Store {
    pub async fn add_signin(&self, cookie: &Digest, user_id: Id, expires_at: Time) -> Result<()> {
        sqlx::query("INSERT INTO signins (digest, user_id, expires_at) VALUES ($1, $2, $3)")
            .bind(cookie)
            .bind(user_id.to_string())
            .bind(expires_at)
            .execute(self.writer())
            .await?;
        Ok(())
    }

    pub async fn signed_in_user(&self, cookie: &Digest, now: Time) -> Result<Option<User>> {
        let query = sqlx::query(
            "SELECT users.* FROM signins JOIN users ON users.id = signins.user_id
             WHERE digest = $1 AND expires_at > $2 ",
        );
        Ok(query.bind(cookie).bind(now).try_map(user).fetch_optional(self.reader()).await?)
    }

    pub async fn end_signin(&self, cookie: &Digest) -> Result<()> {
        sqlx::query("DELETE FROM signins WHERE digest = $1")
            .bind(cookie)
            .execute(self.writer())
            .await?;
        Ok(())
    }
}
