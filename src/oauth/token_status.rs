//! Revocation (RFC 7009) and introspection (RFC 7662).

use actix_web::{HttpResponse, http::StatusCode, web::Data};
use serde_json::json;

use super::{
    Guards, client_auth,
    error::{self, OAuthError, required},
};
use crate::{
    access::{GrantError, TokenInfo},
    model::{ClientKind, Kind, Outcome},
    web::{SmallBody, Visit},
};

pub async fn revoke(visit: Visit, guards: Data<Guards>, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Token, "revoke");
    let result = async {
        let params = error::form(&visit, body)?;
        let client = client_auth::authenticate(&visit, &guards, &params, None, &mut event).await?;
        match visit.app.access.revoke(&client, required(&params, "token")?, &mut event).await {
            Ok(()) => {}
            Err(GrantError::Store(error)) => return Err(error.into()),
            // §2.2: the answer is the same, so it tells nothing about a token.
            Err(error) => event.refuse(Outcome::Unauthenticated, error.to_string()),
        }
        Ok(error::uncached(StatusCode::OK).finish())
    }
    .await;
    error::conclude(&visit, event, result).await
}

pub async fn introspect(visit: Visit, guards: Data<Guards>, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Token, "introspect");
    let result = async {
        let (config, params) = (&visit.app.config, error::form(&visit, body)?);
        let client = client_auth::authenticate(&visit, &guards, &params, None, &mut event).await?;
        if !client.is_confidential {
            return Err(OAuthError::invalid_client("introspection needs a client secret or key"));
        }
        // Anyone can register with a secret, so only the operator's clients see others' tokens.
        let may_see = |token: &TokenInfo| {
            token.grant.client_id == client.id
                || client.kind == ClientKind::Configured
                    && config.lists_server(&client.id, &token.server)
        };
        let token =
            visit.app.access.inspect(required(&params, "token")?, visit.now).await?.filter(may_see);
        let Some(token) = token else {
            return Ok(error::uncached(StatusCode::OK).json(json!({ "active": false })));
        };
        let mut answer = json!({
            "active": true,
            "iss": config.site.issuer(),
            "sub": token.principal.key(),
            "username": token.principal.label(),
            "client_id": token.grant.client_id,
            "scope": token.scope,
            "exp": token.expires_at.seconds(),
        });
        // A refresh token has no audience, so that no server takes it for an access token.
        if token.is_access_token {
            answer["aud"] = config.site.url(&token.server.path).into();
            answer["token_type"] = "Bearer".into();
        }
        event.grant = Some(token.grant.id);
        Ok(error::uncached(StatusCode::OK).json(answer))
    }
    .await;
    error::conclude(&visit, event, result).await
}
