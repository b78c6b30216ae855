//! The call pipeline: route, authenticate, parse, authorize, limit, forward, filter, audit.
//!
//! Each stage returns a type that only it can build and that the next one takes, so a skipped check
//! does not compile. Only `route` sees the request, and only `authenticate` the client's token.

mod apps;
mod audit;
mod authenticate;
mod authorize;
mod bundle;
mod filter;
mod forward;
mod handles;
mod limit;
mod parse;
mod pinned;
mod refusal;
mod respond;
mod route;
mod stream;
mod worker;

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
    sync::Arc,
};

use actix_web::{
    HttpRequest, HttpResponse,
    dev::{Payload, ServiceRequest, ServiceResponse},
    http::Method,
};
use tokio::sync::watch;

pub use respond::forbid_buffering;
pub use worker::Worker;

use audit::Exchange;
use refusal::Refusal;

use crate::{
    app::{App, Route},
    backend::{InUse, Reply},
    limits::SharedRates,
    model::Time,
    outbound::Pool,
    telemetry::Tally,
    web::cors,
};

/// One worker thread's way to one server.
pub struct Gateway {
    app: Arc<App>,
    route: Arc<Route>,
    pool: Pool,
    _backend: InUse,
    shared_rates: Option<Rc<SharedRates>>,
    tally: Option<Tally>,
    /// Turns true at shutdown.
    stopping: watch::Receiver<bool>,
    complained_at: Cell<Time>,
    via: Option<bundle::Via>,
    /// For a bundle: the way to each member, and the names that were reported as too long.
    members: Vec<Rc<Gateway>>,
    long_names: RefCell<HashSet<String>>,
}

pub async fn serve(
    gateway: Rc<Gateway>,
    request: ServiceRequest,
) -> Result<ServiceResponse, actix_web::Error> {
    let (request, mut payload) = request.into_parts();
    // Audit: the exchange is recorded when it is dropped, so however it ends.
    let mut exchange = Exchange::begin(gateway.clone(), &request);
    let outcome = pipeline(&gateway, &request, &mut payload, &mut exchange).await;
    let response: HttpResponse = match outcome {
        Ok(Some(reply)) => respond::with_reply(exchange, reply),
        Ok(None) => respond::finish(&mut exchange.unrecorded(), cors::preflight(request.headers())),
        Err(refusal) => {
            parse::discard(&request, &mut payload).await;
            respond::with_refusal(exchange, &request, *refusal).await
        }
    };
    Ok(ServiceResponse::new(request, response))
}

/// `None` for a CORS preflight, which carries no token and goes no further than `route`.
async fn pipeline(
    gateway: &Rc<Gateway>,
    request: &HttpRequest,
    payload: &mut Payload,
    exchange: &mut Exchange,
) -> Result<Option<Reply>, Box<Refusal>> {
    let (token, head) = route::route(gateway, request, exchange)?;
    if request.method() == Method::OPTIONS {
        return Ok(None);
    }
    let caller = authenticate::authenticate(gateway, token, exchange).await?;
    let body = parse::read(gateway, &head, payload).await?;
    let mut parsed = parse::parse(&head, &body, exchange)?;
    let gateway = bundle::resolve(gateway, &caller, &mut parsed, exchange).await?;
    let authorized = authorize::authorize(gateway, &caller, &parsed, exchange).await?;
    let permit = limit::limit(gateway, &caller, authorized, exchange).await?;
    let reply = forward::forward(gateway, &caller, permit, exchange).await?;
    filter::filter(gateway, &caller, reply, exchange).await.map(Some)
}
