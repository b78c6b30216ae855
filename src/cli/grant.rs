//! `mcpgate grant`.

use clap::{Args, Subcommand};
use serde::Serialize;

use super::{
    Files,
    output::{Format, moment, say},
    usage_error,
};
use crate::{
    admin::Admin,
    model::{Grant, Id, Principal, Time, text},
    store::GrantFilter,
};

#[derive(Subcommand)]
pub enum Command {
    /// List the live grants
    List {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        format: Format,
    },
    /// End one grant, or all that fit the filters, with their tokens and open streams
    Revoke {
        /// A grant's id, as `grant list` shows it
        id: Option<Id>,
        #[command(flatten)]
        which: Which,
        /// End every grant
        #[arg(long, conflicts_with_all = ["id", "user", "client", "server"])]
        all: bool,
    },
}

#[derive(Args)]
pub struct Which {
    /// Only this user's, by name or email address, or client:ID for a machine's
    #[arg(long)]
    user: Option<String>,
    /// Only this client's, by id
    #[arg(long)]
    client: Option<String>,
    /// Only those for this server
    #[arg(long)]
    server: Option<String>,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    grant: Grant,
    user: String,
}

impl Command {
    pub async fn run(self, files: &Files) -> anyhow::Result<()> {
        match self {
            Self::List { which, format } => {
                let cells = |Listed { grant, user }: &Listed| {
                    let (used, expires) =
                        (grant.used_at.map(moment).unwrap_or_default(), moment(grant.expires_at));
                    [
                        grant.id.to_string(),
                        user.clone(),
                        grant.label.as_ref().map_or(grant.client_id.clone(), |label| {
                            format!("{} ({label})", grant.client_id)
                        }),
                        grant.server.clone(),
                        grant.scope.to_string(),
                        used,
                        expires,
                    ]
                };
                let headings = ["ID", "USER", "CLIENT", "SERVER", "SCOPE", "LAST USED", "EXPIRES"];
                format.list(
                    &which.find(&Admin::open(files).await?).await?,
                    headings,
                    cells,
                    "No live grants.",
                )
            }
            Self::Revoke {
                id: None,
                which: Which { user: None, client: None, server: None },
                all: false,
            } => usage_error(
                "say which grants to revoke: an ID, --user, --client, --server or --all",
            ),
            Self::Revoke { id, which, .. } => revoke(&Admin::open(files).await?, id, &which).await,
        }
    }
}

async fn revoke(admin: &Admin, id: Option<Id>, which: &Which) -> anyhow::Result<()> {
    let ended = admin.revoke(&GrantFilter { id, ..which.filter(admin).await? }).await?;
    if let (Some(id), 0) = (id, ended) {
        anyhow::bail!("there is no live grant {id}; see `mcpgate grant list`");
    }
    Ok(say!("Revoked {}.", text::counted(ended, "grant"))?)
}

impl Which {
    async fn filter(&self, admin: &Admin) -> anyhow::Result<GrantFilter<'_>> {
        let machine =
            self.user.as_deref().and_then(|who| who.strip_prefix(Principal::MACHINE_PREFIX));
        let user_id = match &self.user {
            Some(who) if machine.is_none() => Some(admin.user(who).await?.id),
            _ => None,
        };
        Ok(GrantFilter {
            id: None,
            user_id,
            machine,
            client_id: self.client.as_deref(),
            server: self.server.as_deref(),
        })
    }

    async fn find(&self, admin: &Admin) -> anyhow::Result<Vec<Listed>> {
        let grants = admin.store.live_grants(&self.filter(admin).await?, Time::now()).await?;
        Ok(grants.into_iter().map(|(grant, user)| Listed { grant, user }).collect())
    }
}
