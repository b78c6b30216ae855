//! Answers `mcpgate doctor` at a server's own path: says what has come through the proxies, and
//! streams it as a call would.

use std::{convert::Infallible, sync::Arc, time::Duration};

use actix_web::{
    HttpResponse,
    body::{BodyStream, BoxBody},
    dev::{ServiceRequest, ServiceResponse},
    http::header,
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{
    app::App,
    gateway,
    keys::{Keys, Purpose},
    mcp::sse::{self, Event},
    model::Time,
    web,
};

/// Between the two events. They arrive together if something holds the first back.
pub const PAUSE: Duration = Duration::from_millis(800);
const LIFETIME: Duration = Duration::from_mins(5);

#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub headers: Vec<String>,
    /// The peer, if it says that it forwards for someone and is not believed.
    pub untrusted_proxy: Option<String>,
}

/// The query that asks for this. Only someone with the gateway's keys can make one.
pub fn query(keys: &Keys) -> String {
    format!("doctor={}", keys.seal_value(Purpose::Probe, b"", Time::now() + LIFETIME, &()))
}

pub fn is_asked(app: &App, query: &str) -> bool {
    let opens =
        |sealed| app.keys.open_value::<()>(Purpose::Probe, b"", Time::now(), sealed).is_some();
    query.strip_prefix("doctor=").is_some_and(opens)
}

pub async fn answer(
    app: Arc<App>,
    request: ServiceRequest,
) -> Result<ServiceResponse, actix_web::Error> {
    let (request, mut payload) = request.into_parts();
    while let Some(Ok(_)) = payload.next().await {}
    let (peer, headers) = (web::client_address(&request, &[]), request.headers());
    let is_trusted = app.config.trusted_proxies.iter().any(|network| network.contains(&peer));
    let arrival = Arrival {
        headers: headers.keys().map(ToString::to_string).collect(),
        untrusted_proxy: (headers.contains_key(header::X_FORWARDED_FOR) && !is_trusted)
            .then(|| peer.to_string()),
    };
    let first = Event::message(&serde_json::to_string(&arrival)?).0;
    let last = stream::once(tokio::time::sleep(PAUSE)).map(|()| sse::HEARTBEAT);
    let events = stream::iter([first]).chain(last).map(Ok::<_, Infallible>);
    let mut response = HttpResponse::Ok().content_type(sse::MEDIA_TYPE).finish();
    gateway::forbid_buffering(response.headers_mut());
    Ok(ServiceResponse::new(request, response.set_body(BoxBody::new(BodyStream::new(events)))))
}
