//! Grants, the tokens that point to them, and the clients that hold them.
//!
//! A token is a sealed pointer to a grant, so a forged one costs no query and the store holds none.
//! Every use looks at the present user, client and config, not at what they were when it was issued.

mod clients;
mod direct;
mod documents;
mod grants;
mod live;
mod metadata;
mod tokens;

use std::sync::Arc;

pub use clients::{ClientError, Clients};
pub use grants::{CodeProof, Consent, GrantError, Issued, TokenInfo};
pub use live::{Caller, Ending, Rejection};
pub use metadata::{Metadata, MetadataError};

use crate::{config::Config, keys::Keys, store::Store};

pub struct Access {
    config: Arc<Config>,
    store: Store,
    keys: Arc<Keys>,
    pub clients: Clients,
    warm: live::Warm,
    machines: direct::Machines,
}

impl Access {
    pub fn new(config: Arc<Config>, store: Store, keys: Arc<Keys>, clients: Clients) -> Self {
        Self {
            config,
            store,
            keys,
            clients,
            warm: live::Warm::default(),
            machines: direct::Machines::default(),
        }
    }
}
