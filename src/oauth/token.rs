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
    app::Route,
    config::Server,
    identity::ProviderError,
    model::{BASE_SCOPE, Event, GrantType, Kind, Principal, Scopes, text},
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
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
}

/// A token request from a client that has authenticated and may use the grant type.
struct Request<'a> {
    visit: &'a Visit,
    client: AuthenticatedClient,
    params: &'a Params,
    resource: Option<&'a Server>,
    scope: Option<Scopes>,
}

pub async fn exchange(visit: Visit, guards: Data<Guards>, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Token, "token");
    let result = issue(&visit, &guards, body, &mut event).await.map(|issued| {
        let server = event.server.as_ref().and_then(|name| visit.app.config.server(name));
        event.grant = Some(issued.grant);
        error::uncached(StatusCode::OK).json(TokenResponse {
            access_token: issued.access_token.expose(),
            token_type: "Bearer",
            expires_in: text::whole_seconds(issued.expires_in),
            scope: &issued.scope,
            refresh_token: issued.refresh_token.as_ref().map(|token| token.expose()),
            resource: server.map(|server| visit.app.config.site.url(&server.path)),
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
    let endpoint = GrantType::INTERACTIVE.contains(&grant_type).then(|| config.site.url("/token"));
    let client =
        client_auth::authenticate(visit, guards, &params, endpoint.as_deref(), event).await?;
    if !client.may_use(grant_type) {
        return Err(OAuthError::UnauthorizedClient);
    }
    let resource = requested_server(config, &params)
        .map_err(OAuthError::InvalidTarget)?
        .map(|server| &**server);
    let request = Request {
        visit,
        client,
        params: &params,
        resource,
        scope: params.get("scope")?.map(Scopes::parse),
    };
    match grant_type {
        GrantType::AuthorizationCode => request.authorization_code(event).await,
        GrantType::RefreshToken => request.refresh_token(event).await,
        GrantType::ClientCredentials => request.client_credentials(event).await,
        GrantType::JwtBearer => request.id_jag(event).await,
    }
}

impl<'a> Request<'a> {
    async fn authorization_code(self, event: &mut Event<'_>) -> Result<Issued, OAuthError> {
        let (code, verifier) =
            (required(self.params, "code")?, required(self.params, "code_verifier")?);
        // RFC 7636 §4.1. A shorter one could be guessed from its challenge.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
        if !(43..=128).contains(&verifier.len()) || !verifier.chars().all(is_allowed) {
            return Err(
                GrantError::Invalid("code_verifier has 43 to 128 unreserved characters").into()
            );
        }
        let proof = CodeProof { code, verifier, redirect_uri: self.params.get("redirect_uri")? };
        Ok(self.visit.app.access.redeem(&self.client, proof, self.resource, event).await?)
    }

    async fn refresh_token(self, event: &mut Event<'_>) -> Result<Issued, OAuthError> {
        let token = required(self.params, "refresh_token")?;
        Ok(self
            .visit
            .app
            .access
            .refresh(&self.client, token, self.resource, self.scope, event)
            .await?)
    }

    /// Only a client of the config has this grant type, and only with a secret or keys.
    async fn client_credentials(self, event: &mut Event<'_>) -> Result<Issued, OAuthError> {
        let (app, configured) =
            (&self.visit.app, self.visit.app.config.clients.get(&self.client.id));
        event.user = Some(Principal::machine(&self.client.id).label().to_owned().into());
        let its_only_server = match configured.and_then(|client| client.servers.as_deref()) {
            Some([only]) => app.config.server(only).map(|server| &**server),
            _ => None,
        };
        let route = self.route(self.resource.or(its_only_server), event)?;
        let scope = self
            .narrow(route, configured.iter().flat_map(|client| &client.scopes).map(String::as_str));
        Ok(app.access.issue_to_machine(&self.client, &route.server, &scope, self.visit.now).await?)
    }

    async fn id_jag(self, event: &mut Event<'_>) -> Result<Issued, OAuthError> {
        let (app, client, now) = (&self.visit.app, &self.client, self.visit.now);
        let asserted = app
            .providers
            .accept_id_jag(
                required(self.params, "assertion")?,
                &client.id,
                client.is_confidential,
                now,
            )
            .await;
        if let Err(ProviderError::Unwelcome(user, _)) = &asserted {
            event.set_user(user);
        }
        let asserted = asserted?;
        event.set_user(&asserted.user);

        let mut allowed = asserted
            .resources
            .iter()
            .filter_map(|resource| app.config.server_for_resource(resource));
        let server = match (self.resource, &asserted.resources[..]) {
            (asked, []) => asked,
            (Some(asked), _) if allowed.any(|server| server.name == asked.name) => Some(asked),
            (None, [_]) if allowed.clone().count() == 1 => allowed.next().map(|server| &**server),
            _ => {
                return Err(OAuthError::InvalidTarget(
                    "resource must be a server that the assertion names",
                ));
            }
        };
        let route = self.route(server, event)?;
        let scope = self.narrow(route, asserted.scope.iter());
        Ok(app.access.issue_asserted(&asserted.user, client, &route.server, scope, now).await?)
    }

    fn route(
        &self,
        server: Option<&'a Server>,
        event: &mut Event<'_>,
    ) -> Result<&'a Route, OAuthError> {
        let app = &self.visit.app;
        let server = server.or(app.config.default_server().map(|server| &**server));
        let route = server.and_then(|server| app.route(&server.name));
        let route = route.ok_or(OAuthError::InvalidTarget(
            "resource is missing, and this gateway has several servers",
        ))?;
        event.server = Some(route.server.name.clone().into());
        Ok(route)
    }

    /// Of the scopes that the client may have, those that it asks for; all if it does not ask.
    fn narrow<'s>(&'s self, route: &Route, allowed: impl Iterator<Item = &'s str>) -> Scopes {
        let implied = allowed.flat_map(|scope| self.visit.app.config.implied_by(scope));
        let is_wanted = |scope: &&str| {
            route.policy.scopes().contains(scope)
                && self.scope.as_ref().is_none_or(|asked| asked.contains(scope))
        };
        implied.filter(is_wanted).chain([BASE_SCOPE]).collect()
    }
}
