//! The gateway as a process, and the peers around it.

mod browser;
mod gate;
mod http;
mod offer;
mod peer;
mod program;
mod provider;
mod signer;
mod talk;

use std::time::Duration;

pub use browser::{Browser, CHALLENGE, REDIRECT, VERIFIER};
pub use gate::{Gate, Home, PASSWORD, Tokens, new_database};
pub use http::{Got, Sending, client, message, raw, stateless};
pub use nix::sys::signal::Signal;
pub use offer::{Offer, names};
pub use peer::{Answer, Certificate, Peer};
pub use program::{Program, is_running};
pub use provider::{PROVIDER_SECRET, Provider};
pub use serde_json::{Value, json};
pub use signer::{Signer, now};
pub use talk::{Talk, Tap};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it did not happen in time")
}

/// Asks until there is an answer.
pub async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    soon(async {
        loop {
            if let Some(answer) = ask().await {
                return answer;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await
}

/// Lets a lifetime that the config sets to one second run out.
pub async fn outlive_one_second() {
    tokio::time::sleep(Duration::from_millis(1100)).await;
}
