//! `/account`: the servers that I may use, what I have connected to them, and how I sign in.

use std::{sync::Arc, time::Duration};

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use futures_util::future::join_all;

use super::{
    Frame,
    budgets::{self, Balance},
    personal_tokens, words,
};
use crate::{
    app::{App, Checkup, Route, Tool},
    config::Server,
    model::{
        Actor, BASE_SCOPE, Client, ClientKind, Grant, Kind, Principal, Scopes, Target, TargetKind,
        Time, User, member,
    },
    pages::{self, Browser, Errand, Problem},
    policy::Call,
    store::{GrantFilter, StoreError},
    web::Visit,
};

/// How long the page waits for a server that has never been asked for its tools.
const PATIENCE: Duration = Duration::from_millis(1500);
const MAX_SHOWN_TOOLS: usize = 200;

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    frame: Frame,
    user: &'a User,
    is_local: bool,
    servers: Vec<Offered<'a>>,
    /// Each with its client's name.
    applications: Vec<(Grant, String)>,
    /// Those that need an account or key of their own, and when they connected it.
    connections: Vec<(&'a Server, Option<Time>)>,
    balances: Vec<Balance>,
    /// Those for which a personal token can be made, and the scopes that it can have there.
    token_servers: Vec<&'a Server>,
    token_scopes: Vec<(&'a str, Option<&'a str>)>,
    token_lifetimes: Vec<(u64, String)>,
    tokens: Vec<Grant>,
}

struct Offered<'a> {
    server: &'a Server,
    url: String,
    /// Those that the person may use, by the name that their client will see.
    tools: Vec<(String, &'a Tool)>,
    /// Why some may be missing.
    gap: Option<&'static str>,
}

/// A server that admits the person, and what it offers them.
struct Reached<'a> {
    route: &'a Arc<Route>,
    connected_at: Option<Time>,
    checkup: Option<Arc<Checkup>>,
}

pub async fn show(visit: Visit) -> HttpResponse {
    let result = page(&visit).await;
    pages::conclude(&visit, visit.event(Kind::Signin, "account"), result).await
}

async fn page(visit: &Visit) -> Result<HttpResponse, Box<Problem>> {
    let (browser, app, config) = (Browser::of(visit), &*visit.app, &visit.app.config);
    let Some(signed_in) = browser.signed_in().await? else {
        return Ok(Errand::to("/account").sign_in_first(visit));
    };
    let user = &signed_in.user;
    let actor = Actor {
        principal: Principal::person(user.clone()),
        client_id: String::new(),
        client_kind: ClientKind::Registered,
    };
    let admitting = app.routes.iter().filter(|route| route.server.admits(&actor.principal));
    let reached = join_all(admitting.map(|route| reach(app, route, user))).await;
    let reached = reached.into_iter().collect::<Result<Vec<_>, _>>()?;
    let offered: Vec<_> = reached.iter().map(|own| offered(app, &actor, own, &reached)).collect();
    let callable = reached.iter().zip(&offered).map(|(own, offered)| {
        (own.route, offered.tools.iter().map(|(name, _)| name.as_str()).collect())
    });
    let balances = budgets::of(visit, &actor, &callable.collect::<Vec<_>>()).await?;

    let for_tokens = || {
        reached
            .iter()
            .map(|own| own.route)
            .filter(|route| config.pairs(Client::PERSONAL, &route.server))
    };
    let scopes: Scopes = for_tokens()
        .flat_map(|route| route.policy.scopes().iter())
        .filter(|scope| *scope != BASE_SCOPE)
        .collect();
    let (mut tokens, mut applications) = (Vec::new(), Vec::new());
    let own_grants = GrantFilter { user_id: Some(user.id), ..GrantFilter::default() };
    for (grant, _) in app.store.live_grants(&own_grants, visit.now).await?.into_iter().rev() {
        match grant.client_id == Client::PERSONAL {
            true => tokens.push(grant),
            false => applications.push((client_name(app, &grant, &applications).await?, grant)),
        }
    }
    let page = AccountPage {
        frame: Frame::new(visit, &browser, user, "/account"),
        is_local: config.site.is_loopback,
        servers: offered.into_iter().filter(|offered| offered.server.is_served()).collect(),
        applications: applications.into_iter().map(|(name, grant)| (grant, name)).collect(),
        connections: reached
            .iter()
            .filter(|own| own.route.server.needs_connection())
            .map(|own| (&*own.route.server, own.connected_at))
            .collect(),
        token_servers: for_tokens().map(|route| &*route.server).collect(),
        token_scopes: scopes
            .iter()
            .map(|scope| (scope, config.scopes.get(scope).and_then(|s| s.description.as_deref())))
            .collect(),
        token_lifetimes: personal_tokens::lifetimes(config),
        user,
        balances,
        tokens,
    };
    Ok(browser.show(StatusCode::OK, &page))
}

async fn reach<'a>(
    app: &App,
    route: &'a Arc<Route>,
    user: &User,
) -> Result<Reached<'a>, StoreError> {
    let connected_at = match route.server.needs_connection() {
        true => app.vault.connected_at(user, &route.server).await?,
        false => None,
    };
    let can_be_asked = route.server.members().is_empty()
        && connected_at.is_some() == route.server.needs_connection();
    let checkup = match can_be_asked {
        true => app.checkup(route, user, false, PATIENCE).await,
        false => None,
    };
    Ok(Reached { route, connected_at, checkup })
}

fn offered<'a>(
    app: &App,
    actor: &Actor,
    own: &'a Reached<'a>,
    all: &'a [Reached<'a>],
) -> Offered<'a> {
    let server = &*own.route.server;
    let members = server
        .members()
        .iter()
        .filter_map(|name| all.iter().find(|other| other.route.server.name == *name));
    let (mut tools, mut gap) = (Vec::new(), None);
    for source in members.chain(server.members().is_empty().then_some(own)) {
        let listed = match source.checkup.as_ref().map(|checkup| &checkup.outcome) {
            Some(Ok(offer)) => &offer.tools[..],
            missing => {
                gap = Some(match missing {
                    Some(_) => "A server did not answer, so its tools are not shown.",
                    None if source.route.server.needs_connection()
                        && source.connected_at.is_none() =>
                    {
                        "Connect your account below to see the tools that need it."
                    }
                    None => "A server is still starting. Reload the page to see its tools.",
                });
                continue;
            }
        };
        let standings = [source, own]
            .map(|judge| (judge.route, judge.route.policy.standing(&app.config, actor)));
        for tool in listed.iter().filter(|tool| !tool.is_withheld && !tool.is_for_apps) {
            let name = match server.members().is_empty() {
                true => tool.name.clone(),
                false => {
                    member::qualify(&source.route.server.name, Some(TargetKind::Tool), &tool.name)
                }
            };
            let may_use =
                standings.iter().zip([&tool.name, &name]).all(|((route, standing), name)| {
                    route
                        .policy
                        .case(actor, standing, Call::using(Target { kind: TargetKind::Tool, name }))
                        .is_possible(tool.hints)
                });
            tools.extend(may_use.then_some((name, tool)));
        }
    }
    Offered { server, url: app.config.site.url(&server.path), tools, gap }
}

async fn client_name(
    app: &App,
    grant: &Grant,
    seen: &[(String, Grant)],
) -> Result<String, StoreError> {
    if let Some((name, _)) = seen.iter().find(|(_, other)| other.client_id == grant.client_id) {
        return Ok(name.clone());
    }
    let client = app.access.clients.known(&grant.client_id).await?;
    Ok(client.map_or_else(|| grant.client_id.clone(), |client| client.name.clone()))
}
