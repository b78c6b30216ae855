//! `POST /token` (OAuth 2.1 §3.2): authenticate the client, check the grant, issue.

use actix_web::{HttpResponse, http::StatusCode, web::Data};
use serde::Serialize;

use super::{
    Guards,
    client_auth::{self, AuthenticatedClient},
    error::{self, OAuthError, required},
    requested_server,
};
use crate::{
    access::{CodeProof, GrantError, Issued},
    config::Server,
    model::{Event, GrantType, Kind, Scopes, text},
    web::{Params, SmallBody, Visit},
};

/// Absent fields are left out: some clients take a `null` for a failure.
#[derive(Serialize)]
struct TokenResponse<'a> {
    access_token: &'a str,
    token_type: &'static str,
    expires_in: u64,
    scope: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    refresh_token: Option<&'a str>,
}

pub async fn exchange(visit: Visit, guards: Data<Guards>, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Token, "token");
    let result = issue(&visit, &guards, body, &mut event).await.map(|issued| {
        error::uncached(StatusCode::OK).json(TokenResponse {
            access_token: issued.access_token.expose(),
            token_type: "Bearer",
            expires_in: text::whole_seconds(issued.expires_in),
            scope: &issued.scope,
            refresh_token: issued.refresh_token.as_ref().map(|token| token.expose()),
        })
    });
    error::conclude(&visit, event, result).await
}

async fn issue(
    visit: &Visit,
    guards: &Guards,
    body: SmallBody,
    event: &mut Event<'_>,
) -> Result<Issued, OAuthError> {
    let (config, params) = (&visit.app.config, error::form(visit, body)?);
    let name = required(&params, "grant_type")?;
    let grant_type: GrantType =
        serde_plain::from_str(name).map_err(|_| OAuthError::UnsupportedGrantType)?;
    event.method = Some(name.to_owned().into());
    // ChatGPT addresses its assertions to the endpoint. The client goes first, so that one whose
    // registration is gone learns that and registers again.
    let endpoint = config.site.url("/token");
    let client = client_auth::authenticate(visit, guards, &params, Some(&endpoint), event).await?;
    if !client.may_use(grant_type) {
        return Err(OAuthError::UnauthorizedClient);
    }
    let resource = requested_server(config, &params)
        .map_err(OAuthError::InvalidTarget)?
        .map(|server| &**server);
    match grant_type {
        GrantType::AuthorizationCode => {
            authorization_code(visit, &client, &params, resource, event).await
        }
        GrantType::RefreshToken => {
            let (token, scope) =
                (required(&params, "refresh_token")?, params.get("scope")?.map(Scopes::parse));
            Ok(visit.app.access.refresh(&client, token, resource, scope, event).await?)
        }
    }
}

async fn authorization_code(
    visit: &Visit,
    client: &AuthenticatedClient,
    params: &Params,
    resource: Option<&Server>,
    event: &mut Event<'_>,
) -> Result<Issued, OAuthError> {
    let (code, verifier) = (required(params, "code")?, required(params, "code_verifier")?);
    // RFC 7636 §4.1. A shorter one could be guessed from its challenge.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
    if !(43..=128).contains(&verifier.len()) || !verifier.chars().all(is_allowed) {
        return Err(GrantError::Invalid("code_verifier has 43 to 128 unreserved characters").into());
    }
    let proof = CodeProof { code, verifier, redirect_uri: params.get("redirect_uri")? };
    Ok(visit.app.access.redeem(client, proof, resource, event).await?)
}
