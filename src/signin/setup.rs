//! Creating the first administrator, by the link that a first start prints.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;

use crate::{
    identity::MIN_PASSWORD_LENGTH,
    model::{Event, Kind, Outcome, Secret, User},
    pages::{self, Browser, Errand, Form, Problem},
    web::{SmallBody, Visit},
};

#[derive(Template)]
#[template(path = "setup.html")]
struct SetupPage<'a> {
    form: String,
    token: &'a str,
    username: &'a str,
    min_length: usize,
    error: Option<String>,
}

pub async fn show(visit: Visit) -> HttpResponse {
    let result = async {
        let (browser, params) = (Browser::of(&visit), visit.query());
        let page = page(&visit, &browser, params.get("token")?.unwrap_or_default()).await?;
        Ok(browser.show(StatusCode::OK, &page))
    };
    pages::conclude(&visit, visit.event(Kind::Admin, "setup"), result.await).await
}

pub async fn submit(visit: Visit, body: SmallBody) -> HttpResponse {
    pages::submitted(&visit, body, visit.event(Kind::Admin, "setup"), create).await
}

async fn create(
    visit: &Visit,
    browser: Browser<'_>,
    form: Form,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    let page = page(visit, &browser, form.field("token")).await?;
    let (admin, hash) = match administrator(visit, &form).await {
        Ok(chosen) => chosen,
        Err(error) => {
            event.refuse(Outcome::Invalid, error.clone());
            let page = SetupPage { username: form.field("username"), error: Some(error), ..page };
            return Ok(browser.show(StatusCode::BAD_REQUEST, &page));
        }
    };
    if !visit.app.identity.set_up(&page.token.to_owned().into(), &admin, &hash, visit.now).await? {
        return Err(used_up());
    }
    event.name = Some(admin.name.clone().into());
    super::totp::after_password(visit, &browser, &admin, Errand::to("/"), event).await
}

async fn administrator(visit: &Visit, form: &Form) -> Result<(User, Secret), String> {
    let admin = User { admin: true, ..User::local(form.field("username"))? };
    let hash = visit.app.identity.passwords.hash(form.field("password").to_owned().into()).await;
    Ok((admin, hash.map_err(|error| error.to_string())?))
}

async fn page<'a>(
    visit: &Visit,
    browser: &Browser<'_>,
    token: &'a str,
) -> Result<SetupPage<'a>, Box<Problem>> {
    if !visit.app.identity.is_setup_token(&token.to_owned().into(), visit.now).await? {
        return Err(used_up());
    }
    Ok(SetupPage {
        form: browser.form_token(),
        token,
        username: "",
        min_length: MIN_PASSWORD_LENGTH,
        error: None,
    })
}

fn used_up() -> Box<Problem> {
    Problem::new(
        StatusCode::FORBIDDEN,
        "This link no longer works",
        "it has expired, or an account exists already",
    )
    .advise("Restart mcpgate for a new link, or add a user with “mcpgate user add”.")
    .link("Sign in".into(), "/signin".into())
}
