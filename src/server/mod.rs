//! The running gateway: its listeners, its background work, its reloads and its shutdown.

mod acme;
mod chores;
pub mod logging;
pub mod probe;
mod reload;
mod routes;
mod scrape;
mod shutdown;
mod tls;

use std::{
    fs::File,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix_web::{HttpServer, web::Data};
use anyhow::Context;
use futures_util::future::{OptionFuture, join_all};
use tokio::sync::{oneshot, watch};

pub use tls::own_certificate;

use self::{
    reload::{Loader, Reloader},
    shutdown::Signals,
    tls::Certificates,
};
use crate::{app::App, audit::Writer, config::Config, model::Time, store, web::Guards};

/// Longer than the 60 seconds of common load balancers, so that they are the ones to close.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// For each step of a shutdown that waits for nothing but ourselves or a collector.
const BRIEFLY: Duration = Duration::from_secs(2);
const PARTING: Duration = Duration::from_secs(5);
/// How long a client may leave what it is sent unread, or unacknowledged.
#[cfg(target_os = "linux")]
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// In `data_dir`, and locked for as long as a gateway reads its keys from there.
const SERVING: &str = "serving";

/// A gateway that has its ports and its store, and does not serve yet.
pub struct Server {
    pub app: Arc<App>,
    listener: TcpListener,
    metrics_listener: Option<TcpListener>,
    certificates: Arc<Certificates>,
    reloader: Reloader,
    signals: Signals,
    _serving: Option<File>,
}

impl Server {
    /// `load` reads the config, now and at each reload.
    pub async fn open(load: Loader) -> anyhow::Result<Self> {
        raise_open_files_limit();
        let (signals, mut config) = (Signals::listen()?, load()?);
        let certificates = Arc::new(Certificates::new(&config)?);
        let listener = listen(config.listen)
            .with_context(|| format!("cannot listen on {}; try --listen", config.listen))?;
        let metrics_listener = config.metrics.map(listen).transpose();
        let metrics_listener = metrics_listener.context("cannot listen on `metrics.listen`")?;
        config.bound_to(listener.local_addr()?);
        let serving = config.key_file().map(|key| {
            let file = store::create_private_file(&key.with_file_name(SERVING))?;
            file.lock_shared().map(|()| file)
        });
        let _serving = serving
            .transpose()
            .with_context(|| format!("cannot open {}", config.data_dir.display()))?;
        let app = Arc::new(App::open(config, None).await?);
        Writer::check_output(&app.config).context("cannot write to `audit.output`")?;
        acme::load(&app, &certificates).await.context("cannot read the stored certificate")?;
        let reloader = Reloader::new(load, &app, certificates.clone())?;
        Ok(Self { app, listener, metrics_listener, certificates, reloader, signals, _serving })
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_listener.as_ref()?.local_addr().ok()
    }

    /// Serves until it is told to stop, then lets calls finish and writes what is still in memory.
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { app, listener, certificates, reloader, .. } = self;
        let (current, stopping) = (reloader.current(), watch::Sender::new(false));
        let (stop_writer, writer_stopped) = oneshot::channel::<()>();
        let (writer, latest) = (
            Writer::new(app.config.clone(), app.store.clone(), app.trail.clone()),
            current.clone(),
        );
        let writer =
            writer.run(move || latest.borrow().config.clone(), async { _ = writer_stopped.await });
        let writer = actix_web::rt::spawn(writer);

        let shared = (current.clone(), stopping.clone(), Data::new(Guards::default()));
        let draining =
            shutdown::drain(self.signals, current.clone(), listener.try_clone()?, stopping.clone());
        let mut server =
            HttpServer::new(move || routes::all(&shared.0, shared.1.subscribe(), &shared.2))
                .keep_alive(KEEP_ALIVE)
                .client_request_timeout(HEAD_TIMEOUT)
                // Otherwise a client that has left is noticed only when a write fails.
                .h1_allow_half_closed(false)
                .shutdown_timeout(app.config.drain_timeout.as_secs())
                .shutdown_signal(draining);
        if let Some(workers) = app.config.workers {
            server = server.workers(workers);
        }
        let server = match certificates.server_config(&app.config)? {
            Some(tls) => server.listen_rustls_0_23(listener, tls)?,
            None => server.listen(listener)?,
        };
        let status = scrape::Status {
            current: current.clone(),
            certificates: certificates.clone(),
            is_config_current: reloader.is_current(),
        };
        let scraping =
            self.metrics_listener.map(|listener| scrape::serve(listener, status)).transpose()?;
        // An app is let go once it is superseded and its calls have ended.
        drop(app);
        let background = async {
            tokio::join!(
                reloader.run(),
                chores::run(&current),
                acme::keep_certified(&current, &certificates),
                OptionFuture::from(scraping)
            )
        };
        tokio::select! {
            result = server.run() => result?,
            _ = background => {}
        }

        // Each call holds a receiver until it has been recorded.
        _ = tokio::time::timeout(BRIEFLY, stopping.closed()).await;
        let app = current.borrow().clone();
        drop(stop_writer);
        let last_spans = app.telemetry.tracer.as_ref().map(|tracer| tracer.export(&app.outbound));
        let (written, ..) = tokio::join!(
            writer,
            join_all(app.routes.iter().map(|route| route.backend.stop())),
            tokio::time::timeout(BRIEFLY, OptionFuture::from(last_spans)),
        );
        let parting = async {
            app.access.note_uses().await;
            if let Err(error) = app.quotas.release_idle(Time(i64::MAX)).await {
                tracing::warn!(%error, "cannot hand back the unspent calls of quotas");
            }
            app.store.close().await;
        };
        _ = tokio::time::timeout(PARTING, parting).await;
        written?.context("the end of the audit trail could not be written")
    }
}

/// Whether a gateway runs on the keys in this `data_dir`.
pub fn is_running(config: &Config) -> bool {
    File::open(config.data_dir.join(SERVING)).is_ok_and(|file| file.try_lock().is_err())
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
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        tokio::net::TcpSocket::new_v4()
    } else {
        tokio::net::TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    // Each connection inherits it, and actix-web has no such limit of its own.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(WRITE_TIMEOUT))?;
    socket.bind(address)?;
    socket.listen(4096)?.into_std()
}
