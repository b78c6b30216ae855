//! Personal tokens, for clients that cannot sign in and only take a header.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;

use super::{posted, words::day};
use crate::{
    access::GrantError,
    config::Config,
    model::{BASE_SCOPE, Event, Grant, Kind, text},
    pages::{self, Problem},
    web::{SmallBody, Visit},
};

const MAX_LABEL: usize = 64;
const DAY: u64 = 86_400;

#[derive(Template)]
#[template(path = "token.html")]
struct TokenPage<'a> {
    token: &'a str,
    label: &'a str,
    url: String,
    expires: String,
}

/// The lifetimes to choose from, longest first: in seconds, and in words.
pub fn lifetimes(config: &Config) -> Vec<(u64, String)> {
    let longest = config.tokens.max_age.get().as_secs();
    let shorter =
        [90 * DAY, 30 * DAY, 7 * DAY, DAY].into_iter().filter(|seconds| *seconds < longest);
    [longest]
        .into_iter()
        .chain(shorter)
        .map(|seconds| (seconds, text::wait_in_words(Duration::from_secs(seconds))))
        .collect()
}

pub async fn create(visit: Visit, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Token, "personal token");
    let result = async {
        let (app, (user, form)) = (&visit.app, posted(&visit, body, &mut event).await?);
        let label = form.field("name").trim();
        if label.is_empty()
            || label.chars().count() > MAX_LABEL
            || label.contains(text::is_deceptive)
        {
            return Err(Problem::bad_request(format!(
                "a token's name has 1 to {MAX_LABEL} characters"
            )));
        }
        let route = app
            .route(form.field("server"))
            .ok_or_else(|| Problem::bad_request("there is no such server"))?;
        let lifetime = form
            .field("lifetime")
            .parse()
            .map(Duration::from_secs)
            .map_err(|_| Problem::bad_request("a token must expire"))?;
        let scope = form
            .ticked("scope")
            .filter(|scope| route.policy.scopes().contains(scope))
            .chain([BASE_SCOPE])
            .collect();
        let issued = app
            .access
            .issue_personal(&user, &route.server, label, scope, lifetime, visit.now)
            .await;
        let (grant, token) = issued.map_err(|error| match error {
            GrantError::Store(error) => error.into(),
            error => Problem::new(StatusCode::FORBIDDEN, "No token was made", error).refer(&visit),
        })?;
        describe(&grant, &mut event);
        let page = TokenPage {
            token: token.expose(),
            label,
            url: app.config.site.url(&route.server.path),
            expires: day(&grant.expires_at),
        };
        Ok(pages::render(StatusCode::OK, &page))
    }
    .await;
    pages::conclude(&visit, event, result).await
}

pub async fn revoke(visit: Visit, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Token, "revoke");
    let result = async {
        let (user, form) = posted(&visit, body, &mut event).await?;
        let grant = visit
            .app
            .store
            .grant(form.field("grant").parse().map_err(Problem::bad_request)?)
            .await?;
        let grant = grant.filter(|grant| grant.user_id == Some(user.id));
        let grant = grant.ok_or_else(|| {
            Problem::new(
                StatusCode::NOT_FOUND,
                "Nothing here",
                "you have no such token or application",
            )
        })?;
        describe(&grant, &mut event);
        visit.app.access.end(grant.id).await?;
        Ok(pages::redirect("/account?done=revoke"))
    }
    .await;
    pages::conclude(&visit, event, result).await
}

fn describe(grant: &Grant, event: &mut Event<'_>) {
    (event.client, event.server) =
        (Some(grant.client_id.clone().into()), Some(grant.server.clone().into()));
    (event.grant, event.name) = (Some(grant.id), grant.label.clone().map(Into::into));
}
