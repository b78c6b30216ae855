//! Signing in as a local user.

use std::sync::Arc;

use actix_web::{
    HttpResponse,
    http::{StatusCode, header},
};
use askama::Template;

use crate::{
    config::Provider,
    identity::SignInError,
    model::{Event, Kind, Outcome, text},
    pages::{self, Browser, Errand, Form, Problem},
    web::{SmallBody, Visit},
};

#[derive(Template)]
#[template(path = "signin.html")]
struct SignInPage<'a> {
    form: String,
    sealed_errand: &'a str,
    errand: Errand,
    providers: &'a [Arc<Provider>],
    has_password_form: bool,
    /// Nobody could sign in at all.
    has_no_accounts: bool,
    username: &'a str,
    error: Option<String>,
}

pub async fn show(visit: Visit) -> HttpResponse {
    // A provider sends the browser back to the issuer, and cookies do not cross loopback's names.
    let site = &visit.app.config.site;
    if !visit.app.config.providers.is_empty() && visit.origin() != site.issuer() {
        return pages::redirect(&site.url(&format!("/signin?{}", visit.request.query_string())));
    }
    let result = async {
        let (browser, params) = (Browser::of(&visit), visit.query());
        let page = page(&visit, &browser, params.get("errand")?.unwrap_or_default()).await?;
        Ok(browser.show(StatusCode::OK, &page))
    };
    pages::conclude(&visit, visit.event(Kind::Signin, "password"), result.await).await
}

pub async fn submit(visit: Visit, body: SmallBody) -> HttpResponse {
    pages::submitted(&visit, body, visit.event(Kind::Signin, "password"), check).await
}

async fn check(
    visit: &Visit,
    browser: Browser<'_>,
    form: Form,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    if !visit.app.config.local.enabled {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "You don’t have access",
            "this gateway takes no passwords",
        ));
    }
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
            return super::totp::after_password(visit, &browser, &user, page.errand, event).await;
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
    visit: &'a Visit,
    browser: &Browser<'_>,
    sealed_errand: &'a str,
) -> Result<SignInPage<'a>, Box<Problem>> {
    let (config, has_users) = (&visit.app.config, visit.app.store.has_local_users().await?);
    Ok(SignInPage {
        form: browser.form_token(),
        errand: Errand::open(visit, sealed_errand)?,
        providers: &config.providers,
        has_password_form: config.local.enabled && (has_users || config.providers.is_empty()),
        has_no_accounts: !has_users && config.providers.is_empty(),
        username: "",
        error: None,
        sealed_errand,
    })
}
