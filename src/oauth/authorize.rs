//! `GET /authorize`: checks the request (OAuth 2.1 §4.1.1), has the person sign in, and asks them.

use std::sync::Arc;

use actix_web::{HttpResponse, http::StatusCode};
use serde::{Deserialize, Serialize};

use super::{consent, error::printable_ascii, requested_server};
use crate::{
    access::ClientError,
    config::Server,
    model::{
        BASE_SCOPE, Client, ClientKind, Digest, Event, GrantType, Kind, Outcome, Principal, Scopes,
        User,
        redirect::{self, Destination},
        text,
    },
    pages::{self, Browser, Errand, Problem},
    web::{Params, Repeated, Visit},
};

const MAX_QUERY: usize = 8192;

/// An address that the client registered. Nothing is ever sent to any other.
#[derive(Serialize, Deserialize)]
pub struct VerifiedRedirect {
    uri: String,
    state: Option<String>,
}

impl VerifiedRedirect {
    fn verify(client: &Client, params: &Params) -> Result<Self, Box<Problem>> {
        let uri = match (params.get("redirect_uri")?, &client.redirect_uris[..]) {
            (None, [only]) => only,
            (Some(sent), registered)
                if registered.iter().any(|uri| redirect::matches(uri, sent)) =>
            {
                sent
            }
            _ => {
                return Err(Problem::bad_request("the application asked to return to an address that it did not register")
                    .because("redirect_uri is missing, or is not one that the client registered")
                    .advise("Nothing was shared with it. Remove this server from the application and add it again."));
            }
        };
        Ok(Self { uri: uri.to_owned(), state: params.get("state")?.map(str::to_owned) })
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// The URI with a response added, which always has `state` and `iss` (RFC 9207 §2).
    pub fn with(&self, visit: &Visit, response: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(response).extend_pairs(self.state.iter().map(|state| ("state", state)));
        query.append_pair("iss", visit.app.config.site.issuer());
        format!("{}{}{}", self.uri, if self.uri.contains('?') { '&' } else { '?' }, query.finish())
    }

    pub fn with_error(&self, visit: &Visit, code: &str, description: &str) -> String {
        self.with(visit, &[("error", code), ("error_description", &printable_ascii(description))])
    }
}

/// A request that passed every check. It travels sealed, so the consent form cannot change it.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub client_id: String,
    pub redirect: VerifiedRedirect,
    pub challenge: Digest,
    pub server: String,
    pub scope: Scopes,
}

/// An error code and description that may go back to the client.
struct Rejection(&'static str, String);

impl From<Repeated> for Rejection {
    fn from(error: Repeated) -> Self {
        Self("invalid_request", error.to_string())
    }
}

pub async fn ask(visit: Visit) -> HttpResponse {
    let mut event = visit.event(Kind::Consent, "authorize");
    let result = authorize(&visit, &mut event).await;
    pages::conclude(&visit, event, result).await
}

async fn authorize(visit: &Visit, event: &mut Event<'_>) -> Result<HttpResponse, Box<Problem>> {
    let query = visit.request.query_string();
    if query.len() > MAX_QUERY {
        return Err(Problem::bad_request("an authorization request is at most 8 KiB long"));
    }
    let params = visit.query();
    let client = find_client(visit, params.get("client_id")?.unwrap_or_default(), event).await?;
    let redirect = VerifiedRedirect::verify(&client, &params)?;
    let browser = Browser::of(visit);
    let signed_in = browser.signed_in().await?;
    signed_in.iter().for_each(|signed_in| event.set_user(&signed_in.user));

    let (server, challenge, scope) = match check(visit, &client, &params) {
        Ok(checked) => checked,
        Err(Rejection(code, reason)) => {
            let location = redirect.with_error(visit, code, &reason);
            // Anyone can register, so redirecting unasked would be an open redirect (§7.12.2).
            let is_trusted = client.kind == ClientKind::Configured
                || redirect::destination(redirect.uri()) == Ok(Destination::Loopback);
            if signed_in.is_some() && is_trusted {
                event.refuse(Outcome::Invalid, format!("{code}: {reason}"));
                return Ok(pages::redirect(&location));
            }
            let label = format!("Return to {}", redirect::shown_host(redirect.uri()));
            return Err(Problem::bad_request(format!(
                "the application’s request was refused: {reason} ({code})"
            ))
            .link(label, location));
        }
    };
    event.server = Some(server.name.clone().into());
    let errand = Errand {
        path: format!("/authorize?{query}"),
        switches_account: false,
        connecting: Some([
            client.name.clone(),
            redirect::shown_host(redirect.uri()),
            server.title.clone(),
        ]),
    };
    let Some(signed_in) = signed_in else { return Ok(errand.sign_in_first(visit)) };
    let request = Request {
        client_id: client.id.clone(),
        redirect,
        challenge,
        server: server.name.clone(),
        scope,
    };
    check_access(visit, &request, server, &signed_in.user)?;
    consent::show(visit, &browser, &signed_in, &client, server, &request, &errand).await
}

pub async fn find_client(
    visit: &Visit,
    id: &str,
    event: &mut Event<'_>,
) -> Result<Arc<Client>, Box<Problem>> {
    event.client = Some(text::clip(id, Client::MAX_ID).to_owned().into());
    let title = "This application is not recognised";
    visit.app.access.clients.find(id, visit.address, visit.now).await.map_err(|error| match error {
        ClientError::Store(error) => error.into(),
        ClientError::Unknown => Problem::new(StatusCode::BAD_REQUEST, title, error).advise(
            "Its registration may have expired. Remove this server from the application, or clear its saved sign-in there, and add it again.",
        ),
        ClientError::Refused(_) => Problem::new(StatusCode::BAD_REQUEST, title, error),
        ClientError::Unavailable(ref cause) => Problem::new(StatusCode::BAD_REQUEST, title, &error)
            .because(cause)
            .advise("Try again in a moment. If it persists, give the request id below to whoever runs this gateway."),
    })
}

/// Refusing here spares the person a token that would only ever get 403.
pub fn check_access(
    visit: &Visit,
    request: &Request,
    server: &Server,
    user: &User,
) -> Result<(), Box<Problem>> {
    let (code, message) = if !visit.app.config.pairs(&request.client_id, server) {
        ("unauthorized_client", format!("this application may not use {}", server.title))
    } else if !server.admits(&Principal::person(user.clone())) {
        (
            "access_denied",
            format!("you are signed in as {}, who may not use {}", user.shown_name(), server.title),
        )
    } else {
        return Ok(());
    };
    let label = format!("Return to {}", redirect::shown_host(request.redirect.uri()));
    Err(Problem::new(StatusCode::FORBIDDEN, "You don’t have access", message).refer(visit).link(
        label,
        request.redirect.with_error(visit, code, "access to this server is not allowed"),
    ))
}

fn check<'a>(
    visit: &'a Visit,
    client: &Client,
    params: &Params,
) -> Result<(&'a Arc<Server>, Digest, Scopes), Rejection> {
    let reject = |code, reason: &str| Rejection(code, reason.to_owned());
    match params.get("response_type")? {
        Some("code") => {}
        Some(_) => return Err(reject("unsupported_response_type", "response_type must be code")),
        None => return Err(reject("invalid_request", "response_type is missing")),
    }
    if !client.may_use(GrantType::AuthorizationCode) {
        return Err(reject(
            "unauthorized_client",
            "the client may not use the authorization code grant",
        ));
    }
    if params.get("code_challenge_method")? != Some("S256") {
        return Err(reject("invalid_request", "PKCE is required, with code_challenge_method S256"));
    }
    let challenge = params.get("code_challenge")?.and_then(Digest::parse);
    let challenge = challenge.ok_or_else(|| {
        reject("invalid_request", "code_challenge must be a SHA-256 in base64url")
    })?;

    let config = &visit.app.config;
    let server =
        requested_server(config, params).map_err(|reason| reject("invalid_target", reason))?;
    let server = server.or(config.default_server());
    let server = server.ok_or_else(|| {
        reject("invalid_target", "resource is missing, and this gateway has several servers")
    })?;
    // Unknown scopes are dropped, since clients ask for `openid` and the like unprompted.
    let asked = Scopes::parse(params.get("scope")?.unwrap_or_default());
    let offered =
        visit.app.route(&server.name).into_iter().flat_map(|route| route.policy.scopes().iter());
    Ok((
        server,
        challenge,
        offered.filter(|scope| *scope == BASE_SCOPE || asked.contains(scope)).collect(),
    ))
}
