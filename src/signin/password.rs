//! Signing in as a local user.

use actix_web::{
    HttpResponse,
    http::{StatusCode, header},
};
use askama::Template;

use crate::{
    identity::SignInError,
    model::{Event, Kind, Outcome, text},
    pages::{self, Browser, Errand, Problem},
    web::{Params, SmallBody, Visit},
};

#[derive(Template)]
#[template(path = "signin.html")]
struct SignInPage<'a> {
    form: String,
    sealed_errand: &'a str,
    errand: Errand,
    has_users: bool,
    username: &'a str,
    error: Option<String>,
}

pub async fn show(visit: Visit) -> HttpResponse {
    let result = async {
        let (browser, params) =
            (Browser::of(&visit), Params::parse(visit.request.query_string().as_bytes()));
        let page = page(&visit, &browser, params.get("errand")?.unwrap_or_default()).await?;
        Ok(browser.show(StatusCode::OK, &page))
    };
    pages::conclude(&visit, visit.event(Kind::Signin, "password"), result.await).await
}

pub async fn submit(visit: Visit, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Signin, "password");
    let result = check(&visit, body, &mut event).await;
    pages::conclude(&visit, event, result).await
}

async fn check(
    visit: &Visit,
    body: SmallBody,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    let browser = Browser::of(visit);
    let form = browser.form(body)?;
    let page = page(visit, &browser, form.field("errand")).await?;
    let (username, password) = (form.field("username"), form.field("password").to_owned().into());
    let device = browser.device_mark();
    let checked = visit.app.identity.check_password(
        username,
        password,
        visit.address,
        device.as_deref(),
        visit.now,
    );
    let error = match checked.await {
        Ok(user) => {
            event.user = Some(user.name.clone().into());
            return Ok(browser.sign_in(&user, &page.errand).await?);
        }
        Err(SignInError::Store(error)) => return Err(error.into()),
        Err(error) => error,
    };

    let (status, outcome, message) = match &error {
        SignInError::Throttled(wait) => {
            let message =
                format!("Too many failed attempts. Try again in {}.", text::wait_in_words(*wait));
            (StatusCode::TOO_MANY_REQUESTS, Outcome::Limited, message)
        }
        SignInError::Wrong(_) => (
            StatusCode::UNAUTHORIZED,
            Outcome::Unauthenticated,
            "That username and password do not match.".into(),
        ),
        // Only someone who knows the password gets this far.
        SignInError::Disabled(_) => (
            StatusCode::FORBIDDEN,
            Outcome::Denied,
            "This account is disabled. Ask whoever runs this gateway.".into(),
        ),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            Outcome::Failed,
            "The gateway is busy. Try again in a moment.".into(),
        ),
    };
    event.refuse(outcome, error.to_string());
    let mut response = browser.show(status, &SignInPage { username, error: Some(message), ..page });
    match error {
        SignInError::Wrong(Some(name)) | SignInError::Disabled(name) => {
            event.user = Some(name.into())
        }
        SignInError::Throttled(wait) => {
            response.headers_mut().insert(header::RETRY_AFTER, text::whole_seconds(wait).into());
        }
        _ => {}
    }
    Ok(response)
}

async fn page<'a>(
    visit: &Visit,
    browser: &Browser<'_>,
    sealed_errand: &'a str,
) -> Result<SignInPage<'a>, Box<Problem>> {
    Ok(SignInPage {
        form: browser.form_token(),
        errand: Errand::open(visit, sealed_errand)?,
        has_users: visit.app.store.has_users().await?,
        username: "",
        error: None,
        sealed_errand,
    })
}
