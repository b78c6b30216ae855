//! Dynamic client registration (RFC 7591) and its management (RFC 7592).

use actix_web::{
    HttpResponse,
    http::{StatusCode, header},
    web::Data,
};
use serde_json::{Value, json};

use super::{
    Guards,
    error::{self, OAuthError},
};
use crate::{
    access::{Metadata, MetadataError},
    limits::network_of,
    model::{ClientKeys, Event, Id, Kind, Secret},
    store::StoredClient,
    web::{self, SmallBody, Visit},
};

/// Strangers can register, so what they leave behind is bounded in count and in size.
const MAX_UNUSED: i64 = 10_000;
const MAX_STORED_SIZE: usize = 16 << 10;

pub async fn create(visit: Visit, guards: Data<Guards>, body: SmallBody) -> HttpResponse {
    if !visit.app.config.registration.enabled {
        return HttpResponse::NotFound().body("This gateway takes no new registrations.\n");
    }
    let mut event = visit.event(Kind::Client, "register");
    let result = async {
        let app = &visit.app;
        guards.registrations.take(network_of(visit.address)).map_err(OAuthError::Throttled)?;
        let (metadata, token) = (read_metadata(&visit, body)?, Secret::generate("mcpg_reg_"));
        let client = metadata.registered(&app.config, Id::random().to_string())?;
        let mut stored = StoredClient {
            client,
            management: Some(token.digest()),
            created_at: visit.now,
            used_at: None,
        };
        let secret = settle_secret(&mut stored)?;
        app.store.save_client(&stored).await?;
        app.store
            .prune_clients(visit.now - app.config.registration.unused_ttl.get(), MAX_UNUSED)
            .await?;
        (event.client, event.name) =
            (Some(stored.client.id.clone().into()), Some(stored.client.name.clone().into()));

        let mut answer = describe(&visit, &stored, token.expose(), secret);
        if let Some(kind @ ("native" | "web")) = metadata.application_type.as_deref() {
            answer["application_type"] = kind.into();
        }
        Ok(error::uncached(StatusCode::CREATED).json(answer))
    }
    .await;
    error::conclude(&visit, event, result).await
}

pub async fn read(visit: Visit) -> HttpResponse {
    let mut event = visit.event(Kind::Client, "read registration");
    let result = managed(&visit, &mut event).await;
    let result = result.map(|(stored, token)| {
        error::uncached(StatusCode::OK).json(describe(&visit, &stored, token, None))
    });
    error::conclude(&visit, event, result).await
}

pub async fn update(visit: Visit, guards: Data<Guards>, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Client, "update registration");
    let result = async {
        guards.registrations.take(network_of(visit.address)).map_err(OAuthError::Throttled)?;
        let (mut stored, token) = managed(&visit, &mut event).await?;
        let metadata = read_metadata(&visit, body)?;
        let is_current = |sent: &Value| {
            stored.client.secret.iter().zip(sent.as_str()).any(|(ours, sent)| ours.is_of(sent))
        };
        // §2.2: the client cannot choose its id or its secret.
        if metadata.client_id.as_ref() != Some(&stored.client.id)
            || !metadata.client_secret.iter().all(is_current)
        {
            return Err(MetadataError::from(
                "client_id and client_secret must be the present ones",
            )
            .into());
        }
        let secret = stored.client.secret.take();
        stored.client = metadata.registered(&visit.app.config, stored.client.id)?;
        stored.client.secret = secret;
        let secret = settle_secret(&mut stored)?;
        visit.app.store.update_client(&stored.client).await?;
        Ok(error::uncached(StatusCode::OK).json(describe(&visit, &stored, token, secret)))
    }
    .await;
    error::conclude(&visit, event, result).await
}

pub async fn delete(visit: Visit) -> HttpResponse {
    let mut event = visit.event(Kind::Client, "delete registration");
    let result = async {
        let (stored, _) = managed(&visit, &mut event).await?;
        visit.app.store.remove_client(&stored.client.id).await?;
        visit.app.access.catch_up().await?;
        Ok(error::uncached(StatusCode::NO_CONTENT).finish())
    }
    .await;
    error::conclude(&visit, event, result).await
}

/// The registration in the path, if the bearer token is its own. An unknown one is 401 too (§2.1).
async fn managed<'a>(
    visit: &'a Visit,
    event: &mut Event<'_>,
) -> Result<(StoredClient, &'a str), OAuthError> {
    let id: Id = visit
        .request
        .match_info()
        .query("client_id")
        .parse()
        .map_err(|_| OAuthError::InvalidToken)?;
    event.client = Some(id.to_string().into());
    let token = visit
        .header(header::AUTHORIZATION)
        .and_then(|value| web::credentials(value.as_bytes(), "Bearer"));
    let token =
        token.and_then(|token| str::from_utf8(token).ok()).ok_or(OAuthError::InvalidToken)?;
    let stored = visit.app.store.client(&id.to_string()).await?;
    let stored = stored
        .filter(|stored| stored.management.as_ref().is_some_and(|digest| digest.is_of(token)));
    Ok((stored.ok_or(OAuthError::InvalidToken)?, token))
}

fn read_metadata(visit: &Visit, body: SmallBody) -> Result<Metadata, OAuthError> {
    if !visit.has_media_type(&mime::APPLICATION_JSON) {
        return Err(MetadataError::from("the body must be application/json").into());
    }
    Ok(Metadata::parse(&body.0?)?)
}

/// Gives the client a secret if it needs one and has none, and takes away one that it does not need.
fn settle_secret(stored: &mut StoredClient) -> Result<Option<Secret>, MetadataError> {
    let client = &mut stored.client;
    if json!(client).to_string().len() > MAX_STORED_SIZE {
        return Err("a registration's redirect URIs and keys take at most 16 KiB".into());
    }
    let needs_secret = client.auth_methods.iter().any(|method| method.uses_secret());
    let new = (needs_secret && client.secret.is_none()).then(|| Secret::generate("mcpg_cs_"));
    client.secret =
        new.as_ref().map(Secret::digest).or(client.secret.take()).filter(|_| needs_secret);
    Ok(new)
}

/// RFC 7591 §3.2.1. A secret is stored as a digest, so it is shown only when it is new.
fn describe(
    visit: &Visit,
    stored: &StoredClient,
    token: &str,
    new_secret: Option<Secret>,
) -> Value {
    let client = &stored.client;
    let mut answer = json!({
        "client_id": client.id,
        "client_id_issued_at": stored.created_at.seconds(),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": client.grant_types,
        "response_types": ["code"],
        "token_endpoint_auth_method": client.auth_methods.first(),
        "registration_access_token": token,
        "registration_client_uri": visit.app.config.site.url(&format!("/register/{}", client.id)),
    });
    if let Some(secret) = new_secret {
        answer["client_secret"] = secret.expose().into();
        answer["client_secret_expires_at"] = 0.into();
    }
    match &client.keys {
        Some(ClientKeys::Jwks(set)) => answer["jwks"] = set.clone(),
        Some(ClientKeys::JwksUri(uri)) => answer["jwks_uri"] = uri.as_str().into(),
        None => {}
    }
    answer
}
