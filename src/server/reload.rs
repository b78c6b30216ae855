//! Taking up a changed config. It is applied whole or not at all.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    time::Instant,
};

use super::tls::{Certificates, own_certificate};
use crate::{
    app::{App, Current},
    audit::Writer,
    config::{Config, Startup},
    model::{Event, Kind, Outcome, RequestId, Time},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// What failed may have lacked a file that is not watched yet, or the store.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub type Loader = Box<dyn Fn() -> anyhow::Result<Config>>;
/// Polled rather than notified, since that follows symbolic links however they are swapped.
type Stamps = BTreeMap<PathBuf, Option<[i64; 4]>>;

pub struct Reloader {
    load: Loader,
    startup: Startup,
    app: watch::Sender<Arc<App>>,
    certificates: Arc<Certificates>,
    hang_ups: Signal,
    /// The files as they were when they were last read.
    stamps: Stamps,
    failure: Option<(String, Instant)>,
    is_current: Arc<AtomicBool>,
}

impl Reloader {
    pub fn new(
        load: Loader,
        app: &Arc<App>,
        certificates: Arc<Certificates>,
    ) -> std::io::Result<Self> {
        Ok(Self {
            startup: Startup::of(&app.config),
            app: watch::Sender::new(app.clone()),
            hang_ups: signal(SignalKind::hangup())?,
            stamps: stamps(app.config.files()),
            failure: None,
            is_current: Arc::new(true.into()),
            load,
            certificates,
        })
    }

    pub fn current(&self) -> Current {
        self.app.subscribe()
    }

    /// Whether the gateway runs as its files say.
    pub fn is_current(&self) -> Arc<AtomicBool> {
        self.is_current.clone()
    }

    pub async fn run(mut self) {
        let mut last_seen = self.stamps.clone();
        loop {
            let is_told = tokio::time::timeout(POLL_INTERVAL, self.hang_ups.recv()).await.is_ok();
            let seen = stamps(self.stamps.keys().cloned());
            // A file that is still being written may be valid and lack its last rules.
            let has_settled = std::mem::replace(&mut last_seen, seen.clone()) == seen;
            let is_news = is_told || has_settled && seen != self.stamps;
            let is_due = self.failure.as_ref().is_some_and(|(_, at)| at.elapsed() > RETRY_INTERVAL);
            if is_news || has_settled && is_due {
                self.stamps = seen;
                let outcome = self.reload().await;
                self.report(outcome, is_news);
            }
        }
    }

    /// Returns the settings that have changed and need a restart.
    async fn reload(&mut self) -> anyhow::Result<Vec<&'static str>> {
        let (running, mut config) = (self.app.borrow().clone(), (self.load)()?);
        let held = self.startup.hold(&mut config, &running.config);
        let mut stamps = stamps(config.files());
        stamps
            .iter_mut()
            .for_each(|(path, stamp)| *stamp = *self.stamps.get(path).unwrap_or(stamp));
        let certificate = own_certificate(&config)?;
        Writer::check_output(&config).context("cannot write to `audit.output`")?;
        let app = App::open(config, Some(&running)).await?;
        app.config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        certificate.into_iter().for_each(|certificate| self.certificates.set(certificate));
        self.stamps = stamps;
        self.app.send_replace(Arc::new(app));
        Ok(held)
    }

    fn report(&mut self, outcome: anyhow::Result<Vec<&str>>, is_news: bool) {
        self.is_current.store(outcome.as_ref().is_ok_and(Vec::is_empty), Relaxed);
        let mut event = Event {
            method: Some("reload".into()),
            ..Event::new(RequestId::new(Time::now()), Kind::Admin)
        };
        let earlier = self.failure.take().map(|(cause, _)| cause);
        match outcome.map_err(|error| format!("{error:#}")) {
            Ok(held) if held.is_empty() => tracing::info!("reloaded the config"),
            Ok(held) => {
                let reason = format!("a change of `{}` needs a restart", held.join("`, `"));
                tracing::warn!("reloaded the config, but {reason}");
                event.reason = Some(reason.into());
            }
            Err(cause) => {
                self.failure = Some((cause.clone(), Instant::now()));
                if !is_news && earlier.as_ref() == Some(&cause) {
                    return;
                }
                tracing::error!("the config stays as it was: {cause}");
                event.refuse(Outcome::Invalid, cause);
            }
        }
        self.app.borrow().trail.push(&event);
    }
}

fn stamps(files: impl IntoIterator<Item = PathBuf>) -> Stamps {
    let stamp = |path: &Path| {
        let file = path.metadata().ok()?;
        Some([file.ino().cast_signed(), file.len().cast_signed(), file.ctime(), file.ctime_nsec()])
    };
    files.into_iter().map(|path| (path.clone(), stamp(&path))).collect()
}
