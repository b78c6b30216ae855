//! Finding, adding and changing users.

use anyhow::Context;

use super::Admin;
use crate::{
    identity::PasswordLink,
    keys::Keys,
    model::{Event, Secret, Time, User, text},
    store::{StoreError, UserChange},
};

#[derive(clap::Args)]
pub struct Attributes {
    /// Their address, for `email:` in the config
    #[arg(long)]
    pub email: Option<String>,
    /// Put them in this group; may be repeated
    #[arg(long, value_name = "GROUP")]
    pub group: Vec<String>,
    /// An attribute for `per = ["claim:NAME"]` and `user.claims`; an empty value removes it
    #[arg(long, value_name = "NAME=VALUE")]
    pub claim: Vec<String>,
    /// Mark them as an administrator
    #[arg(long)]
    pub admin: bool,
}

impl Admin {
    /// The one user with this name or, failing that, this email address or login.
    pub async fn user(&self, who: &str) -> anyhow::Result<User> {
        let mut users = self.store.users_called(who).await?;
        if let Some(named) =
            users.iter().position(|user| Ok(&user.name) == User::any_name(who).as_ref())
        {
            return Ok(users.swap_remove(named));
        }
        // A login is the user's own choice at some providers, so it yields to a verified address.
        let has_address =
            |user: &User| user.email.as_ref().is_some_and(|email| email.eq_ignore_ascii_case(who));
        if users.iter().any(has_address) {
            users.retain(has_address);
        }
        let names: Vec<_> = users.iter().map(|user| user.name.as_str()).collect();
        anyhow::ensure!(
            names.len() < 2,
            "several users go by {who}; name one of {}",
            names.join(", ")
        );
        users
            .pop()
            .ok_or_else(|| anyhow::anyhow!("there is no user {who}; see `mcpgate user list`"))
    }

    /// Like [`Self::user`], for what only a local user has.
    pub async fn local_user(&self, who: &str) -> anyhow::Result<User> {
        let user = self.user(who).await?;
        anyhow::ensure!(
            user.provider().is_none(),
            "{} is a provider's user; change that there",
            user.name
        );
        Ok(user)
    }

    /// A removed user is still in the trail, so an unknown name is searched for as it is.
    pub async fn name_in_trail(&self, who: Option<String>) -> Option<String> {
        let who = who?;
        Some(self.user(&who).await.map_or(who, |known| known.name))
    }

    /// Without a password they cannot sign in until they have followed a link.
    pub async fn add_user(
        &self,
        user: &User,
        password_hash: Option<&Secret>,
    ) -> anyhow::Result<()> {
        let is_added = self.store.add_user(user, password_hash).await?;
        anyhow::ensure!(is_added, "the user {} exists already", user.name);
        Ok(self.record_about(user, "user add").await?)
    }

    pub async fn change_user(&self, user: &User, change: UserChange<'_>) -> Result<(), StoreError> {
        self.store.change_user(user.id, change).await?;
        let act = match change {
            UserChange::Disable | UserChange::RefusedByProvider => "user disable",
            UserChange::Enable => "user enable",
            UserChange::Password(_) => "user passwd",
            UserChange::Attributes(_) => "user edit",
            UserChange::RemoveTotp => "user reset-totp",
            UserChange::Remove => "user remove",
        };
        self.record_about(user, act).await
    }

    /// The URL at which a local user chooses a password. Any old one works until they do.
    pub async fn password_link(&self, keys: &Keys, user: &User) -> anyhow::Result<Secret> {
        anyhow::ensure!(self.config.local.enabled, "local sign-in is off; see `local.enabled`");
        anyhow::ensure!(user.provider().is_none(), "a provider's user has no password here");
        anyhow::ensure!(!user.disabled, "{} is disabled; enable them first", user.name);
        self.record_about(user, "user link").await?;
        let token = PasswordLink::seal(keys, user, Time::now());
        Ok(self.config.site.url(&format!("/setup/password?token={token}")).into())
    }

    async fn record_about(&self, user: &User, act: &'static str) -> Result<(), StoreError> {
        let mut event = Event { name: Some(user.name.as_str().into()), ..self.event(act) };
        event.set_user(user);
        self.record([event]).await
    }
}

impl Attributes {
    pub fn applied_to(self, mut user: User) -> anyhow::Result<User> {
        let is_word = |word: &str| {
            (1..=254).contains(&word.len())
                && word.trim() == word
                && !word.contains(text::is_deceptive)
        };
        if let Some(email) = self.email {
            let is_address =
                is_word(&email) && email.split('@').filter(|part| !part.is_empty()).count() == 2;
            anyhow::ensure!(
                is_address || email.is_empty(),
                "{email:?} is not an email address of at most 254 bytes"
            );
            user.email = is_address.then(|| email.to_ascii_lowercase());
        }
        for group in self.group {
            // A slash is kept for the groups of identity providers.
            anyhow::ensure!(
                is_word(&group) && !group.contains(['/', '*', ',']),
                "{group:?} is not a group name: it has 1 to 254 bytes, and no slash, star or comma"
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
