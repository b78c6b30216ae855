//! `mcpgate client`.

use clap::Subcommand;

use super::{
    Files,
    output::{Format, moment, say},
};
use crate::{
    admin::{Admin, ListedClient},
    model::text,
};

#[derive(Subcommand)]
pub enum Command {
    /// List the clients: configured, registered, and those whose metadata document was consented to
    List(Format),
    /// Remove a client and end its grants
    Remove { id: String },
}

impl Command {
    pub async fn run(self, files: &Files) -> anyhow::Result<()> {
        let admin = Admin::open(files).await?;
        match self {
            Self::List(format) => list(&admin, &format).await,
            Self::Remove { id } => {
                admin.remove_client(&id).await?;
                Ok(say!("Removed {} and ended its grants.", text::printable(&id))?)
            }
        }
    }
}

async fn list(admin: &Admin, format: &Format) -> anyhow::Result<()> {
    let stored = admin.store.clients().await?.into_iter().map(ListedClient::from);
    let cells = |client: &ListedClient| {
        let kind = serde_plain::to_string(&client.kind).unwrap_or_default();
        let used = client.used_at.map(moment).unwrap_or_default();
        [client.id.clone(), client.name.clone(), kind, used, client.redirect_uris.join(" ")]
    };
    let clients: Vec<_> = admin.configured_clients().chain(stored).collect();
    format.list(
        &clients,
        ["ID", "NAME", "KIND", "LAST CONSENT", "REDIRECT URIS"],
        cells,
        "No clients yet. They appear when they first connect.",
    )
}
