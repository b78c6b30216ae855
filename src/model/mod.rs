//! The words every other module speaks: plain types, no I/O.

mod client;
mod event;
mod grant;
mod id;
pub mod member;
mod pattern;
pub mod pieces;
mod principal;
pub mod redirect;
mod scope;
mod secret;
mod selector;
pub mod text;
mod time;
mod user;

pub use client::{AuthMethod, Client, ClientKeys, ClientKind, GrantType};
pub use event::{Event, Kind, Outcome};
pub use grant::Grant;
pub use id::{Id, RequestId, random_bytes};
pub use pattern::{Patterns, UrlPattern};
pub use principal::{Actor, Principal, Who, WhoList};
pub use scope::{BASE_SCOPE, Scopes};
pub use secret::{Digest, Secret};
pub use selector::{Names, Selector, Target, TargetKind};
pub use time::Time;
pub use user::{Claims, Profile, User};
