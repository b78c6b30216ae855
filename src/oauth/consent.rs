//! The consent page, and the person's answer. It is shown for every authorization, so an earlier
//! yes to one client, redirect URI or server never covers another.

use std::{sync::Arc, time::Duration};

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use serde::{Deserialize, Serialize};

use super::authorize::{Request, check_access, find_client};
use crate::{
    access::{Consent, GrantError},
    app::Route,
    config::Server,
    keys::Purpose,
    model::{
        BASE_SCOPE, Client, ClientKind, Digest, Event, Id, Kind, Outcome, Principal, Scopes, User,
        redirect::{self, Destination},
    },
    pages::{self, Browser, Errand, Form, Problem, SignedIn},
    web::{SmallBody, Visit},
};

const LIFETIME: Duration = Duration::from_mins(30);

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    form: String,
    request: String,
    errand: String,
    client: &'a Client,
    /// Where the client's metadata document is published.
    publisher: Option<&'a str>,
    username: &'a str,
    server: &'a Server,
    server_url: String,
    redirect_uri: &'a str,
    redirect_host: String,
    /// Whether the redirect leads to a program on the person's own device.
    is_local: bool,
    /// Of a bundle: the titles of those that the person may use.
    members: Vec<&'a str>,
    /// The titles of the servers at which they will be asked to connect an account or a key.
    unconnected: Vec<&'a str>,
    base_description: &'a str,
    /// The scopes beyond the base one: those asked for, and those that the person may add.
    asked: Vec<ScopeLine<'a>>,
    optional: Vec<ScopeLine<'a>>,
}

/// A person's yes.
#[derive(Serialize, Deserialize)]
struct Decision {
    request: Request,
    /// The scopes that they ticked.
    added: Scopes,
    /// Makes it work once.
    nonce: Id,
}

struct ScopeLine<'a> {
    name: &'a str,
    description: Option<&'a str>,
}

pub async fn show(
    visit: &Visit,
    browser: &Browser<'_>,
    signed_in: &SignedIn,
    client: &Client,
    server: &Server,
    request: &Request,
    errand: &Errand,
) -> Result<HttpResponse, Box<Problem>> {
    let (app, redirect_uri) = (&visit.app, request.redirect.uri());
    let line = |name| ScopeLine {
        name,
        description: app.config.scopes.get(name).and_then(|s| s.description.as_deref()),
    };
    let is_implied = |scope: &str| {
        request.scope.iter().any(|asked| app.config.implied_by(asked).contains(&scope))
    };
    let route = app.route(&server.name).ok_or_else(Problem::expired)?;
    let offered = route.policy.scopes().iter();
    let person = Principal::person(signed_in.user.clone());
    let members = app.config.members_of(server).filter(|member| member.admits(&person));
    let unconnected = app.unconnected(route, &signed_in.user).await?;
    let page = ConsentPage {
        form: browser.form_token(),
        request: app.keys.seal_value(
            Purpose::Consent,
            signed_in.digest.as_str().as_bytes(),
            visit.now + LIFETIME,
            request,
        ),
        errand: errand.seal(visit),
        members: members.map(|member| member.title.as_str()).collect(),
        unconnected: unconnected
            .iter()
            .filter_map(|name| Some(&*app.config.server(name)?.title))
            .collect(),
        publisher: client.kind.document_host(&client.id),
        username: signed_in.user.shown_name(),
        server_url: app.config.site.url(&server.path),
        redirect_host: redirect::shown_host(redirect_uri),
        is_local: redirect::destination(redirect_uri) != Ok(Destination::Https),
        base_description: line(BASE_SCOPE)
            .description
            .unwrap_or("Use this server’s tools, prompts and resources as you"),
        asked: request.scope.iter().filter(|scope| *scope != BASE_SCOPE).map(line).collect(),
        optional: offered.filter(|scope| !is_implied(scope)).map(line).collect(),
        client,
        server,
        redirect_uri,
    };
    Ok(browser.show(StatusCode::OK, &page))
}

pub async fn answer(visit: Visit, body: SmallBody) -> HttpResponse {
    pages::submitted(&visit, body, visit.event(Kind::Consent, "consent"), decide).await
}

async fn decide(
    visit: &Visit,
    browser: Browser<'_>,
    form: Form,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    let app = &visit.app;
    let SignedIn { user, digest } = browser.signed_in().await?.ok_or_else(Problem::expired)?;
    event.set_user(&user);
    let request = app.keys.open_value(
        Purpose::Consent,
        digest.as_str().as_bytes(),
        visit.now,
        form.field("request"),
    );
    let request: Request = request.ok_or_else(Problem::expired)?;

    let decision = Decision { added: form.ticked("also").collect(), nonce: Id::random(), request };
    let (client, route) = recheck(visit, &decision.request, event).await?;
    if form.field("decision") != "allow" {
        event.refuse(Outcome::Denied, "the person said no");
        let request = &decision.request;
        return Ok(pages::redirect(&request.redirect.with_error(
            visit,
            "access_denied",
            "the user denied the request",
        )));
    }
    check_access(visit, &decision.request, &route.server, &user)?;

    // Only now, so that a server's remembered yes never stands in for ours.
    let unconnected = app.unconnected(route, &user).await?;
    if unconnected.is_empty() {
        return grant(visit, &user, (&client, route), decision, event).await;
    }
    let sealed = app.keys.seal_value(
        Purpose::Decision,
        digest.as_str().as_bytes(),
        visit.now + LIFETIME,
        &decision,
    );
    let errand = Errand::to(&format!("/authorize/finish?decision={sealed}"));
    event.reason = Some("the person is to connect their own account first".into());
    Ok(pages::redirect(&errand.after_connecting(
        visit,
        &unconnected,
        unconnected[0] == route.server.name,
    )))
}

/// Where a person who has said yes comes back to, once they have connected or declined to.
pub async fn finish(visit: Visit) -> HttpResponse {
    let mut event = visit.event(Kind::Consent, "consent");
    let result = async {
        let (app, browser) = (&visit.app, Browser::of(&visit));
        let SignedIn { user, digest } = browser.signed_in().await?.ok_or_else(Problem::expired)?;
        event.set_user(&user);
        let query = visit.query();
        let sealed = query.get("decision")?.unwrap_or_default();
        let decision =
            app.keys.open_value(Purpose::Decision, digest.as_str().as_bytes(), visit.now, sealed);
        let decision: Decision = decision.ok_or_else(Problem::expired)?;
        if !app.store.use_once(&Digest::of(decision.nonce.0), visit.now + LIFETIME).await? {
            return Err(Problem::expired());
        }
        let (client, route) = recheck(&visit, &decision.request, &mut event).await?;
        check_access(&visit, &decision.request, &route.server, &user)?;
        grant(&visit, &user, (&client, route), decision, &mut event).await
    }
    .await;
    pages::conclude(&visit, event, result).await
}

/// The client, the config and the user may all have changed while the page was open.
async fn recheck<'a>(
    visit: &'a Visit,
    request: &Request,
    event: &mut Event<'_>,
) -> Result<(Arc<Client>, &'a Route), Box<Problem>> {
    event.server = Some(request.server.clone().into());
    let client = find_client(visit, &request.client_id, event).await?;
    let is_registered =
        client.redirect_uris.iter().any(|uri| redirect::matches(uri, request.redirect.uri()));
    let route =
        visit.app.route(&request.server).filter(|_| is_registered).ok_or_else(Problem::expired)?;
    Ok((client, route))
}

async fn grant(
    visit: &Visit,
    user: &User,
    (client, route): (&Client, &Route),
    Decision { request, added, .. }: Decision,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    let added = added.iter().filter(|scope| route.policy.scopes().contains(scope));
    let consent = Consent {
        user,
        client,
        server: &route.server,
        scope: request.scope.iter().chain(added).collect(),
        asked: request.scope.clone(),
        challenge: request.challenge.clone(),
        redirect_uri: request.redirect.uri(),
    };
    event.name = Some(consent.scope.to_string().into());
    let (grant, code) =
        visit.app.access.grant(consent, visit.now).await.map_err(|error| match error {
            GrantError::Store(error) => error.into(),
            error => Problem::new(StatusCode::FORBIDDEN, "You don’t have access", error),
        })?;
    event.grant = Some(grant);
    Ok(pages::redirect(&request.redirect.with(visit, &[("code", code.expose())])))
}
