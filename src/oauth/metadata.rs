//! Discovery: RFC 8414 for the gateway and RFC 9728 for each server. Only what exists is listed.

use actix_web::{HttpResponse, http::header};
use serde_json::{Value, json};

use crate::{
    access::Clients,
    config::ProviderKind,
    model::{AuthMethod, BASE_SCOPE, GrantType},
    web::Visit,
};

pub async fn authorization_server(visit: Visit) -> HttpResponse {
    let (config, site) = (&visit.app.config, &visit.app.config.site);
    let mut grant_types = GrantType::INTERACTIVE.to_vec();
    if config.clients.values().any(|client| client.grants().contains(&GrantType::ClientCredentials))
    {
        grant_types.push(GrantType::ClientCredentials);
    }
    let takes_id_jags =
        config.providers.iter().any(|provider| provider.kind != ProviderKind::Github);
    grant_types.extend(takes_id_jags.then_some(GrantType::JwtBearer));
    let mut metadata = json!({
        "issuer": site.issuer(),
        "authorization_endpoint": site.url("/authorize"),
        "jwks_uri": site.url("/.well-known/jwks.json"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": grant_types,
        "code_challenge_methods_supported": ["S256"],
        "authorization_response_iss_parameter_supported": true,
        // Some clients ask for everything that is listed here, so wider scopes are left out.
        "scopes_supported": [BASE_SCOPE, "offline_access"],
    });
    let confidential = &AuthMethod::ALL[1..];
    for (endpoint, path, methods) in [
        ("token", "/token", &AuthMethod::ALL[..]),
        ("revocation", "/revoke", &AuthMethod::ALL),
        ("introspection", "/introspect", confidential),
    ] {
        metadata[format!("{endpoint}_endpoint")] = site.url(path).into();
        metadata[format!("{endpoint}_endpoint_auth_methods_supported")] = json!(methods);
        metadata[format!("{endpoint}_endpoint_auth_signing_alg_values_supported")] =
            json!(Clients::ASSERTION_ALGORITHMS);
    }
    if takes_id_jags {
        metadata["authorization_grant_profiles_supported"] =
            json!(["urn:ietf:params:oauth:grant-profile:id-jag"]);
    }
    if config.cimd.enabled {
        metadata["client_id_metadata_document_supported"] = true.into();
    }
    if config.registration.enabled {
        metadata["registration_endpoint"] = site.url("/register").into();
    }
    document(&metadata)
}

pub async fn protected_resource(visit: Visit) -> HttpResponse {
    let config = &visit.app.config;
    let asked = visit.request.path().trim_start_matches("/.well-known/oauth-protected-resource");
    // Clients compare `resource` with their own URL as text, so it keeps their spelling.
    let (server, path) = match (asked, config.only_server(), config.server_at(asked)) {
        ("" | "/", Some(only), _) => (only, only.path.as_str()),
        (_, _, Some(server)) => (server, asked),
        _ => return not_found().await,
    };
    document(&json!({
        "resource": format!("{}{path}", visit.origin()),
        "resource_name": server.title,
        "authorization_servers": [config.site.issuer()],
        "scopes_supported": [BASE_SCOPE],
        "bearer_methods_supported": ["header"],
    }))
}

/// The keys by which a server checks the tokens of `auth = { type = "jwt" }`.
pub async fn jwks(visit: Visit) -> HttpResponse {
    document(&visit.app.keys.jwks())
}

/// A plain 404 is what makes a client try its next guess.
pub async fn not_found() -> HttpResponse {
    HttpResponse::NotFound().json(json!({ "error": "not_found" }))
}

fn document(metadata: &Value) -> HttpResponse {
    HttpResponse::Ok().insert_header((header::CACHE_CONTROL, "max-age=60")).json(metadata)
}
