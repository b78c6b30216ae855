//! Choosing a password: by a link from an administrator, or by giving the present one.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;

use crate::{
    identity::{MIN_PASSWORD_LENGTH, SignInError},
    model::{Event, Kind, Outcome, User},
    pages::{self, Browser, Errand, Form, Problem},
    store::UserChange,
    web::{SmallBody, Visit},
};

#[derive(Template)]
#[template(path = "password.html")]
struct PasswordPage<'a> {
    form: String,
    /// Empty for someone who is signed in.
    token: &'a str,
    user: User,
    error: Option<String>,
}

pub async fn show(visit: Visit) -> HttpResponse {
    let result = async {
        let (browser, params) = (Browser::of(&visit), visit.query());
        let token = params.get("token")?.unwrap_or_default();
        if token.is_empty() && browser.signed_in().await?.is_none() {
            return Ok(Errand::to("/account/password").sign_in_first(&visit));
        }
        Ok(browser.show(StatusCode::OK, &page(&visit, &browser, token).await?))
    };
    pages::conclude(&visit, visit.event(Kind::Signin, "new password"), result.await).await
}

pub async fn submit(visit: Visit, body: SmallBody) -> HttpResponse {
    pages::submitted(&visit, body, visit.event(Kind::Signin, "new password"), change).await
}

async fn change(
    visit: &Visit,
    browser: Browser<'_>,
    form: Form,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    let app = &visit.app;
    let page = page(visit, &browser, form.field("token")).await?;
    let (user, is_by_link) = (page.user.clone(), !page.token.is_empty());
    event.set_user(&user);
    let hashing = async {
        if !is_by_link {
            let (present, device) =
                (form.field("current").to_owned().into(), browser.device_mark());
            app.identity
                .check_password(&user.name, present, visit.address, device.as_deref(), visit.now)
                .await?;
        }
        Ok(app.identity.passwords.hash(form.field("password").to_owned().into()).await?)
    };
    let hash = match hashing.await {
        Ok(hash) => hash,
        Err(SignInError::Store(error)) => return Err(error.into()),
        Err(error) => {
            let error = match error {
                SignInError::Wrong(_) => "that is not your present password".into(),
                error => error.to_string(),
            };
            event.refuse(Outcome::Invalid, error.clone());
            return Ok(
                browser.show(StatusCode::BAD_REQUEST, &PasswordPage { error: Some(error), ..page })
            );
        }
    };
    if !is_by_link {
        app.store.change_user(user.id, UserChange::Password(&hash)).await?;
    } else if !app.identity.follow_link(&user, &hash, visit.now).await? {
        return Err(used_up(visit));
    }
    app.access.catch_up().await?;
    // A link stands for the password alone, and not for a second factor.
    Ok(match is_by_link && (user.has_totp || app.config.local.require_totp) {
        true => Errand::to("/account").sign_in_first(visit),
        false => browser.sign_in(&user, pages::redirect("/account?done=password")).await?,
    })
}

async fn page<'a>(
    visit: &Visit,
    browser: &Browser<'_>,
    token: &'a str,
) -> Result<PasswordPage<'a>, Box<Problem>> {
    let user = match token {
        "" => browser.signed_in().await?.ok_or_else(Problem::expired)?.user,
        _ => visit
            .app
            .identity
            .user_of_link(token, visit.now)
            .await?
            .ok_or_else(|| used_up(visit))?,
    };
    if user.provider().is_some() || !visit.app.config.local.enabled {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "No password here",
            "this account signs in through a provider",
        ));
    }
    Ok(PasswordPage { form: browser.form_token(), token, user, error: None })
}

fn used_up(visit: &Visit) -> Box<Problem> {
    Problem::new(
        StatusCode::FORBIDDEN,
        "This link no longer works",
        "it has been used, or has expired",
    )
    .refer(visit)
    .link("Sign in".into(), "/signin".into())
}
