//! Asking a server how it is and what it offers, apart from any client's call.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use serde_json::Value;
use tokio::sync::watch;

use super::{App, Route};
use crate::{
    backend::{BackendError, Behalf},
    credentials::{Holder, Vault},
    mcp::{Fingerprint, Greeting, Method, answer::Hints, apps::ToolUi, era},
    model::{Actor, ClientKind, Principal, TargetKind, Time, User, text},
    outbound::Pool,
    pins::{self, Difference},
};

const FRESH_FOR: Duration = Duration::from_mins(1);
/// Asking a program starts it.
const FRESH_FOR_PROGRAMS: Duration = Duration::from_mins(30);
const TIMEOUT: Duration = Duration::from_mins(2);

pub struct Checkup {
    pub at: Time,
    pub outcome: Result<Offer, String>,
}

pub struct Offer {
    pub greeting: Greeting,
    pub tools: Vec<Tool>,
    /// From its pins.
    pub differences: Vec<Difference>,
}

pub struct Tool {
    pub name: String,
    pub description: String,
    pub hints: Hints,
    pub is_for_apps: bool,
    /// It is not as pinned.
    pub is_withheld: bool,
}

/// The latest checkup, and whether another is under way.
pub type Checkups = watch::Sender<(Option<Arc<Checkup>>, bool)>;

impl Route {
    /// For what the gateway asks by itself. `user` is whose connection to use, where one is needed.
    pub async fn behalf<'a>(
        &self,
        pool: &'a Pool,
        vault: Option<&Vault>,
        user: Option<&User>,
    ) -> anyhow::Result<Behalf<'a>> {
        anyhow::ensure!(
            user.is_some() || !self.server.needs_connection(),
            "it takes each person's own account; name one with --user"
        );
        let Some((credentials, vault)) = self.credentials.as_ref().zip(vault) else {
            return Ok(Behalf::of_operator(pool, None));
        };
        let principal =
            user.cloned().map_or_else(|| Principal::machine("mcpgate"), Principal::person);
        let actor =
            Actor { principal, client_id: "mcpgate".into(), client_kind: ClientKind::Configured };
        let credential = credentials.get(vault, Holder { actor: &actor, serial: None }, None).await;
        Ok(Behalf::of_operator(pool, Some(credential.context("there is no credential for it")?)))
    }

    pub async fn check_up(&self, vault: Option<&Vault>, user: Option<&User>) -> Checkup {
        let pool = self.connector.pool();
        let asking = async {
            let behalf =
                self.behalf(&pool, vault, user).await.map_err(|error| format!("{error:#}"))?;
            self.offer(&behalf).await.map_err(|error| error.diagnosis())
        };
        let late = |_| Err(BackendError::Timeout(TIMEOUT).diagnosis());
        let outcome = tokio::time::timeout(TIMEOUT, asking).await.unwrap_or_else(late);
        Checkup { at: Time::now(), outcome: outcome.map_err(|cause| text::printable(&cause)) }
    }

    async fn offer(&self, behalf: &Behalf<'_>) -> Result<Offer, BackendError> {
        let inquiry = self.backend.inspect(behalf, &era::ablest_client()).await?;
        let (greeting, listed) =
            (inquiry.greeting().clone(), inquiry.list(Method::ListTools).await);
        let ungreeted = inquiry.ungreeted.clone();
        inquiry.finish().await;
        let listed = match (listed, ungreeted) {
            (Err(_), Some(declined)) => return Err(declined),
            (Err(_), None) if greeting.capabilities["tools"].is_null() => Vec::new(),
            (listed, _) => listed?,
        };
        let tools = listed.into_iter().map(|mut item| {
            let definition: Value = item.definition.value(&[]);
            let seen = Some(Fingerprint::of(&definition));
            Tool {
                description: text::clip(
                    definition["description"].as_str().unwrap_or_default(),
                    240,
                )
                .replace(char::is_whitespace, " "),
                hints: Hints::of(&definition),
                is_for_apps: ToolUi::read(definition["_meta"].to_string().as_bytes())
                    .hidden_from_model,
                is_withheld: self
                    .pins
                    .as_ref()
                    .is_some_and(|pins| pins.check(TargetKind::Tool, &item.name, seen).is_err()),
                name: item.name,
            }
        });
        let differences = match &self.pins {
            Some(pinned) => {
                pinned.definitions.differences(&pins::survey(&self.backend, behalf).await?)
            }
            None => Vec::new(),
        };
        Ok(Offer { tools: tools.collect(), greeting, differences })
    }
}

impl App {
    /// The latest checkup of a server that is no bundle, as `user` would find it. If that is stale
    /// or `anew` is set, another begins in the background. Only for the first or a new one is
    /// there any wait, and for no longer than `patience`.
    pub async fn checkup(
        &self,
        route: &Arc<Route>,
        user: &User,
        anew: bool,
        patience: Duration,
    ) -> Option<Arc<Checkup>> {
        let user = route.server.needs_connection().then(|| user.clone());
        let fresh_for =
            if route.server.program().is_some() { FRESH_FOR_PROGRAMS } else { FRESH_FOR };
        let make = || Ok::<_, std::convert::Infallible>(Checkups::default());
        let Ok(slot) = route.checkups.get_or_insert_with(&user.as_ref().map(|user| user.id), make);
        let begins = slot.send_if_modified(|(latest, is_under_way)| {
            let is_stale = |latest: &Arc<Checkup>| {
                Time::now().since(latest.at)
                    > if latest.outcome.is_ok() { fresh_for } else { FRESH_FOR }
            };
            (anew || latest.as_ref().is_none_or(is_stale)) && !std::mem::replace(is_under_way, true)
        });
        if begins {
            let (route, vault, slot) = (route.clone(), self.vault.clone(), slot.clone());
            tokio::task::spawn_local(async move {
                let _turn = turn_to_start(&route).await;
                let _in_use = route.backend.in_use();
                slot.send_replace((
                    Some(Arc::new(route.check_up(Some(&vault), user.as_ref()).await)),
                    false,
                ));
            });
        }
        let mut watching = slot.subscribe();
        let is_enough =
            |(latest, is_under_way): &(Option<_>, bool)| !is_under_way || latest.is_some() && !anew;
        _ = tokio::time::timeout(patience, watching.wait_for(is_enough)).await;
        slot.borrow().0.clone()
    }
}

/// So that one page does not start every program at once.
async fn turn_to_start(route: &Route) -> Option<tokio::sync::SemaphorePermit<'static>> {
    static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(3);
    route.server.program()?;
    TURNS.acquire().await.ok()
}
