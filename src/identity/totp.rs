//! A second factor for local users: an authenticator app (RFC 6238), and codes for when it is lost.

use totp_rs::{Builder, Totp};

use super::{Identity, SignInError};
use crate::{
    keys::Purpose,
    model::{Digest, Secret, Time, User, random_bytes},
    store::StoreError,
};

const RECOVERY_CODES: usize = 10;

/// 160 bits, as RFC 4226 §4 recommends.
pub type TotpSecret = [u8; 20];

/// What a person gives their app.
pub struct Enrolment {
    pub url: String,
    /// For typing in.
    pub key: String,
}

impl Enrolment {
    pub fn new(secret: TotpSecret, user: &User, site: &str) -> Option<Self> {
        // The label has no room for a colon, so the port is left out.
        let host = site.split(['/', ':']).find(|part| part.contains('.')).unwrap_or("mcpgate");
        let totp = Builder::new()
            .with_secret(secret)
            .with_account_name(&*user.name)
            .with_issuer(Some(host))
            .build()
            .ok()?;
        Some(Self { url: totp.to_url().ok()?, key: totp.secret().to_base32() })
    }
}

impl Identity {
    /// Turns the second factor on, once `code` shows that the app has the secret. Returns the
    /// recovery codes, or `None` if the code is wrong or the user has an app already.
    pub async fn enrol_totp(
        &self,
        user: &User,
        secret: TotpSecret,
        code: &str,
        now: Time,
    ) -> Result<Option<Vec<Secret>>, StoreError> {
        let Some(step) = step_of(&secret, code, now) else { return Ok(None) };
        // 80 bits each, so that a stolen database cannot be searched for them.
        let new_code = || {
            Secret::from(
                random_bytes::<10>().chunks(2).map(const_hex::encode).collect::<Vec<_>>().join("-"),
            )
        };
        let codes: Vec<_> = std::iter::repeat_with(new_code).take(RECOVERY_CODES).collect();
        let digests: Vec<_> =
            codes.iter().map(|code| recovery_digest(user, code.expose())).collect();
        let sealed = self.keys.seal(Purpose::TotpSecret, &user.id.0, &secret);
        Ok(self.store.add_totp(user.id, &sealed, step, &digests).await?.then_some(codes))
    }

    /// Accepts a code of the app or a recovery code, each once. Only someone who has the password
    /// gets to try, so here the budget can be the user's own.
    pub async fn check_second_factor(
        &self,
        user: &User,
        code: &str,
        now: Time,
    ) -> Result<(), SignInError> {
        self.wrong_codes.take(user.id).map_err(SignInError::Throttled)?;
        let sealed = self.store.sealed_totp(user.id).await?;
        let secret = sealed
            .as_ref()
            .and_then(|sealed| self.keys.open(Purpose::TotpSecret, &user.id.0, sealed.as_bytes()));
        let is_right = match secret.and_then(|secret| step_of(&secret, code, now)) {
            Some(step) => self.store.use_totp_step(user.id, step).await?,
            // Recovery codes need no key, so they still work if the one that sealed the secret is gone.
            None => {
                sealed.is_some()
                    && self.store.use_recovery_code(user.id, &recovery_digest(user, code)).await?
            }
        };
        if !is_right {
            return Err(SignInError::WrongCode);
        }
        self.wrong_codes.give_back(user.id);
        Ok(())
    }
}

/// The time step of `code`, which may be one before or after now.
fn step_of(secret: &[u8], code: &str, now: Time) -> Option<i64> {
    let totp: Totp = Builder::new().with_secret(secret).with_skew(1).build().ok()?;
    totp.check(&bare(code), now.seconds().try_into().ok()?)?.try_into().ok()
}

fn recovery_digest(user: &User, code: &str) -> Digest {
    Digest::of(format!("{} {}", user.id, bare(code)))
}

/// Without the spaces and dashes that make a code readable.
fn bare(code: &str) -> String {
    code.replace([' ', '-'], "").to_ascii_lowercase()
}
