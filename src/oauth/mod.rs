//! The authorization server.

mod authorize;
mod client_auth;
mod consent;
mod error;
mod metadata;
mod register;
mod token;
mod token_status;

use std::sync::Arc;

use actix_web::{middleware::from_fn, web};

use crate::{
    config::{Config, Server},
    web::{Guards, Params, cors},
};

pub fn routes(routes: &mut web::ServiceConfig) {
    let open = |path: &str, add: fn(actix_web::Resource) -> actix_web::Resource| {
        add(web::resource(path)).wrap(from_fn(cors::open))
    };
    routes
        .service(open("/.well-known/oauth-authorization-server", |r| {
            r.get(metadata::authorization_server)
        }))
        .service(open("/.well-known/oauth-protected-resource{path:.*}", |r| {
            r.get(metadata::protected_resource)
        }))
        .service(open("/.well-known/jwks.json", |r| r.get(metadata::jwks)))
        .service(open("/.well-known/{rest:.*}", |r| r.to(metadata::not_found)))
        // No CORS here: only the browser itself may come (OAuth 2.1 §3.1).
        .service(web::resource("/authorize").get(authorize::ask).post(consent::answer))
        .service(web::resource("/authorize/finish").get(consent::finish))
        .service(open("/token", |r| r.post(token::exchange)))
        .service(open("/revoke", |r| r.post(token_status::revoke)))
        .service(open("/introspect", |r| r.post(token_status::introspect)))
        .service(open("/register/{client_id}", |r| {
            r.get(register::read).put(register::update).delete(register::delete)
        }))
        .service(open("/register", |r| r.post(register::create)));
}

/// The one server that the `resource` parameters name (RFC 8707 §2), if there are any.
fn requested_server<'a>(
    config: &'a Config,
    params: &Params,
) -> Result<Option<&'a Arc<Server>>, &'static str> {
    let mut named = None;
    for resource in params.all("resource") {
        let server = config
            .server_for_resource(resource)
            .ok_or("resource is not a server behind this gateway")?;
        if named.replace(server).is_some_and(|other| other.name != server.name) {
            return Err("a token is for one resource");
        }
    }
    Ok(named)
}
