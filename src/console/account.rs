//! `/account`: who I am here, the servers that I may use, my personal tokens and my second factor.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;

use super::personal_tokens;
use crate::{
    config::Server,
    model::{BASE_SCOPE, Client, Grant, Kind, Principal, Scopes, Time, User},
    pages::{self, Browser, Errand},
    store::GrantFilter,
    web::Visit,
};

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    form: String,
    user: &'a User,
    site: &'a str,
    servers: Vec<&'a Server>,
    /// Those that need an account or key of their own, and when they connected it.
    connections: Vec<(&'a Server, Option<Time>)>,
    /// Those for which a personal token can be made, and the scopes that it can have there.
    token_servers: Vec<&'a Server>,
    token_scopes: Vec<(&'a str, Option<&'a str>)>,

    token_lifetimes: Vec<(u64, String)>,
    tokens: Vec<Grant>,
}

pub async fn show(visit: Visit) -> HttpResponse {
    let result = async {
        let (browser, app, config) = (Browser::of(&visit), &visit.app, &visit.app.config);
        let Some(signed_in) = browser.signed_in().await? else {
            return Ok(Errand::to("/account").sign_in_first(&visit));
        };
        let (user, principal) = (&signed_in.user, Principal::person(signed_in.user.clone()));
        let servers: Vec<_> = config
            .servers
            .iter()
            .map(|server| &**server)
            .filter(|server| server.admits(&principal))
            .collect();
        let mut connections = Vec::new();
        for server in servers.iter().copied().filter(|server| server.needs_connection()) {
            connections.push((server, app.vault.connected_at(user, server).await?));
        }
        let token_servers: Vec<_> = servers
            .iter()
            .copied()
            .filter(|server| config.pairs(Client::PERSONAL, server))
            .collect();
        let routes = token_servers.iter().filter_map(|server| app.route(&server.name));
        let scopes: Scopes = routes
            .flat_map(|route| route.policy.scopes().iter())
            .filter(|scope| *scope != BASE_SCOPE)
            .collect();
        let filter =
            GrantFilter { user_id: Some(user.id), client_id: Some(Client::PERSONAL), server: None };
        let page = AccountPage {
            form: browser.form_token(),
            site: config.site.issuer(),
            token_scopes: scopes
                .iter()
                .map(|scope| {
                    (scope, config.scopes.get(scope).and_then(|s| s.description.as_deref()))
                })
                .collect(),
            token_lifetimes: personal_tokens::lifetimes(config),
            tokens: app
                .store
                .live_grants(&filter, visit.now)
                .await?
                .into_iter()
                .map(|(grant, _)| grant)
                .collect(),
            user,
            servers,
            connections,
            token_servers,
        };
        Ok(browser.show(StatusCode::OK, &page))
    };
    pages::conclude(&visit, visit.event(Kind::Signin, "account"), result.await).await
}

pub fn day(time: &Time) -> String {
    time.timestamp().strftime("%-d %B %Y").to_string()
}
