//! Each server: how it is, what it offers, and what the config makes of that.

use std::{sync::Arc, time::Duration};

use actix_web::http::StatusCode;
use askama::Template;
use futures_util::future::join_all;

use super::{Console, Frame, Page, encoded};
use crate::{
    app::{Checkup, Offer, Route, Tool},
    child::Transcript,
    config::{Limit, Rule, Server, Transport},
    console::words,
    mcp::Era,
    model::Names,
    pages::Problem,
};

const PATIENCE: Duration = Duration::from_millis(1500);
const MAX_SHOWN_TOOLS: usize = 500;

#[derive(Template)]
#[template(path = "admin/servers.html")]
struct ServersPage<'a> {
    frame: Frame,
    servers: Vec<Status<'a>>,
}

#[derive(Template)]
#[template(path = "admin/server.html")]
struct ServerPage<'a> {
    frame: Frame,
    back: String,
    status: &'a Status<'a>,
    url: Option<String>,
    tools: Vec<(&'a Tool, Vec<&'a Rule>, Vec<&'a Limit>)>,
    /// Each with whose it is.
    children: Vec<(Arc<Transcript>, String)>,
}

struct Status<'a> {
    route: &'a Route,
    server: &'a Server,
    checkup: Option<Arc<Checkup>>,
    /// False for a bundle, and where the administrator has no account of their own to ask with.
    can_be_asked: bool,
}

pub async fn list(console: &Console) -> Page {
    let statuses =
        join_all(console.visit.app.routes.iter().map(|route| Status::of(console, route))).await;
    let servers = statuses.into_iter().collect::<Result<_, _>>()?;
    console.show("/admin/servers", |frame| ServersPage { frame, servers })
}

pub async fn show(console: &Console) -> Page {
    let (app, route) =
        (&console.visit.app, named(console, console.visit.request.match_info().query("server"))?);
    let status = &Status::of(console, route).await?;
    let tools = status
        .offer()
        .iter()
        .flat_map(|offer| &offer.tools)
        .take(MAX_SHOWN_TOOLS)
        .map(|tool| {
            let (rules, limits) = route.policy.selecting(&tool.name);
            (tool, rules, limits)
        })
        .collect();
    let mut children = Vec::new();
    for child in route.backend.children().into_iter().rev() {
        let user = match child.owner.parse() {
            Ok(id) => app.store.user(id).await?,
            Err(_) => None,
        };
        let owner = user.map_or_else(|| child.owner.clone(), |user| user.shown_name().to_owned());
        children.push((child, owner));
    }
    let url = route.server.is_served().then(|| app.config.site.url(&route.server.path));
    console.show("/admin/servers", |frame| ServerPage {
        frame,
        back: console.url_with(&[]),
        status,
        url,
        tools,
        children,
    })
}

pub fn named<'a>(console: &'a Console, name: &str) -> Result<&'a Arc<Route>, Box<Problem>> {
    let route = console.visit.app.route(name);
    route.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "Nothing here", "there is no such server")
    })
}

impl<'a> Status<'a> {
    async fn of(console: &Console, route: &'a Arc<Route>) -> Result<Self, Box<Problem>> {
        let (app, server) = (&console.visit.app, &*route.server);
        let can_be_asked = server.members().is_empty()
            && (!server.needs_connection()
                || app.vault.connected_at(&console.user, server).await?.is_some());
        let checkup = match can_be_asked {
            true => app.checkup(route, &console.user, false, PATIENCE).await,
            false => None,
        };
        Ok(Self { route, server, checkup, can_be_asked })
    }

    fn offer(&self) -> Option<&Offer> {
        self.checkup.as_ref()?.outcome.as_ref().ok()
    }

    /// A word, and its class in the stylesheet.
    fn health(&self) -> (&'static str, &'static str) {
        match self.checkup.as_ref().map(|checkup| &checkup.outcome) {
            Some(Ok(offer)) if offer.differences.is_empty() => ("healthy", "good"),
            Some(Ok(_)) => ("changed", "doubtful"),
            Some(Err(_)) => ("failing", "refused"),
            None if self.can_be_asked => ("checking", "quiet"),
            None if self.server.members().is_empty() => ("not connected", "quiet"),
            None => ("bundle", "quiet"),
        }
    }

    fn era(&self) -> Option<String> {
        let greeting = &self.offer()?.greeting;
        Some(format!(
            "{} ({})",
            greeting.revision,
            if greeting.era == Era::Stateless { "stateless" } else { "handshake" }
        ))
    }

    /// Without a URL's query or a program's arguments, which may hold a key.
    fn way(&self) -> String {
        match &self.server.transport {
            Transport::Remote(remote) => {
                let urls =
                    [&remote.url].into_iter().chain(&remote.more_urls).map(|url| url.to_string());
                urls.map(|url| url.split('?').take(1).collect::<String>())
                    .collect::<Vec<_>>()
                    .join(", ")
            }
            Transport::Program(program) => {
                format!("stdio: {}", program.command.first().map_or("", String::as_str))
            }
            Transport::Bundle(members) => members.join(", "),
        }
    }
}

/// What a rule asks, in the config's own words.
fn demands(rule: &Rule) -> String {
    let parts = [
        rule.allow.as_ref().map(|allow| format!("allow {allow}")),
        (!rule.deny.0.is_empty()).then(|| format!("deny {}", rule.deny)),
        rule.scope.as_ref().map(|scope| format!("scope {scope}")),
        rule.require.as_ref().map(|condition| format!("require {condition}")),
        rule.redact.as_ref().map(|_| "record the arguments".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn selected(names: &Names) -> String {
    let written =
        crate::model::TargetKind::ALL.into_iter().flat_map(|kind| names.of(kind).written());
    Some(written.map(String::as_str).collect::<Vec<_>>().join(", "))
        .filter(|all| !all.is_empty())
        .unwrap_or("any".into())
}
