//! Client authentication (OAuth 2.1 §2.4): by one method, and by one that the client registered.

use std::{ops::Deref, sync::Arc};

use actix_web::http::header;
use base64::prelude::*;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{Guards, error::OAuthError};
use crate::{
    keys::jwt,
    limits::network_of,
    model::{AuthMethod, Client, ClientKind, Event, Id, text},
    web::{self, Params, Visit},
};

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// A client that proved what it can prove, which for a public client is nothing.
pub struct AuthenticatedClient {
    client: Arc<Client>,
    pub is_confidential: bool,
}

impl Deref for AuthenticatedClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

enum Proof<'a> {
    None,
    /// Each reading of the secret.
    Secret(Vec<String>),
    Assertion(&'a str),
}

#[derive(Clone, Copy, Hash)]
enum Guesser<'a> {
    At(&'a str, std::net::IpAddr),
    Holding(Id),
}

/// `also_audience` is accepted in an assertion besides our issuer.
pub async fn authenticate(
    visit: &Visit,
    guards: &Guards,
    params: &Params,
    also_audience: Option<&str>,
    event: &mut Event<'_>,
) -> Result<AuthenticatedClient, OAuthError> {
    let (id, proof) = read_proof(visit, params)?;
    event.client = Some(text::clip(&id, Client::MAX_ID).to_owned().into());
    let clients = &visit.app.access.clients;
    let client = clients.find(&id, visit.address, visit.now).await?;
    let registered = |method| client.auth_methods.contains(&method);
    match &proof {
        Proof::None if registered(AuthMethod::None) => {}
        // Clients use the header or the body regardless of which they registered.
        Proof::Secret(readings) if client.secret.is_some() => {
            let mut guesser = Guesser::At(&client.id, network_of(visit.address));
            // A generated secret cannot be guessed, and a stranger at the same address must not
            // keep those who hold a grant from refreshing it.
            if let (ClientKind::Configured, Err(wait)) =
                (client.kind, guards.wrong_secrets.take(guesser))
            {
                let held = visit
                    .app
                    .access
                    .inspect(params.get("refresh_token")?.unwrap_or_default(), visit.now)
                    .await?;
                let held = held.filter(|token| token.grant.client_id == client.id);
                guesser = Guesser::Holding(held.ok_or(OAuthError::Throttled(wait))?.grant.id);
                guards.wrong_secrets.take(guesser).map_err(OAuthError::Throttled)?;
            }
            if !client
                .secret
                .iter()
                .any(|secret| readings.iter().any(|reading| secret.is_of(reading)))
            {
                return Err(OAuthError::invalid_client("the client secret is wrong"));
            }
            guards.wrong_secrets.give_back(guesser);
        }
        Proof::Assertion(jwt) if registered(AuthMethod::PrivateKeyJwt) => {
            if client.kind != ClientKind::Configured {
                guards.assertions.take(network_of(visit.address)).map_err(OAuthError::Throttled)?;
            }
            let audiences: Vec<_> =
                [visit.app.config.site.issuer()].into_iter().chain(also_audience).collect();
            clients.check_assertion(&client, jwt, &audiences, visit.now).await?;
        }
        _ => {
            return Err(OAuthError::invalid_client(
                "the client did not authenticate in the way that it registered",
            ));
        }
    }
    Ok(AuthenticatedClient { client, is_confidential: !matches!(proof, Proof::None) })
}

fn read_proof<'a>(visit: &Visit, params: &'a Params) -> Result<(String, Proof<'a>), OAuthError> {
    let named = params.get("client_id")?;
    let basic = visit
        .header(header::AUTHORIZATION)
        .and_then(|value| web::credentials(value.as_bytes(), "Basic"));
    let (id, proof) = match (basic, params.get("client_secret")?, params.get("client_assertion")?) {
        (None, None, None) => (None, Proof::None),
        (None, Some(secret), None) => (None, Proof::Secret(vec![secret.to_owned()])),
        (Some(basic), None, None) => {
            let (id, proof) = read_basic(basic)
                .ok_or_else(|| OAuthError::invalid_client("the Basic credentials are malformed"))?;
            (Some(id), proof)
        }
        (None, None, Some(jwt)) if params.get("client_assertion_type")? == Some(JWT_BEARER) => {
            #[derive(Deserialize)]
            struct Subject {
                sub: String,
            }
            // This only picks whose keys are to check the signature.
            let claims = jwt::unverified::<Subject>(jwt).ok_or_else(|| {
                OAuthError::invalid_client("the assertion is not a JWT with a sub")
            })?;
            (Some(claims.sub), Proof::Assertion(jwt))
        }
        (None, None, Some(_)) => {
            return Err(OAuthError::invalid_client("client_assertion_type is not supported"));
        }
        _ => return Err(OAuthError::invalid_request("a client authenticates in one way only")),
    };
    match (id, named) {
        (Some(id), Some(named)) if id != named => {
            Err(OAuthError::invalid_client("client_id is not the client that authenticates"))
        }
        (Some(id), _) => Ok((id, proof)),
        (None, Some(named)) => Ok((named.to_owned(), proof)),
        (None, None) => Err(OAuthError::invalid_client("client_id is missing")),
    }
}

/// Both parts are form-encoded (§2.4.1), but many clients send the secret as it is.
fn read_basic(encoded: &[u8]) -> Option<(String, Proof<'static>)> {
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (id, secret) = pair.split_once(':')?;
    let decode =
        |part: &str| percent_decode_str(&part.replace('+', " ")).decode_utf8_lossy().into_owned();
    Some((
        decode(id),
        if secret.is_empty() {
            Proof::None
        } else {
            Proof::Secret(vec![decode(secret), secret.to_owned()])
        },
    ))
}
