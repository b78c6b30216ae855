//! The real binary over real sockets. With `MCPGATE_TEST_POSTGRES` set to a server's URL, each
//! test runs on a PostgreSQL database of its own instead of SQLite, and with
//! `MCPGATE_TEST_REDIS` its rates are counted there.

#![allow(clippy::unwrap_used)]

mod account;
mod apps;
mod audit;
mod authorize;
mod backends;
mod backup;
mod bridges;
mod bundles;
mod cimd;
mod commands;
mod connections;
mod console;
mod credentials;
mod discovery;
mod doctor;
mod explain;
mod handles;
mod import;
mod keys;
mod layers;
mod limits;
mod listener;
mod machines;
mod messages;
mod outbound;
mod parsers;
mod pins;
mod presets;
mod programs;
mod providers;
mod reference;
mod registration;
mod reload;
mod rules;
mod sandbox;
mod scim;
mod sdk;
mod shutdown;
mod signin;
mod store;
mod streams;
mod support;
mod telemetry;
mod tokens;
mod transports;
