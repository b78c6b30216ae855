//! The real binary over real sockets. With `MCPGATE_TEST_POSTGRES` set to a server's URL, each
//! test runs on a PostgreSQL database of its own instead of SQLite.

#![allow(clippy::unwrap_used)]

mod account;
mod apps;
mod audit;
mod authorize;
mod backends;
mod bridges;
mod bundles;
mod cimd;
mod commands;
mod connections;
mod credentials;
mod discovery;
mod explain;
mod handles;
mod import;
mod limits;
mod listener;
mod machines;
mod messages;
mod pins;
mod presets;
mod programs;
mod providers;
mod reference;
mod registration;
mod rules;
mod sandbox;
mod scim;
mod sdk;
mod signin;
mod store;
mod streams;
mod support;
mod tokens;
mod transports;
