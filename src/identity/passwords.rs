//! Argon2id behind a bounded queue, so that a flood of sign-ins takes neither all memory nor every
//! core from the calls.

use std::sync::Arc;

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use tokio::sync::Semaphore;

use crate::model::Secret;

pub const MIN_LENGTH: usize = 8;
const MAX_LENGTH: usize = 1024;
const MAX_WAITING: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum PasswordError {
    #[error("a password has {MIN_LENGTH} to {MAX_LENGTH} characters")]
    Length,
    #[error("too many passwords are being checked; try again in a moment")]
    Busy,
}

pub struct Passwords {
    waiting: Semaphore,
    hashing: Arc<Semaphore>,
}

impl Default for Passwords {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            waiting: Semaphore::new(MAX_WAITING),
            hashing: Arc::new(Semaphore::new((cores / 2).clamp(1, 4))),
        }
    }
}

impl Passwords {
    pub async fn hash(&self, password: Secret) -> Result<Secret, PasswordError> {
        if !(MIN_LENGTH..=MAX_LENGTH).contains(&password.expose().chars().count()) {
            return Err(PasswordError::Length);
        }
        self.queued(move || hash(&password)).await?.ok_or(PasswordError::Busy)
    }

    /// Takes as long without a `stored` hash as with one, so that time tells nobody who exists.
    pub async fn verify(
        &self,
        password: Secret,
        stored: Option<Secret>,
    ) -> Result<bool, PasswordError> {
        self.queued(move || {
            match stored.and_then(|stored| PasswordHash::new(stored.expose()).ok()) {
                Some(stored) => {
                    Argon2::default().verify_password(password.expose().as_bytes(), &stored).is_ok()
                }
                None => {
                    std::hint::black_box(hash(&password));
                    false
                }
            }
        })
        .await
    }

    async fn queued<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, PasswordError> {
        let _place = self.waiting.try_acquire().map_err(|_| PasswordError::Busy)?;
        let turn = self.hashing.clone().acquire_owned().await.map_err(|_| PasswordError::Busy)?;
        let (done, outcome) = tokio::sync::oneshot::channel();
        // The turn moves to the thread, which works on when the client leaves.
        let working = std::thread::Builder::new().name("argon2".into()).spawn(move || {
            // On Linux this yields the core to calls, and for this thread alone.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(10);
            let outcome = work();
            // The allocator would keep the hash's 19 MiB, which is more than all the rest.
            mimalloc::collect(true);
            drop(turn);
            _ = done.send(outcome);
        });
        working.map_err(|_| PasswordError::Busy)?;
        outcome.await.map_err(|_| PasswordError::Busy)
    }
}

fn hash(password: &Secret) -> Option<Secret> {
    Some(Argon2::default().hash_password(password.expose().as_bytes()).ok()?.to_string().into())
}
