//! `/account`: who I am here, and the servers that I may use.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;

use crate::{
    model::{Kind, Principal},
    pages::{self, Browser, Errand},
    web::Visit,
};

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    form: String,
    username: &'a str,
    /// Each one's title and URL.
    servers: Vec<(&'a str, String)>,
}

pub async fn show(visit: Visit) -> HttpResponse {
    let result = async {
        let (browser, config) = (Browser::of(&visit), &visit.app.config);
        let Some(signed_in) = browser.signed_in().await? else {
            return Ok(Errand::to("/account").sign_in_first(&visit));
        };
        let principal = Principal::person(signed_in.user);
        let usable = config.servers.iter().filter(|server| server.admits(&principal));
        let servers =
            usable.map(|server| (server.title.as_str(), config.site.url(&server.path))).collect();
        let page = AccountPage { form: browser.form_token(), username: principal.label(), servers };
        Ok(browser.show(StatusCode::OK, &page))
    };
    pages::conclude(&visit, visit.event(Kind::Signin, "account"), result.await).await
}
