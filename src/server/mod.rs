//! The running gateway: its listener, its routes, its background work and its shutdown.

pub mod logging;
mod tls;

use std::{net::TcpListener, os::unix::fs::MetadataExt, sync::Arc, time::Duration};

use actix_web::{HttpResponse, HttpServer, http::StatusCode, middleware::from_fn, web};
use anyhow::Context;
use futures_util::future::join_all;
use tokio::sync::{oneshot, watch};

pub use tls::server_config as tls_config;

use crate::{
    app::{self, App},
    audit::Writer,
    config::Config,
    console, gateway,
    model::Time,
    oauth,
    pages::{self, Problem},
    scim, signin,
    web::{Guards, admit},
};

/// Longer than the 60 seconds of common load balancers, so that they are the ones to close.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_SECONDS: u64 = 25;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const BACKEND_SWEEP_INTERVAL: Duration = Duration::from_millis(500);
const QUOTA_IDLE: Duration = Duration::from_mins(5);

/// A gateway that has its port and its store, and does not serve yet.
pub struct Server {
    pub app: Arc<App>,
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
}

impl Server {
    pub async fn open(mut config: Config) -> anyhow::Result<Self> {
        raise_open_files_limit();
        let tls = tls_config(&config)?;
        let listener = listen(&config)
            .with_context(|| format!("cannot listen on {}; try --listen", config.listen))?;
        config.bound_to(listener.local_addr()?);
        let app = App::open(config).await?;
        Writer::check_output(&app.config).context("cannot write to `audit.output`")?;
        for route in &app.routes {
            let name = &route.server.name;
            let warnings =
                route.backend.prepare().with_context(|| format!("cannot run the server {name}"))?;
            warnings.iter().for_each(|warning| tracing::warn!(server = name, "{warning}"));
        }
        Ok(Self { app: Arc::new(app), listener, tls })
    }

    /// Serves until `stop`, then lets calls finish and writes what is still in memory.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()> {
        let app = self.app;
        let stopping = watch::Sender::new(false);
        let (stop_writer, writer_stopped) = oneshot::channel::<()>();
        let writer = Writer::new(app.config.clone(), app.store.clone(), app.trail.clone());
        let writer = actix_web::rt::spawn(writer.run(async { _ = writer_stopped.await }));

        let (shared, signal, guards) =
            (app.clone(), stopping.clone(), web::Data::new(Guards::default()));
        let factory = move || {
            let (app, stopping) = (shared.clone(), signal.subscribe());
            actix_web::App::new()
                .app_data(guards.clone())
                .configure(|config| routes(config, &app, &stopping))
        };
        let signal = stopping.clone();
        let mut server = HttpServer::new(factory)
            .keep_alive(KEEP_ALIVE)
            .client_request_timeout(HEAD_TIMEOUT)
            // Otherwise a client that has left is noticed only when a write fails.
            .h1_allow_half_closed(false)
            .shutdown_timeout(DRAIN_SECONDS)
            .shutdown_signal(async move {
                stop.await;
                tracing::info!("shutting down");
                signal.send_replace(true);
            });
        if let Some(workers) = app.config.workers {
            server = server.workers(workers);
        }
        let server = match self.tls {
            Some(tls) => server.listen_rustls_0_23(self.listener, tls)?,
            None => server.listen(self.listener)?,
        };
        tokio::select! {
            result = server.run() => result?,
            _ = async { tokio::join!(app.access.watch_store(), sweep(&app), sweep_backends(&app), watch_lock(&app), app.providers.keep_rechecking(&app.trail)) } => {}
        }

        // Each call holds a receiver until it has been recorded.
        _ = tokio::time::timeout(Duration::from_secs(2), stopping.closed()).await;
        join_all(app.routes.iter().map(|route| route.backend.stop())).await;
        drop(stop_writer);
        let written = writer.await?.context("the end of the audit trail could not be written");
        app.quotas.release_idle(Time(i64::MAX)).await?;
        app.store.close().await;
        written
    }
}

/// The usual soft limit of 1024 would allow some 500 streams, each with its two connections.
fn raise_open_files_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    if let Err(error) =
        getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most))
    {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// std's backlog of 128 would drop connections when many clients come back at once.
fn listen(config: &Config) -> std::io::Result<TcpListener> {
    let socket = if config.listen.is_ipv4() {
        tokio::net::TcpSocket::new_v4()
    } else {
        tokio::net::TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(config.listen)?;
    socket.listen(4096)?.into_std()
}

fn routes(routes: &mut web::ServiceConfig, app: &Arc<App>, stopping: &watch::Receiver<bool>) {
    routes.app_data(web::Data::from(app.clone()));
    gateway::routes(routes, app, stopping);
    // Probes address the machine and not the site, so these two skip the Host check.
    let stopping = stopping.clone();
    let readiness = move |app: web::Data<App>| {
        let is_ready = app.access.has_store() && !*stopping.borrow();
        std::future::ready(if is_ready {
            ("ready\n", StatusCode::OK)
        } else {
            ("not ready\n", StatusCode::SERVICE_UNAVAILABLE)
        })
    };
    routes
        .service(web::resource("/healthz").to(async || "ok\n"))
        .service(web::resource("/readyz").to(readiness));
    routes.service(
        web::scope("")
            .wrap(from_fn(admit))
            .configure(|routes| oauth::routes(routes, &app.config))
            .configure(signin::routes)
            .configure(console::routes)
            .configure(scim::routes)
            .service(web::resource("/assets/mcpgate.css").get(pages::stylesheet))
            .default_service(web::to(not_found)),
    );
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

/// Deletes what has expired, for as long as the gateway runs.
async fn sweep(app: &App) {
    let unused_ttl = app.config.registration.unused_ttl.get();
    loop {
        let now = Time::now();
        app.meters.sweep();
        let sweeping = async {
            // A minute late, so that a clock that is a little off brings no used value back.
            app.store.sweep(now - SWEEP_INTERVAL).await?;
            app.store.prune_clients(now - unused_ttl, i64::from(i32::MAX)).await?;
            app.quotas.release_idle(now - QUOTA_IDLE).await
        };
        if let Err(error) = sweeping.await {
            tracing::warn!(%error, "cannot sweep expired rows");
        }
        tokio::time::sleep(SWEEP_INTERVAL.min(unused_ttl)).await;
    }
}

/// Ends the processes and sessions that are idle, or whose user has lost their access.
async fn sweep_backends(app: &App) {
    loop {
        tokio::time::sleep(BACKEND_SWEEP_INTERVAL).await;
        for route in &app.routes {
            route
                .backend
                .sweep(async |grant| !app.access.has_lapsed(grant, &route.server).await)
                .await;
        }
    }
}

/// Takes up what `mcpgate pin` writes.
async fn watch_lock(app: &App) {
    let Some(path) = app.config.lock_file() else { return };
    let stamp =
        || std::fs::metadata(&path).ok().map(|file| (file.ino(), file.len(), file.modified().ok()));
    let mut seen = None;
    loop {
        let current = stamp();
        if seen.replace(current) != Some(current)
            && let Err(error) = app::load_pins(&app.config, &app.routes)
        {
            tracing::error!("{error:#}; the pins stay as they were");
        }
        tokio::time::sleep(BACKEND_SWEEP_INTERVAL).await;
    }
}

/// Resolves at Ctrl-C or SIGTERM. The handlers are in place when this returns.
pub fn shutdown_signal() -> std::io::Result<impl Future<Output = ()> + Send> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
