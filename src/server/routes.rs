//! Which request goes where.

use std::sync::atomic::Ordering::Relaxed;

use actix_web::{
    Error, HttpResponse,
    dev::{Service, ServiceFactory, ServiceRequest, ServiceResponse},
    http::StatusCode,
    middleware::from_fn,
    web::{self, Data},
};
use futures_util::FutureExt;
use tokio::sync::watch;

use super::probe;
use crate::{
    app::Current,
    console, gateway, oauth,
    pages::{self, Problem},
    scim, signin,
    web::{Guards, admit},
};

/// Call this once on each worker thread.
pub fn all(
    current: &Current,
    stopping: watch::Receiver<bool>,
    guards: &Data<Guards>,
) -> actix_web::App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse,
        Error = Error,
        InitError = (),
    > + use<>,
> {
    let worker = gateway::Worker::start(current.clone(), stopping);
    let latest = current.clone();
    let site = web::scope("")
        .wrap(from_fn(admit))
        .configure(oauth::routes)
        .configure(signin::routes)
        .configure(console::routes)
        .configure(scim::routes)
        .service(web::resource("/assets/mcpgate.css").get(pages::stylesheet))
        .default_service(web::to(not_found));
    actix_web::App::new()
        .app_data(guards.clone())
        .app_data(Data::new(current.clone()))
        // Probes address the machine and not the site, so these two skip the Host check.
        .service(web::resource("/healthz").to(async || "ok\n"))
        .service(web::resource("/readyz").to(readiness))
        .service(site)
        // Before the router, whose paths are fixed at the start.
        .wrap_fn(move |request, router| match worker.gateway_at(request.path()) {
            Some(_)
                if request
                    .uri()
                    .query()
                    .is_some_and(|query| probe::is_asked(&latest.borrow(), query)) =>
            {
                probe::answer(latest.borrow().clone(), request).boxed_local()
            }
            Some(gateway) => gateway::serve(gateway, request).boxed_local(),
            None => router.call(request).boxed_local(),
        })
}

async fn readiness(current: Data<Current>) -> (&'static str, StatusCode) {
    let app = current.borrow();
    match app.access.has_store() && !app.is_draining.load(Relaxed) {
        true => ("ready\n", StatusCode::OK),
        false => ("not ready\n", StatusCode::SERVICE_UNAVAILABLE),
    }
}

async fn not_found() -> HttpResponse {
    Problem::new(
        StatusCode::NOT_FOUND,
        "Nothing here",
        "there is no page or MCP server at this address",
    )
    .link("See your servers".into(), "/account".into())
    .page(None)
}
