//! Signing in through a provider. The browser goes there only after a click on our page, and the
//! way back works once, in that browser alone.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode, web::Data};

use crate::{
    identity::{Login, Provider, ProviderError},
    keys::Purpose,
    limits::network_of,
    model::{Event, Kind},
    pages::{self, Browser, Errand, Problem},
    web::{Guards, SmallBody, Visit},
};

const LIFETIME: Duration = Duration::from_mins(10);
/// Strangers can begin sign-ins, so only so many are remembered.
const MAX_LOGINS: i64 = 20_000;

pub async fn begin(visit: Visit, guards: Data<Guards>, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Signin, "go to provider");
    let result = async {
        let (app, browser, provider) =
            (&visit.app, Browser::of(&visit), named(&visit, &mut event)?);
        let errand = Errand::open(&visit, browser.form(body)?.field("errand"))?;
        guards.provider_logins.take(network_of(visit.address)).map_err(|_| Problem::flood())?;
        let (url, login) = provider
            .begin(errand.switches_account)
            .await
            .map_err(|error| problem(&visit, provider, &errand, error))?;
        let (key, expires_at) = (browser.key_for(&login.state), visit.now + LIFETIME);
        let sealed = app.keys.seal_value(
            Purpose::Login,
            provider.config.name.as_bytes(),
            expires_at,
            &(login, errand),
        );
        app.store.add_login(&key, &sealed, expires_at, MAX_LOGINS).await?;
        Ok(pages::redirect(url.as_str()))
    }
    .await;
    pages::conclude(&visit, event, result).await
}

pub async fn callback(visit: Visit) -> HttpResponse {
    let mut event = visit.event(Kind::Signin, "provider");
    let result = finish(&visit, &mut event).await;
    pages::conclude(&visit, event, result).await
}

async fn finish(visit: &Visit, event: &mut Event<'_>) -> Result<HttpResponse, Box<Problem>> {
    let (app, browser, provider) = (&visit.app, Browser::of(visit), named(visit, event)?);
    let params = visit.query();
    let sealed =
        app.store.take_login(&browser.key_for(params.get("state")?.unwrap_or_default())).await?;
    let opened = sealed.and_then(|sealed| {
        app.keys.open_value(Purpose::Login, provider.config.name.as_bytes(), visit.now, &sealed)
    });
    let (login, errand): (Login, Errand) = opened.ok_or_else(|| {
        Problem::expired()
            .because("the state is unknown, used, too old, or another browser's or provider's")
    })?;

    let (issuer, code) = (params.get("iss")?, params.authorization_code()?);
    let user = async {
        provider.check_callback_issuer(issuer).await?;
        app.providers
            .finish(provider, login, code.map_err(ProviderError::Refused)?, visit.now)
            .await
    };
    let user = user.await.map_err(|error| {
        if let ProviderError::Unwelcome(user, _) = &error {
            event.set_user(user);
        }
        problem(visit, provider, &errand, error)
    })?;
    event.set_user(&user);
    app.access.catch_up().await?;
    Ok(browser.sign_in(&user, pages::redirect(&errand.path)).await?)
}

fn named<'a>(visit: &'a Visit, event: &mut Event<'_>) -> Result<&'a Provider, Box<Problem>> {
    let provider = visit.app.providers.named(visit.request.match_info().query("provider"));
    let provider = provider.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "Nothing here", "this gateway has no such provider")
    })?;
    event.name = Some(provider.config.name.clone().into());
    Ok(provider)
}

fn problem(
    visit: &Visit,
    provider: &Provider,
    errand: &Errand,
    error: ProviderError,
) -> Box<Problem> {
    let (title, cause) = (&provider.config.title, error.to_string());
    let errand = Errand {
        switches_account: matches!(error, ProviderError::Unwelcome(..)),
        ..errand.clone()
    };
    let problem = match error {
        ProviderError::Store(error) => return error.into(),
        ProviderError::Unwelcome(user, reason) => {
            let message =
                format!("you signed in at {title} as {}, but {reason}", user.shown_name());
            Problem::new(StatusCode::FORBIDDEN, "You don’t have access", message)
        }
        ProviderError::Refused(said) => Problem::new(
            StatusCode::FORBIDDEN,
            "You don’t have access",
            format!("{title} did not sign you in: {said}"),
        ),
        ProviderError::Invalid(what) => Problem::new(
            StatusCode::BAD_REQUEST,
            "The sign-in did not work",
            format!("what {title} sent is not valid: {what}"),
        ),
        ProviderError::Unavailable(_) => {
            tracing::warn!(provider = provider.config.name, request_id = %visit.id, "{cause}");
            Problem::new(
                StatusCode::BAD_GATEWAY,
                "The sign-in did not work",
                format!("{title} cannot be reached, or is not set up rightly"),
            )
        }
    };
    problem
        .because(cause)
        .refer(visit)
        .link("Back to sign-in".into(), format!("/signin?errand={}", errand.seal(visit)))
}
