//! `mcpgate client`.

use clap::Subcommand;
use serde::Serialize;

use super::{
    Files,
    admin::Admin,
    output::{Format, moment, say},
};
use crate::{
    model::{ClientKind, Event, Time, text},
    store::StoredClient,
};

#[derive(Subcommand)]
pub enum Command {
    /// List the clients: configured, registered, and those whose metadata document was consented to
    List(Format),
    /// Remove a client and end its grants
    Remove { id: String },
}

#[derive(Serialize)]
struct Listed {
    id: String,
    name: String,
    kind: ClientKind,
    redirect_uris: Vec<String>,
    created_at: Option<Time>,
    used_at: Option<Time>,
}

impl Command {
    pub async fn run(self, files: &Files) -> anyhow::Result<()> {
        let admin = Admin::open(files).await?;
        match self {
            Self::List(format) => list(&admin, &format).await,
            Self::Remove { id } => {
                anyhow::ensure!(
                    !admin.config.clients.contains_key(&id),
                    "{id} is in the config file; remove it there"
                );
                anyhow::ensure!(
                    admin.store.remove_client(&id).await?,
                    "there is no client {id}; see `mcpgate client list`"
                );
                admin
                    .record([Event {
                        client: Some(id.as_str().into()),
                        ..Admin::event("client remove")
                    }])
                    .await?;
                Ok(say!("Removed {} and ended its grants.", text::printable(&id))?)
            }
        }
    }
}

async fn list(admin: &Admin, format: &Format) -> anyhow::Result<()> {
    let configured = admin.config.clients.iter().map(|(id, client)| Listed {
        id: id.clone(),
        name: client.name.as_ref().unwrap_or(id).clone(),
        kind: ClientKind::Configured,
        redirect_uris: client.redirect_uris.clone(),
        created_at: None,
        used_at: None,
    });
    let stored = admin.store.clients().await?.into_iter().map(
        |StoredClient { client, created_at, used_at, .. }| Listed {
            id: client.id,
            name: client.name,
            kind: client.kind,
            redirect_uris: client.redirect_uris,
            created_at: Some(created_at),
            used_at,
        },
    );
    let cells = |client: &Listed| {
        let kind = serde_plain::to_string(&client.kind).unwrap_or_default();
        let used = client.used_at.map(moment).unwrap_or_default();
        [client.id.clone(), client.name.clone(), kind, used, client.redirect_uris.join(" ")]
    };
    let clients: Vec<_> = configured.chain(stored).collect();
    format.list(
        &clients,
        ["ID", "NAME", "KIND", "LAST CONSENT", "REDIRECT URIS"],
        cells,
        "No clients yet. They appear when they first connect.",
    )
}
