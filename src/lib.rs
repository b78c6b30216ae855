pub mod config;
pub mod keys;
pub mod mcp;
pub mod model;
pub mod outbound;
pub mod store;
