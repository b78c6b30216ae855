//! Logs go to standard error: readable on a terminal, JSON lines otherwise.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

pub fn init() {
    let filter =
        EnvFilter::try_from_env("MCPGATE_LOG").unwrap_or_else(|_| "warn,mcpgate=info".into());
    let logger =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    if stderr().is_terminal() {
        logger.compact().init();
    } else {
        logger.json().flatten_event(true).init();
    }
}
