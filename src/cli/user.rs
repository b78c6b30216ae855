//! `mcpgate user`.

use std::io::{BufRead, IsTerminal, Read};

use anyhow::Context;
use clap::{Args, Subcommand};

use super::{
    Files,
    admin::Admin,
    output::{Format, moment, say},
};
use crate::{
    config::Barrier,
    identity::Passwords,
    model::{Event, Secret, User, text},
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

#[derive(Args)]
pub struct Attributes {
    /// Their address, for `email:` in the config
    #[arg(long)]
    email: Option<String>,
    /// Put them in this group; may be repeated
    #[arg(long, value_name = "GROUP")]
    group: Vec<String>,
    /// An attribute for `per = ["claim:NAME"]` and `user.claims`; an empty value removes it
    #[arg(long, value_name = "NAME=VALUE")]
    claim: Vec<String>,
    /// Mark them as an administrator
    #[arg(long)]
    admin: bool,
}

impl Command {
    pub async fn run(self, files: &Files) -> anyhow::Result<()> {
        let admin = Admin::open(files).await?;
        match self {
            Self::Add { name, password, attributes } => {
                let user =
                    attributes.applied_to(User::local(&name).map_err(anyhow::Error::msg)?)?;
                let is_added = admin.store.add_user(&user, &password.hash().await?).await?;
                anyhow::ensure!(is_added, "the user {} exists already", user.name);
                report(&admin, &user, "user add", "Added").await
            }
            Self::List(format) => list(&admin, &format).await,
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
                admin.store.change_user(user.id, UserChange::Attributes(&user)).await?;
                report(&admin, &user, "user edit", "Changed").await
            }
            Self::Disable { who } => {
                change(&admin, &who, UserChange::Disable, "user disable", "Disabled").await
            }
            Self::Enable { who } => {
                change(&admin, &who, UserChange::Enable, "user enable", "Enabled").await
            }
            Self::Remove { who } => {
                change(&admin, &who, UserChange::Remove, "user remove", "Removed").await
            }
            Self::ResetTotp { name } => {
                change(
                    &admin,
                    &name,
                    UserChange::RemoveTotp,
                    "user reset-totp",
                    "Removed the second factor of",
                )
                .await
            }
            Self::Passwd { name, password } => {
                let user = admin.local_user(&name).await?;
                admin
                    .store
                    .change_user(user.id, UserChange::Password(&password.hash().await?))
                    .await?;
                report(
                    &admin,
                    &user,
                    "user passwd",
                    "Changed the password, and ended the grants and sign-ins, of",
                )
                .await
            }
        }
    }
}

async fn change(
    admin: &Admin,
    who: &str,
    change: UserChange<'_>,
    act: &'static str,
    done: &str,
) -> anyhow::Result<()> {
    let user = admin.user(who).await?;
    admin.store.change_user(user.id, change).await?;
    report(admin, &user, act, done).await
}

async fn report(admin: &Admin, user: &User, act: &'static str, done: &str) -> anyhow::Result<()> {
    let mut event = Event { name: Some(user.name.as_str().into()), ..Admin::event(act) };
    event.set_user(user);
    admin.record([event]).await?;
    Ok(say!("{done} {}.", text::printable(&user.name))?)
}

async fn list(admin: &Admin, format: &Format) -> anyhow::Result<()> {
    let cells = |user: &User| {
        let groups: Vec<_> = user
            .groups_unknown
            .then_some("(unknown)")
            .into_iter()
            .chain(user.groups.iter().map(String::as_str))
            .collect();
        let status = match admin.config.lets_in(user) {
            Ok(()) => "active",
            Err(Barrier::Disabled) => "disabled",
            Err(Barrier::Deprovisioned) => "deprovisioned",
            Err(Barrier::NeedsTotp) => "needs TOTP",
            Err(Barrier::NoProvider | Barrier::NotAllowed) => "not allowed",
        };
        let role = if user.admin { "admin" } else { "user" };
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

impl Attributes {
    fn applied_to(self, mut user: User) -> anyhow::Result<User> {
        let is_word = |word: &str| {
            (1..=254).contains(&word.len())
                && word.trim() == word
                && !word.contains(text::is_deceptive)
        };
        if let Some(email) = self.email {
            let is_address =
                is_word(&email) && email.split('@').filter(|part| !part.is_empty()).count() == 2;
            anyhow::ensure!(is_address || email.is_empty(), "{email:?} is not an email address");
            user.email = is_address.then(|| email.to_ascii_lowercase());
        }
        for group in self.group {
            // A slash is kept for the groups of identity providers.
            anyhow::ensure!(
                is_word(&group) && !group.contains(['/', '*', ',']),
                "{group:?} is not a group name: it has no / * or comma; repeat --group for several"
            );
            user.groups.insert(group);
        }
        for claim in &self.claim {
            match claim
                .split_once('=')
                .filter(|(name, _)| is_word(name))
                .context("write a claim as NAME=VALUE")?
            {
                (name, "") => user.claims.remove(name),
                (name, value) => user.claims.insert(name.to_owned(), value.into()),
            };
        }
        user.admin |= self.admin;
        Ok(user)
    }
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
