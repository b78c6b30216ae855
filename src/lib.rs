//! mcpgate: an OAuth 2.1 authorization server and gateway for existing MCP servers.
//!
//! The library exists for the binary and its tests, and promises no stable interface. Modules are
//! listed from the top layer down, and imports only point down; see `docs/architecture.md`.

// Entry
pub mod cli;
pub mod server;

// Faces, which do not import each other
mod console;
mod gateway;
mod oauth;
pub mod scim;
mod signin;

// What the faces share
mod admin;
pub mod app;
mod pages;
mod web;

// Core
pub mod access;
pub mod audit;
pub mod backend;
pub mod child;
pub mod credentials;
pub mod identity;
pub mod limits;
pub mod pins;
pub mod policy;
pub mod telemetry;

// Ground
pub mod config;
pub mod keys;
pub mod mcp;
pub mod outbound;
pub mod store;

// Words
pub mod model;
