//! Rates that replicas share through Redis, in one round trip for each call. While Redis is away,
//! no call waits for it and each replica counts by itself.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Client, RedisError, RedisResult, Script, TlsCertificates,
    aio::MultiplexedConnection,
};
use tokio::sync::OnceCell;

use super::Rate;
use crate::{config::Config, model::Digest};

const TIMEOUT: Duration = Duration::from_millis(750);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Redis {
    client: Client,
    script: Script,
    /// Keeps apart the gateways that share one Redis.
    prefix: String,
    /// Goes up at each change, and is odd while Redis works.
    phase: AtomicU64,
}

/// One rate to charge.
pub struct Draw<'a> {
    pub rate: &'a Rate,
    pub key: Digest,
    pub mode: Mode,
}

/// As the script numbers them.
#[derive(Clone, Copy)]
pub enum Mode {
    Observe,
    Enforce,
    Look,
}

impl Redis {
    /// Connects to nothing yet.
    pub fn new(config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(written) = &config.redis else { return Ok(None) };
        let url = config.source.secret(written, 1)?;
        let client = match config.ca_file().filter(|_| url.expose().starts_with("rediss:")) {
            // It would take these instead of the system's, and not besides them.
            Some(file) => {
                let root_cert = Some(crate::outbound::certificates::with_native(&file)?);
                Client::build_with_tls(
                    url.expose(),
                    TlsCertificates { client_tls: None, root_cert },
                )
            }
            None => Client::open(url.expose()),
        };
        let wrong =
            r#"`redis` is a URL such as "redis://127.0.0.1" or "rediss://:password@host:6380""#;
        Ok(Some(Self {
            client: client.map_err(|_| config.source.error(written, wrong))?,
            script: Script::new(include_str!("shared.lua")),
            prefix: format!("mcpgate:{{{:.8}}}:", Digest::of(config.site.issuer()).as_str()),
            phase: AtomicU64::new(1),
        }))
    }

    pub fn is_up(&self) -> bool {
        self.phase.load(Relaxed) % 2 == 1
    }

    /// Charges a budget that nobody uses, since a Redis that only answers may still refuse writes.
    pub async fn probe(&self) -> RedisResult<()> {
        self.probe_on(&mut self.connect().await?).await
    }

    /// Notices that Redis is gone or back, for as long as the gateway runs.
    pub async fn watch(&self) {
        let mut kept = None;
        loop {
            let phase = self.phase.load(Relaxed);
            let probing = async {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => self.connect().await?,
                };
                self.probe_on(&mut connection).await.map(|()| connection)
            };
            match probing.await {
                Ok(connection) => {
                    kept = Some(connection);
                    if phase.is_multiple_of(2) && self.leave(phase) {
                        tracing::info!("Redis is back; rates are shared again");
                    }
                }
                Err(error) => self.fail(phase, &error),
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    async fn probe_on(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        let mut invocation = self.script.key(format!("{}probe", self.prefix));
        invocation.arg((1, u32::MAX, 0)).invoke_async(connection).await
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let timeouts = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT * 2))
            .set_response_timeout(Some(TIMEOUT));
        self.client.get_multiplexed_async_connection_with_config(&timeouts).await
    }

    fn fail(&self, phase: u64, error: &RedisError) {
        if phase % 2 == 1 && self.leave(phase) {
            tracing::warn!(%error, "Redis is unreachable; each replica limits rates by itself until it is back");
        }
    }

    fn leave(&self, phase: u64) -> bool {
        self.phase.compare_exchange(phase, phase + 1, Relaxed, Relaxed).is_ok()
    }
}

/// One worker thread's connection to Redis.
pub struct SharedRates {
    redis: Arc<Redis>,
    /// With the phase that it is from: one that has seen an outage is not used again.
    connection: RefCell<(u64, Rc<OnceCell<RedisResult<MultiplexedConnection>>>)>,
}

impl SharedRates {
    pub fn new(redis: Arc<Redis>) -> Self {
        Self { redis, connection: RefCell::default() }
    }

    pub(super) fn is_up(&self) -> bool {
        self.redis.is_up()
    }

    /// What [`Rate::take`] would say of each, up to the first enforced refusal. `None` if Redis failed.
    pub(super) async fn take(&self, draws: &[Draw<'_>]) -> Option<Vec<Result<u32, Duration>>> {
        let (redis, phase) = (&self.redis, self.redis.phase.load(Relaxed));
        let mut invocation = redis.script.prepare_invoke();
        for Draw { rate, key, mode } in draws {
            invocation.key([&redis.prefix, key.as_str()].concat());
            invocation.arg((rate.interval.as_secs_f64() * 1e6, rate.burst.get(), *mode as u8));
        }
        let attempt = async || invocation.invoke_async(&mut self.connection(phase).await?).await;
        let used = self.connection.borrow().1.clone();
        let readings: RedisResult<Vec<i64>> = match attempt().await {
            // Redis or a NAT may have closed it while it was idle, which is no outage.
            Err(error) if error.is_connection_dropped() => {
                if Rc::ptr_eq(&used, &self.connection.borrow().1) {
                    self.connection.replace((phase, Rc::default()));
                }
                Box::pin(attempt()).await
            }
            readings => readings,
        };
        let read = |reading: i64| {
            u32::try_from(reading).map_err(|_| Duration::from_micros(reading.unsigned_abs()))
        };
        Some(
            readings
                .inspect_err(|error| redis.fail(phase, error))
                .ok()?
                .into_iter()
                .map(read)
                .collect(),
        )
    }

    async fn connection(&self, phase: u64) -> RedisResult<MultiplexedConnection> {
        if self.connection.borrow().0 != phase {
            self.connection.replace((phase, Rc::default()));
        }
        let cell = self.connection.borrow().1.clone();
        cell.get_or_init(|| Box::pin(self.redis.connect())).await.clone()
    }
}
