//! Who the config lets in at all. It is asked at sign-in, at each refresh and for each call.

use super::{Config, Provider, Server, did_you_mean};
use crate::model::{GrantType, Principal, User, Who, WhoList};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Barrier {
    #[error("the account is disabled")]
    Disabled,
    #[error("the account was deactivated at its provider")]
    Deprovisioned,
    #[error("this gateway no longer accepts that kind of account")]
    NoProvider,
    #[error("the account has no authenticator app yet")]
    NeedsTotp,
    #[error("the account is not among those that may sign in here")]
    NotAllowed,
}

impl Config {
    pub fn provider(&self, name: &str) -> Option<&std::sync::Arc<Provider>> {
        self.providers.iter().find(|provider| provider.name == name)
    }

    pub fn lets_in(&self, user: &User) -> Result<(), Barrier> {
        let provider = user
            .provider()
            .map(|name| self.provider(name).filter(|p| user.issuer.as_ref() == Some(&p.issuer)));
        Err(match provider {
            _ if user.disabled => Barrier::Disabled,
            _ if user.deprovisioned => Barrier::Deprovisioned,
            None if !self.local.enabled => Barrier::NoProvider,
            None if self.local.require_totp && !user.has_totp => Barrier::NeedsTotp,
            Some(None) => Barrier::NoProvider,
            Some(Some(provider)) if !provider.allow.includes(&Principal::person(user.clone())) => {
                Barrier::NotAllowed
            }
            _ => return Ok(()),
        })
    }

    pub fn is_admin(&self, user: &User) -> bool {
        user.admin || self.admins.includes(&Principal::person(user.clone()))
    }

    /// Whether they can sign in, in a word or two.
    pub fn status_of(&self, user: &User) -> &'static str {
        match self.lets_in(user) {
            Ok(()) => "active",
            Err(Barrier::Disabled) => "disabled",
            Err(Barrier::Deprovisioned) => "deprovisioned",
            Err(Barrier::NeedsTotp) => "needs TOTP",
            Err(Barrier::NoProvider | Barrier::NotAllowed) => "not allowed",
        }
    }

    pub(super) fn check_admins(&self) -> Result<(), String> {
        match self.admins.0.iter().find(|who| matches!(who, Who::Everyone | Who::Machine(_))) {
            Some(who) => Err(format!("`admins` names users, groups or addresses, and not `{who}`")),
            None => self.check_who(&self.admins),
        }
    }

    /// Whether a principal may use a server through a client.
    pub fn opens(&self, server: &Server, principal: &Principal, client_id: &str) -> bool {
        server.admits(principal) && self.pairs(client_id, server)
    }

    /// A misspelt name in `deny` would let people through without a word, so it is an error.
    pub(super) fn check_who(&self, list: &WhoList) -> Result<(), String> {
        for who in &list.0 {
            let is_machine = |id| {
                self.clients
                    .get(id)
                    .is_some_and(|c| c.grants().contains(&GrantType::ClientCredentials))
            };
            match (who, who.provider().map(|name| (name, self.provider(name)))) {
                (Who::Machine(id), _) if !is_machine(id) => {
                    return Err(format!(
                        "`{who}`: no client of that id has the `client_credentials` grant; to pick an application, use the server's `clients`"
                    ));
                }
                (_, Some((name, None))) => {
                    let hint = did_you_mean(
                        name,
                        self.providers.iter().map(|provider| provider.name.as_str()),
                    );
                    return Err(format!("`{who}`: there is no provider `{name}`{hint}"));
                }
                (Who::Group(_), Some((name, Some(provider)))) if !provider.has_groups() => {
                    return Err(format!(
                        "`{who}`: {name} sends no groups; set its `groups_claim` or `scim_token`"
                    ));
                }
                (Who::User(_) | Who::Group(_), None) if !self.local.enabled => {
                    return Err(format!(
                        "`{who}` is local, and local sign-in is off; put the provider's name and a slash before the name"
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
