//! `mcpgate check`.

use std::{collections::HashSet, sync::Arc};

use clap::Args;
use futures_util::future::join_all;

use super::{
    Files,
    output::{say, while_showing},
    reach::Reach,
};
use crate::{
    admin::explain::{self, Subject},
    app::{Prepared, Route},
    backend::BackendError,
    config::{Clause, Config, Expectation, Test},
    mcp::{Method, answer::Hints, era},
    model::{Names, Principal, Target, TargetKind, User, member, text},
    policy::Question,
    server,
};

#[derive(Args)]
pub struct Check {
    /// Also ask each server what it offers, and report rules and limits that select none of it
    #[arg(long)]
    live: bool,
    /// Whose connections to use for servers that take each person's own account
    #[arg(long, value_name = "WHO", requires = "live")]
    user: Option<String>,
}

impl Check {
    /// Returns whether everything is in order.
    pub(super) async fn run(self, files: &Files) -> anyhow::Result<bool> {
        let (config, path) =
            (Arc::new(files.load_with(files.overrides())?), files.path().display());
        anyhow::ensure!(!config.servers.is_empty(), "{path} has no [servers.NAME]");
        let prepared = Prepared::new(&config, None)?;
        server::own_certificate(&config)?;
        config.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));

        let mut problems = Vec::new();
        for (place, test) in &config.tests {
            if let Err(error) = run_test(&config, &prepared, test) {
                let name =
                    test.name.as_ref().map(|name| format!(" \"{name}\"")).unwrap_or_default();
                problems.push(format!("{place}: the test{name} failed: {error}"));
            }
        }
        if self.live {
            let reach = Reach::open(&config, self.user.as_deref()).await?;
            problems.extend(check_live(&reach).await?);
        }
        for problem in &problems {
            eprintln!("error: {}", text::printable(problem));
        }
        if problems.is_empty() {
            let (servers, tests) = (
                text::counted(config.servers.len(), "server"),
                text::counted(config.tests.len(), "test"),
            );
            say!("{path} is valid: {servers}, {tests} passed.")?;
        }
        Ok(problems.is_empty())
    }
}

fn run_test(config: &Config, prepared: &Prepared, test: &Test) -> anyhow::Result<()> {
    let test = test.clone();
    let server = explain::named_server(config, test.server.as_deref())?;
    let policy = &prepared.route(server).policy;
    let user = User {
        email: test.email,
        groups: test.groups.into_iter().collect(),
        claims: test.claims.into_iter().collect(),
        ..User::named(test.user.clone())
    };
    let principal = match test.user.strip_prefix(Principal::MACHINE_PREFIX) {
        Some(id) => Principal::machine(id),
        None => Principal::person(User {
            name: User::any_name(&test.user).map_err(anyhow::Error::msg)?,
            ..user
        }),
    };
    let (actor, any_client) = explain::actor(config, principal, test.client.as_deref())?;
    let subject = Subject {
        tool: test.tool,
        prompt: test.prompt,
        resource: test.resource,
        method: test.method,
    };
    let arguments = test.args.map(|arguments| serde_json::Value::from(arguments).to_string());
    let scope = test
        .scopes
        .map_or_else(|| explain::widest_scope(config, policy, &actor), |scopes| scopes.join(" "));
    let question = Question {
        actor: &actor,
        any_client,
        is_member: false,
        scope: &scope,
        call: subject.call(arguments.as_deref())?,
    };
    let hints = Hints {
        read_only: test.read_only,
        destructive: !test.read_only && test.destructive.unwrap_or(true),
        ..Hints::default()
    };
    let at_member =
        explain::member_of(config, server, question.call)?.and_then(|(member, name)| {
            prepared
                .route(member)
                .policy
                .explain(config, &explain::as_member(question, &name), hints)
                .refusal
        });
    match (test.expect, policy.explain(config, &question, hints).refusal.or(at_member)) {
        (Expectation::Allow, Some(reason)) => {
            anyhow::bail!("expected allow, but it is denied: {reason}")
        }
        (Expectation::Deny, None) => anyhow::bail!("expected deny, but it is allowed"),
        _ => Ok(()),
    }
}

async fn check_live(reach: &Reach) -> anyhow::Result<Vec<String>> {
    let (bundles, routes): (Vec<_>, Vec<_>) =
        reach.prepared.routes.iter().partition(|route| !route.server.members().is_empty());
    let offers = while_showing(
        "Asking the servers",
        join_all(routes.iter().map(|route| offer(reach, route))),
    )
    .await;
    reach.close().await;
    let mut problems = Vec::new();
    for (route, offer) in routes.iter().zip(&offers) {
        if bundles.iter().any(|bundle| bundle.server.members().contains(&route.server.name)) {
            problems.extend(
                offer.iter().flatten().filter_map(|(kind, name)| too_long(route, *kind, name)),
            );
        }
        match offer {
            Ok(offer) => {
                let count = |kind: TargetKind| {
                    text::counted(offer.iter().filter(|(k, _)| *k == kind).count(), kind.noun())
                };
                say!("{} offers {}.", route.server.name, TargetKind::ALL.map(count).join(", "))?;
            }
            Err(error) => problems.push(format!("{}: {error:#}", route.server.name)),
        }
    }
    let mut seen = HashSet::new();
    for clause in routes.iter().flat_map(|route| route.server.clauses()) {
        let applies = |(route, _): &(&&Arc<Route>, _)| {
            clause.server.as_ref().is_none_or(|name| *name == route.server.name)
        };
        let offers: Result<Vec<_>, _> =
            routes.iter().zip(&offers).filter(applies).map(|(_, offer)| offer.as_ref()).collect();
        if let (true, Ok(offers)) = (seen.insert(std::ptr::from_ref(clause)), offers) {
            let offered: Vec<_> = offers
                .into_iter()
                .flatten()
                .map(|(kind, name)| Target { kind: *kind, name })
                .collect();
            problems.extend(unused_patterns(clause, &offered));
        }
    }
    Ok(problems)
}

fn too_long(route: &Route, kind: TargetKind, name: &str) -> Option<String> {
    let name = member::qualify(&route.server.name, Some(kind), name);
    (kind == TargetKind::Tool && name.len() > member::LONGEST_PORTABLE_NAME)
        .then(|| format!("in a bundle, {name} is longer than the 64 characters that some clients accept; give the server a shorter name"))
}

/// A server that has no list of some kind offers nothing of it, but one list must work.
async fn offer(reach: &Reach, route: &Route) -> anyhow::Result<Vec<(TargetKind, String)>> {
    use TargetKind::{Prompt, Resource, Tool};
    let lists = [
        (Tool, Method::ListTools),
        (Prompt, Method::ListPrompts),
        (Resource, Method::ListResources),
        (Resource, Method::ListTemplates),
    ];
    let (behalf, mut offered, mut missing) = (reach.behalf(route).await?, Vec::new(), 0);
    // Some tools are shown only to clients with a capability.
    let inquiry = route.backend.inspect(&behalf, &era::ablest_client()).await;
    let inquiry = inquiry.map_err(|error| anyhow::anyhow!(error.diagnosis()))?;
    for (kind, method) in lists {
        match inquiry.list(method).await {
            Ok(items) => offered.extend(items.into_iter().map(|item| (kind, item.name))),
            Err(BackendError::Unreadable(_) | BackendError::Declined(_))
                if missing + 1 < lists.len() =>
            {
                missing += 1
            }
            Err(error) => anyhow::bail!(error.diagnosis()),
        }
    }
    inquiry.finish().await;
    Ok(offered)
}

fn unused_patterns(clause: &Clause, offered: &[Target<'_>]) -> Vec<String> {
    let names = &clause.selector.names;
    let mut unused = Vec::new();
    for kind in TargetKind::ALL {
        for pattern in names.of(kind).written() {
            let patterns = TargetKind::ALL
                .map(|each| if each == kind { std::slice::from_ref(pattern) } else { &[] });
            let Ok(alone) = Names::new(patterns, names.except().written()) else { continue };
            // A template stands for every URI that begins as it does.
            let could_expand_to = |name: &str| {
                name.split_once('{').is_some_and(|(start, _)| pattern.starts_with(start))
            };
            let is_selected = |target: &Target<'_>| {
                alone.select(*target) || target.kind == kind && could_expand_to(target.name)
            };
            if !offered.iter().any(is_selected) {
                unused.push(format!(
                    "{}: {} selects nothing with `{pattern}`: no such {} is offered",
                    clause.place,
                    clause.name,
                    kind.noun()
                ));
            }
        }
    }
    unused
}
