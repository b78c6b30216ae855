//! The listener for metrics.

use std::{
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use actix_web::{
    HttpResponse, HttpServer,
    web::{self, Data},
};

use super::tls::Certificates;
use crate::{app::Current, telemetry::Gauge};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Status {
    pub current: Current,
    pub certificates: Arc<Certificates>,
    pub is_config_current: Arc<AtomicBool>,
}

pub fn serve(listener: TcpListener, status: Status) -> std::io::Result<actix_web::dev::Server> {
    let status = Data::new(status);
    let routes = move || {
        actix_web::App::new().app_data(status.clone()).route("/metrics", web::get().to(metrics))
    };
    Ok(HttpServer::new(routes).workers(1).disable_signals().listen(listener)?.run())
}

async fn metrics(status: Data<Status>) -> HttpResponse {
    let app = status.current.borrow().clone();
    let children = app.routes.iter().filter_map(|route| {
        Some((vec![("server", route.server.name.clone())], route.backend.processes()? as i64))
    });
    let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
    let gauges = vec![
        Gauge {
            name: ("children", "Running processes of stdio servers"),
            series: children.collect(),
        },
        Gauge { name: ("build_info", "The version of the gateway"), series: vec![(version, 1)] },
        Gauge::single(
            "store_up",
            "Whether the database answered just now",
            Some(app.access.is_store_answering()),
        ),
        Gauge::single(
            "redis_up",
            "Whether rates are shared through Redis",
            app.redis.as_ref().map(|redis| redis.is_up()),
        ),
        Gauge::single(
            "config_current",
            "Whether the gateway runs as its files say",
            Some(status.is_config_current.load(Relaxed)),
        ),
        Gauge::single(
            "certificate_expiry_timestamp_seconds",
            "When the gateway's own certificate ends; 0 while it has none",
            app.config
                .tls
                .as_ref()
                .map(|_| status.certificates.validity().map_or(0, |life| life.end.seconds())),
        ),
    ];
    match app.telemetry.metrics.as_ref().map(|metrics| metrics.scrape(gauges)) {
        Some(Ok(page)) => HttpResponse::Ok().content_type(OPEN_METRICS).body(page),
        _ => HttpResponse::InternalServerError().finish(),
    }
}
