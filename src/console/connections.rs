//! Connecting one's own account or key to a server. Whatever is connected here belongs to whoever
//! is signed in, in this browser, so no link can put one person's account under another's name.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode, web::Data};
use askama::Template;

use super::posted;
use crate::{
    app::Route,
    config::{AuthKind, Server},
    credentials::{Attempt, CredentialError, Credentials, MAX_SECRET},
    keys::Purpose,
    limits::network_of,
    model::{Event, Kind, Principal, User, text},
    pages::{self, Browser, Errand, Problem},
    web::{Guards, SmallBody, Visit},
};

const LIFETIME: Duration = Duration::from_mins(15);
const MAX_ATTEMPTS: i64 = 20_000;

#[derive(Template)]
#[template(path = "connect.html")]
struct ConnectPage<'a> {
    form: String,
    errand: String,
    /// Where "Not now" leads.
    onward: &'a str,
    server: &'a Server,
    username: &'a str,
    /// What the key is called, and where to get one; `None` for an account.
    secret: Option<(&'a str, Option<&'a str>)>,
    is_connected: bool,
}

pub async fn show(visit: Visit, guards: Data<Guards>) -> HttpResponse {
    let mut event = visit.event(Kind::Consent, "begin to connect");
    let result = async {
        let (browser, query) = (Browser::of(&visit), visit.query());
        let Some(signed_in) = browser.signed_in().await? else {
            return Ok(Errand::to(&visit.request.uri().to_string()).sign_in_first(&visit));
        };
        let user = &signed_in.user;
        event.set_user(user);
        let route = named(&visit, user, &mut event)?;
        let (server, vault) = (&route.server, &visit.app.vault);
        if query.get("for")?.is_some_and(|invitation| !vault.invites(invitation, user, server)) {
            let message =
                format!("this link is not for {}, who is signed in here", user.shown_name());
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "This link is for someone else",
                message,
            )
            .link("Go to your account".into(), "/account".into()));
        }
        let last = Errand::open(&visit, query.get("errand")?.unwrap_or_default())?;
        let rest: Vec<_> =
            query.all("then").filter(|name| visit.app.route(name).is_some()).collect();
        let errand = Errand::to(&last.after_connecting(&visit, &rest, false));
        let secret = match server.auth.as_ref().map(|auth| &auth.kind) {
            Some(AuthKind::UserSecret { label, help_url }) => {
                Some((label.as_str(), help_url.as_deref()))
            }
            _ => None,
        };
        if secret.is_none() && query.get("form")?.is_some_and(|token| browser.was_given(token)) {
            return go_there(&visit, &guards, user, route, errand).await;
        }
        let page = ConnectPage {
            form: browser.form_token(),
            errand: errand.seal(&visit),
            onward: &errand.path,
            username: user.shown_name(),
            is_connected: vault.connected_at(user, server).await?.is_some(),
            server,
            secret,
        };
        Ok(browser.show(StatusCode::OK, &page))
    }
    .await;
    pages::conclude(&visit, event, result).await
}

pub async fn submit(visit: Visit, guards: Data<Guards>, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Consent, "begin to connect");
    let result = async {
        let (user, form) = posted(&visit, body, &mut event).await?;
        let (route, errand) =
            (named(&visit, &user, &mut event)?, Errand::open(&visit, form.field("errand"))?);
        if !matches!(
            route.server.auth.as_ref().map(|auth| &auth.kind),
            Some(AuthKind::UserSecret { .. })
        ) {
            return go_there(&visit, &guards, &user, route, errand).await;
        }
        event.method = Some("connect".into());
        let secret = form.field("secret").trim();
        if !(1..=MAX_SECRET).contains(&secret.len()) || secret.contains(text::is_deceptive) {
            return Err(Problem::bad_request(format!(
                "a key has 1 to {MAX_SECRET} bytes, on one line"
            )));
        }
        visit.app.vault.save_secret(&user, &route.server, secret).await?;
        visit.app.access.catch_up().await?;
        Ok(pages::redirect(&errand.path))
    }
    .await;
    pages::conclude(&visit, event, result).await
}

async fn go_there(
    visit: &Visit,
    guards: &Guards,
    user: &User,
    route: &Route,
    errand: Errand,
) -> Result<HttpResponse, Box<Problem>> {
    let app = &visit.app;
    guards.provider_logins.take(network_of(visit.address)).map_err(|_| Problem::flood())?;
    let begun = credentials(route)?.begin(&app.vault).await;
    let (url, attempt) = begun.map_err(|error| problem(visit, &route.server, &errand, error))?;
    let (key, expires_at) = (Browser::of(visit).key_for(&attempt.state), visit.now + LIFETIME);
    let sealed = app.keys.seal_value(
        Purpose::Connecting,
        &owner(user, route),
        expires_at,
        &(attempt, errand),
    );
    app.store.add_login(&key, &sealed, expires_at, MAX_ATTEMPTS).await?;
    Ok(pages::redirect(url.as_str()))
}

pub async fn callback(visit: Visit) -> HttpResponse {
    let mut event = visit.event(Kind::Consent, "connect");
    let result = async {
        let (app, browser, query) = (&visit.app, Browser::of(&visit), visit.query());
        let user = browser.signed_in().await?.ok_or_else(Problem::expired)?.user;
        event.set_user(&user);
        let route = named(&visit, &user, &mut event)?;
        let sealed =
            app.store.take_login(&browser.key_for(query.get("state")?.unwrap_or_default())).await?;
        let opened = sealed.and_then(|sealed| {
            app.keys.open_value(Purpose::Connecting, &owner(&user, route), visit.now, &sealed)
        });
        let (attempt, errand): (Attempt, Errand) = opened.ok_or_else(|| {
            Problem::expired().because(
                "the state is unknown, used, too old, or another browser's, user's or server's",
            )
        })?;
        let code = query.authorization_code()?;
        let finished =
            credentials(route)?.finish(&app.vault, &user, attempt, query.get("iss")?, code).await;
        finished.map_err(|error| problem(&visit, &route.server, &errand, error))?;
        app.access.catch_up().await?;
        visit.record(event.clone()).await;
        Ok(pages::redirect(&errand.path))
    }
    .await;
    pages::conclude(&visit, event, result).await
}

pub async fn disconnect(visit: Visit, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Consent, "disconnect");
    let result = async {
        let (app, (user, form)) = (&visit.app, posted(&visit, body, &mut event).await?);
        let route = app.route(form.field("server")).ok_or_else(nothing_here)?;
        event.server = Some(route.server.name.clone().into());
        app.store.set_connection(user.id, &route.server.name, None, visit.now).await?;
        app.access.catch_up().await?;
        route.backend.dismiss(Principal::person(user).key());
        Ok(pages::redirect("/account"))
    }
    .await;
    pages::conclude(&visit, event, result).await
}

/// The gateway's metadata as a client, for an authorization server that takes no registrations.
pub async fn client_document(visit: Visit) -> HttpResponse {
    let route = visit.app.route(visit.request.match_info().query("server"));
    match route.and_then(|route| route.credentials.as_ref()?.client_document(&visit.app.vault)) {
        Some(document) => HttpResponse::Ok().json(document),
        None => nothing_here().page(None),
    }
}

fn named<'a>(
    visit: &'a Visit,
    user: &User,
    event: &mut Event<'_>,
) -> Result<&'a Route, Box<Problem>> {
    let route = visit.app.route(visit.request.match_info().query("server"));
    let is_open = |server: &Server| {
        server.needs_connection() && server.admits(&Principal::person(user.clone()))
    };
    let route = route.filter(|route| is_open(&route.server)).ok_or_else(nothing_here)?;
    event.server = Some(route.server.name.clone().into());
    Ok(route)
}

fn credentials(route: &Route) -> Result<&Credentials, Box<Problem>> {
    route.credentials.as_ref().ok_or_else(nothing_here)
}

fn owner(user: &User, route: &Route) -> Vec<u8> {
    [&user.id.0, route.server.name.as_bytes()].concat()
}

fn nothing_here() -> Box<Problem> {
    Problem::new(StatusCode::NOT_FOUND, "Nothing here", "you have no such server to connect")
}

fn problem(
    visit: &Visit,
    server: &Server,
    errand: &Errand,
    error: CredentialError,
) -> Box<Problem> {
    let (status, message) = match error {
        CredentialError::Store(error) => return error.into(),
        CredentialError::Refused(ref said) => {
            (StatusCode::FORBIDDEN, format!("{} did not connect you: {said}", server.title))
        }
        _ => {
            tracing::warn!(server = server.name, request_id = %visit.id, "{error}");
            (
                StatusCode::BAD_GATEWAY,
                format!(
                    "the sign-in of {} cannot be reached, or is not set up rightly",
                    server.title
                ),
            )
        }
    };
    Problem::new(status, "You are not connected", message)
        .because(error)
        .refer(visit)
        .link("Go on without it".into(), errand.path.clone())
}
