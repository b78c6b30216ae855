//! The second factor: asking for a code after the password, and setting an app up or removing it.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use qrcode::{QrCode, render::svg};
use serde::{Deserialize, Serialize};

use crate::{
    config::Barrier,
    identity::{Enrolment, SignInError, TotpSecret},
    keys::Purpose,
    model::{Event, Id, Kind, Outcome, Secret, Time, User, random_bytes, text},
    pages::{self, Browser, Errand, Form, Problem},
    store::UserChange,
    web::{SmallBody, Visit},
};

const LIFETIME: Duration = Duration::from_mins(10);

/// Someone who has given their password or is signed in, and owes a code. Sealed to their browser.
#[derive(Serialize, Deserialize)]
struct Pending {
    user: Id,
    aim: Aim,
    errand: Errand,
    since: Time,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Aim {
    SignIn,
    /// With whether that completes a sign-in. From the account page it must not renew one.
    Enrol(TotpSecret, bool),
    Remove,
}

#[derive(Template)]
#[template(path = "totp.html")]
struct CodePage<'a> {
    form: String,
    pending: &'a str,
    /// The QR code as a data URL, and the key for typing in.
    enrolment: Option<(String, String)>,
    is_removal: bool,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "recovery.html")]
struct RecoveryPage<'a> {
    codes: Vec<Secret>,
    next: &'a str,
}

/// Goes on from a right password: to the errand, or to the code that is still owed.
pub async fn after_password(
    visit: &Visit,
    browser: &Browser<'_>,
    user: &User,
    errand: Errand,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    event.set_user(user);
    let aim = match (user.has_totp, visit.app.config.local.require_totp) {
        (true, _) => Aim::SignIn,
        (false, true) => Aim::Enrol(random_bytes(), true),
        (false, false) => return Ok(browser.sign_in(user, pages::redirect(&errand.path)).await?),
    };
    event.reason = Some("a code is still owed".into());
    Ok(ask(visit, browser, user, &Pending { user: user.id, aim, errand, since: visit.now }))
}

pub async fn submit(visit: Visit, body: SmallBody) -> HttpResponse {
    pages::submitted(&visit, body, visit.event(Kind::Signin, "totp"), take_step).await
}

async fn take_step(
    visit: &Visit,
    browser: Browser<'_>,
    form: Form,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    if visit.request.match_info().query("step") == "code" {
        return check(visit, &browser, &form, event).await;
    }
    // From the account page: set an app up, or remove the one that there is.
    let signed_in =
        browser.signed_in().await?.filter(|signed_in| signed_in.user.provider().is_none());
    let user = signed_in.ok_or_else(Problem::expired)?.user;
    event.set_user(&user);
    event.method = Some("totp change begun".into());
    let aim = if user.has_totp { Aim::Remove } else { Aim::Enrol(random_bytes(), false) };
    Ok(ask(
        visit,
        &browser,
        &user,
        &Pending { user: user.id, aim, errand: Errand::to("/account"), since: visit.now },
    ))
}

fn ask(visit: &Visit, browser: &Browser<'_>, user: &User, pending: &Pending) -> HttpResponse {
    let owner = browser.key_for("second factor");
    let sealed = visit.app.keys.seal_value(
        Purpose::SecondFactor,
        owner.as_str().as_bytes(),
        visit.now + LIFETIME,
        pending,
    );
    browser.show(StatusCode::OK, &page(visit, browser, user, pending.aim, &sealed))
}

async fn check(
    visit: &Visit,
    browser: &Browser<'_>,
    form: &Form,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    let (app, code, sealed) = (&visit.app, form.field("code"), form.field("pending"));
    let pending = app.keys.open_value(
        Purpose::SecondFactor,
        browser.key_for("second factor").as_str().as_bytes(),
        visit.now,
        sealed,
    );
    let Pending { user, aim, errand, since } = pending.ok_or_else(Problem::expired)?;
    let user = app
        .store
        .user(user)
        .await?
        .filter(|user| matches!(app.config.lets_in(user), Ok(()) | Err(Barrier::NeedsTotp)));
    let user = user.filter(|user| user.withdrawn_at < since).ok_or_else(Problem::expired)?;
    event.set_user(&user);

    let passed = match aim {
        Aim::Enrol(secret, _) => app
            .identity
            .enrol_totp(&user, secret, code, visit.now)
            .await?
            .ok_or(SignInError::WrongCode),
        _ => app.identity.check_second_factor(&user, code, visit.now).await.map(|()| Vec::new()),
    };
    let error = match (passed, aim) {
        (Ok(_), Aim::SignIn) => {
            return Ok(browser.sign_in(&user, pages::redirect(&errand.path)).await?);
        }
        (Ok(codes), Aim::Enrol(_, signs_in)) => {
            event.method = Some("totp added".into());
            let page = pages::render(StatusCode::OK, &RecoveryPage { codes, next: &errand.path });
            return Ok(if signs_in { browser.sign_in(&user, page).await? } else { page });
        }
        (Ok(_), Aim::Remove) => {
            event.method = Some("totp removed".into());
            app.store.change_user(user.id, UserChange::RemoveTotp).await?;
            return Ok(pages::redirect(&errand.path));
        }
        (Err(SignInError::Store(error)), _) => return Err(error.into()),
        (Err(error), _) => error,
    };
    let (status, outcome, message) = match error {
        SignInError::Throttled(wait) => (
            StatusCode::TOO_MANY_REQUESTS,
            Outcome::Limited,
            format!("Too many wrong codes. Try again in {}.", text::wait_in_words(wait)),
        ),
        _ => (
            StatusCode::UNAUTHORIZED,
            Outcome::Denied,
            "That code is wrong, or was used already.".into(),
        ),
    };
    event.refuse(outcome, error.to_string());
    Ok(browser.show(
        status,
        &CodePage { error: Some(message), ..page(visit, browser, &user, aim, sealed) },
    ))
}

fn page<'a>(
    visit: &Visit,
    browser: &Browser<'_>,
    user: &User,
    aim: Aim,
    sealed: &'a str,
) -> CodePage<'a> {
    let enrolment = || {
        let Aim::Enrol(secret, _) = aim else { return None };
        let Enrolment { url, key } = Enrolment::new(secret, user, visit.app.config.site.issuer())?;
        let image = QrCode::new(url).ok()?.render::<svg::Color<'_>>().build();
        Some((
            format!(
                "data:image/svg+xml;base64,{}",
                base64::Engine::encode(&base64::prelude::BASE64_STANDARD, image)
            ),
            key,
        ))
    };
    CodePage {
        form: browser.form_token(),
        pending: sealed,
        enrolment: enrolment(),
        is_removal: matches!(aim, Aim::Remove),
        error: None,
    }
}
