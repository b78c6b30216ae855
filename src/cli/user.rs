//! `mcpgate user`.

use std::io::{BufRead, IsTerminal, Read};

use anyhow::Context;
use clap::{Args, Subcommand};

use super::{
    Files,
    output::{Format, moment, say},
};
use crate::{
    admin::{Admin, Attributes},
    app,
    identity::{PasswordLink, Passwords},
    model::{Secret, User, text},
    store::UserChange,
};

#[derive(Subcommand)]
pub enum Command {
    /// Add a local user
    Add {
        name: String,
        #[command(flatten)]
        password: PasswordSource,
        #[command(flatten)]
        attributes: Attributes,
    },
    /// Add a local user, and print a link at which they choose their password
    Invite {
        name: String,
        #[command(flatten)]
        attributes: Attributes,
    },
    /// Print a link at which a local user chooses a new password
    Reset { name: String },
    /// List the users
    List(Format),
    /// Change a local user's address, groups or claims, which also cuts their open streams
    Edit {
        who: String,
        #[command(flatten)]
        attributes: Attributes,
        /// Take them out of this group; may be repeated
        #[arg(long, value_name = "GROUP")]
        remove_group: Vec<String>,
        /// They are no longer an administrator
        #[arg(long, conflicts_with = "admin")]
        no_admin: bool,
    },
    /// End a user's grants, sign-ins and open streams, and keep them out
    Disable {
        /// A name or an email address
        who: String,
    },
    /// Let a disabled user sign in again
    Enable { who: String },
    /// Set a new password, which also ends the user's grants and sign-ins
    Passwd {
        name: String,
        #[command(flatten)]
        password: PasswordSource,
    },
    /// Remove a local user's authenticator app and recovery codes, when they have lost both
    ResetTotp { name: String },
    /// Delete a user with their grants; their events stay in the trail
    Remove { who: String },
}

#[derive(Args)]
pub struct PasswordSource {
    /// Read the password from the first line of standard input, instead of asking for it
    #[arg(long)]
    password_stdin: bool,
}

impl Command {
    pub async fn run(self, files: &Files) -> anyhow::Result<()> {
        let admin = &Admin::open(files).await?;
        let new_user = |name: &str, attributes: Attributes| {
            attributes.applied_to(User::local(name).map_err(anyhow::Error::msg)?)
        };
        let change = async |user: &User, change: UserChange<'_>, done: &str| {
            admin.change_user(user, change).await?;
            Ok(say!("{done} {}.", text::printable(&user.name))?)
        };
        match self {
            Self::Add { name, password, attributes } => {
                let user = new_user(&name, attributes)?;
                admin.add_user(&user, Some(&password.hash().await?)).await?;
                Ok(say!("Added {}.", user.name)?)
            }
            Self::Invite { name, attributes } => {
                let user = new_user(&name, attributes)?;
                admin.add_user(&user, None).await?;
                print_link(admin, &user).await
            }
            Self::Reset { name } => print_link(admin, &admin.local_user(&name).await?).await,
            Self::List(format) => list(admin, &format).await,
            Self::Edit { who, attributes, remove_group, no_admin } => {
                let mut user = attributes.applied_to(admin.local_user(&who).await?)?;
                for group in &remove_group {
                    anyhow::ensure!(
                        user.groups.remove(group),
                        "{} is not in the group {group}",
                        user.name
                    );
                }
                user.admin &= !no_admin;
                change(&user, UserChange::Attributes(&user), "Changed").await
            }
            Self::Disable { who } => {
                change(&admin.user(&who).await?, UserChange::Disable, "Disabled").await
            }
            Self::Enable { who } => {
                change(&admin.user(&who).await?, UserChange::Enable, "Enabled").await
            }
            Self::Remove { who } => {
                change(&admin.user(&who).await?, UserChange::Remove, "Removed").await
            }
            Self::ResetTotp { name } => {
                change(
                    &admin.user(&name).await?,
                    UserChange::RemoveTotp,
                    "Removed the second factor of",
                )
                .await
            }
            Self::Passwd { name, password } => {
                let (user, hash) = (admin.local_user(&name).await?, password.hash().await?);
                let done = "Changed the password, and ended the grants and sign-ins, of";
                change(&user, UserChange::Password(&hash), done).await
            }
        }
    }
}

async fn print_link(admin: &Admin, user: &User) -> anyhow::Result<()> {
    let keys = app::open_keys(&admin.config, &admin.store).await?;
    let link = admin.password_link(&keys, user).await?;
    eprintln!(
        "Give {} this link. It works once, for {}:",
        user.name,
        text::wait_in_words(PasswordLink::LIFETIME)
    );
    Ok(say!("{}", link.expose())?)
}

async fn list(admin: &Admin, format: &Format) -> anyhow::Result<()> {
    let cells = |user: &User| {
        let groups: Vec<_> = user
            .groups_unknown
            .then_some("(unknown)")
            .into_iter()
            .chain(user.groups.iter().map(String::as_str))
            .collect();
        let status = admin.config.status_of(user);
        let role = if admin.config.is_admin(user) { "admin" } else { "user" };
        [
            user.name.clone(),
            user.email.clone().or(user.login.clone()).unwrap_or_default(),
            text::clip(&groups.join(","), 60).to_owned(),
            role.into(),
            status.into(),
            moment(user.created_at),
        ]
    };
    let headings = ["NAME", "EMAIL", "GROUPS", "ROLE", "STATUS", "CREATED"];
    format.list(
        &admin.store.users().await?,
        headings,
        cells,
        "No users yet. Add one with `mcpgate user add NAME`.",
    )
}

impl PasswordSource {
    async fn hash(&self) -> anyhow::Result<Secret> {
        let stdin = std::io::stdin();
        let password = if self.password_stdin {
            let line = stdin
                .lock()
                .take(1 << 16)
                .lines()
                .next()
                .context("standard input has no password")??;
            line.trim_start_matches('\u{feff}').to_owned()
        } else {
            anyhow::ensure!(
                stdin.is_terminal(),
                "there is no terminal to ask for a password on; use --password-stdin"
            );
            let password = rpassword::prompt_password("Password: ")?;
            anyhow::ensure!(
                password == rpassword::prompt_password("Again: ")?,
                "the two passwords differ"
            );
            password
        };
        Ok(Passwords::default().hash(password.into()).await?)
    }
}
