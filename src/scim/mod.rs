//! SCIM 2.0 (RFC 7644): a provider tells us of its users and groups. It can speak only for its own.

mod discovery;
mod error;
mod filter;
mod patch;
mod read;
mod resource;
mod write;

use actix_web::{
    HttpResponse,
    http::{Method, StatusCode, header},
    web,
};
use serde_json::Value;

pub use error::ScimError;
pub use filter::Filter;

use crate::{
    model::{Event, Kind, Outcome},
    store::ResourceKind,
    web::{Params, Visit, credentials, read_body},
};

const MEDIA_TYPE: &str = "application/scim+json";
/// Room for a group of 100,000 members in one request.
const MAX_BODY: usize = 16 << 20;

pub fn routes(routes: &mut web::ServiceConfig) {
    routes.service(web::resource("/scim/{provider}/v2/{path:.*}").to(serve));
}

/// A request that came with the provider's token.
struct Request<'a> {
    visit: &'a Visit,
    provider: &'a str,
    query: Params,
    /// `Null` unless the method has a body.
    body: Value,
}

impl Request<'_> {
    fn url(&self, path: &str) -> String {
        self.visit.app.config.site.url(&format!("/scim/{}/v2/{path}", self.provider))
    }
}

async fn serve(visit: Visit, payload: web::Payload) -> HttpResponse {
    let mut event = visit.event(Kind::Admin, "scim");
    let response = match authenticate(&visit, payload).await {
        Ok(request) => dispatch(&request, &mut event).await,
        Err(error) => Err(error),
    };
    let response = response.unwrap_or_else(|error| error.into_response(&mut event));
    // Providers read all the time, and look for what is not there yet.
    if event.name.is_some()
        || !matches!(event.outcome, Outcome::Ok) && response.status() != StatusCode::NOT_FOUND
    {
        visit.record(event).await;
    }
    response
}

async fn authenticate(visit: &Visit, payload: web::Payload) -> Result<Request<'_>, ScimError> {
    let provider = visit.app.providers.named(visit.request.match_info().query("provider"));
    let sent = visit
        .header(header::AUTHORIZATION)
        .and_then(|value| credentials(value.as_bytes(), "Bearer"));
    let provider = provider.filter(|provider| {
        provider.scim_token.iter().zip(sent).any(|(token, sent)| token.is_of(sent))
    });
    let provider = provider.ok_or(ScimError::Unauthorized)?;
    let mut body = Value::Null;
    if matches!(*visit.request.method(), Method::POST | Method::PUT | Method::PATCH) {
        let bytes = read_body(
            &mut payload.into_inner(),
            visit.request.headers().get(header::CONTENT_LENGTH),
            MAX_BODY,
        )
        .await?;
        body = serde_json::from_slice(&bytes).unwrap_or_default();
    }
    Ok(Request { visit, provider: &provider.config.name, query: visit.query(), body })
}

async fn dispatch(request: &Request<'_>, event: &mut Event<'_>) -> Result<HttpResponse, ScimError> {
    let (method, path) =
        (request.visit.request.method(), request.visit.request.match_info().query("path"));
    let (first, rest) = path
        .split_once('/')
        .map_or((path, None), |(first, rest)| (first, Some(rest).filter(|rest| !rest.is_empty())));
    let kind = match first {
        "Users" => ResourceKind::User,
        "Groups" => ResourceKind::Group,
        ".search" if method == Method::POST => {
            return read::search(request, &[ResourceKind::User, ResourceKind::Group]).await;
        }
        _ => return discovery::describe(request, first, rest),
    };
    let id = || rest.and_then(|id| id.parse().ok()).ok_or(ScimError::NotFound);
    match (method, rest) {
        (&Method::GET, None) | (&Method::POST, Some(".search")) => {
            read::search(request, &[kind]).await
        }
        (&Method::GET, Some(_)) => read::one(request, kind, id()?).await,
        (&Method::POST, None) => write::create(request, kind, event).await,
        (&Method::PUT, Some(_)) => write::replace(request, kind, id()?, event).await,
        (&Method::PATCH, Some(_)) => write::modify(request, kind, id()?, event).await,
        (&Method::DELETE, Some(_)) => write::delete(request, kind, id()?, event).await,
        _ => Err(ScimError::WrongMethod),
    }
}

fn respond(status: StatusCode, body: &Value) -> HttpResponse {
    HttpResponse::build(status)
        .content_type(MEDIA_TYPE)
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(body.to_string())
}

/// RFC 7644 §3.4.2.
fn list_response(total: usize, start_index: usize, resources: Vec<Value>) -> HttpResponse {
    let list = serde_json::json!({
        "schemas": ["urn:ietf:params:scim:api:messages:2.0:ListResponse"],
        "totalResults": total,
        "startIndex": start_index,
        "itemsPerPage": resources.len(),
        "Resources": resources,
    });
    respond(StatusCode::OK, &list)
}
