//! Moves events from memory to the store and to `audit.output`, and keeps the trail within bounds.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use super::{Class, Trail};
use crate::{
    config::Config,
    model::Time,
    store::{Block, Store, StoreError},
};

const WRITE_INTERVAL: Duration = Duration::from_millis(250);
const USAGE_INTERVAL: Duration = Duration::from_secs(1);
const INDEX_INTERVAL: Duration = Duration::from_secs(10);
const TRIM_INTERVAL: Duration = Duration::from_secs(60);

pub struct Writer {
    config: Arc<Config>,
    store: Store,
    trail: Arc<Trail>,
    /// Taken from the trail and not yet in the store.
    batch: Vec<Block>,
    untrimmed: [usize; Class::ALL.len()],
    trimmed_at: Option<Instant>,
    indexed_at: Option<Instant>,
    counted_at: Instant,
    output_failed: bool,
}

impl Writer {
    pub fn new(config: Arc<Config>, store: Store, trail: Arc<Trail>) -> Self {
        Self {
            config,
            store,
            trail,
            batch: Vec::new(),
            untrimmed: [0; _],
            trimmed_at: None,
            indexed_at: None,
            counted_at: Instant::now(),
            output_failed: false,
        }
    }

    /// Fails early if `audit.output` cannot be written.
    pub fn check_output(config: &Config) -> io::Result<()> {
        output(config, "")
    }

    /// Writes until `stop`, and then whatever is left.
    pub async fn run(
        mut self,
        current_config: impl Fn() -> Arc<Config>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), StoreError> {
        let mut stop = std::pin::pin!(stop);
        let mut failing = false;
        loop {
            tokio::select! {
                () = &mut stop => break,
                _ = tokio::time::timeout(WRITE_INTERVAL, self.trail.filling.notified()) => {}
            }
            self.config = current_config();
            let result = self.round().await;
            if let Some(error) = result.as_ref().err().filter(|_| !failing) {
                tracing::error!(%error, "cannot write the audit trail; holding it in memory");
            }
            failing = result.is_err();
        }
        // Twice: a batch that failed earlier goes before what came after it.
        self.write().await?;
        self.write().await?;
        self.store_usage().await?;
        self.export().await
    }

    /// Stores what has been recorded. The running gateway sends it to `audit.output`, so that a
    /// command's events come out in the same place as its own.
    pub async fn write(&mut self) -> Result<(), StoreError> {
        if self.batch.is_empty() {
            self.batch = self.trail.take_blocks();
        }
        if !self.batch.is_empty() {
            self.store.add_audit_blocks(&self.batch, self.config.audit.output.is_none()).await?;
            self.trail.mark_written(&self.batch);
        }
        for block in self.batch.drain(..) {
            self.untrimmed[block.class as usize] += block.events.len();
        }
        Ok(())
    }

    async fn round(&mut self) -> Result<(), StoreError> {
        self.write().await?;
        match self.trail.dropped.swap(0, Relaxed) {
            0 => {}
            refusals => {
                tracing::warn!(refusals, "refusals went unrecorded while the store was away")
            }
        }
        self.export().await?;
        if self.counted_at.elapsed() >= USAGE_INTERVAL {
            self.store_usage().await?;
        }
        self.trim().await?;
        if self.indexed_at.is_none_or(|time| time.elapsed() >= INDEX_INTERVAL) {
            self.indexed_at = self.store.close_audit_chapters().await?.then(Instant::now);
        }
        Ok(())
    }

    /// They are only for charts, so those that the store does not take are lost.
    async fn store_usage(&mut self) -> Result<(), StoreError> {
        let mut usage = self.trail.take_usage();
        self.counted_at = Instant::now();
        usage.trim();
        match usage.calls {
            0 => Ok(()),
            _ => usage.store(&self.store, Time::now(), self.config.audit.max_age.get()).await,
        }
    }

    async fn export(&mut self) -> Result<(), StoreError> {
        while self.config.audit.output.is_some() {
            let Some((turn, blocks)) = self.store.unexported_audit_blocks().await? else { break };
            let config = self.config.clone();
            let writing =
                move || blocks.iter().try_for_each(|block| output(&config, &block.events));
            let result =
                tokio::task::spawn_blocking(writing).await.unwrap_or_else(|e| Err(e.into()));
            let failed_before = std::mem::replace(&mut self.output_failed, result.is_err());
            if let Err(error) = result {
                if !failed_before {
                    tracing::error!(%error, "cannot write to `audit.output`; will catch up from the store");
                }
                break;
            }
            self.store.mark_audit_blocks_exported(turn).await?;
        }
        Ok(())
    }

    async fn trim(&mut self) -> Result<(), StoreError> {
        let audit = &self.config.audit;
        let interval = TRIM_INTERVAL.min(audit.max_age.get());
        let is_due = self.trimmed_at.is_none_or(|time| time.elapsed() >= interval);
        for class in Class::ALL {
            // A tenth of the share is left for what comes in before the next trim.
            let share = class.share_of(audit.max_size.get());
            if is_due || self.untrimmed[class as usize] > share / 10 {
                let size = (share - share / 10) as i64;
                self.store
                    .trim_audit(class as i64, size, Time::now() - audit.max_age.get())
                    .await?;
                self.untrimmed[class as usize] = 0;
            }
        }
        if is_due {
            self.store.drop_empty_audit_chapters().await?;
            self.trimmed_at = Some(Instant::now());
        }
        Ok(())
    }
}

/// The file is opened each time, so that rotating it needs no signal.
fn output(config: &Config, lines: &str) -> io::Result<()> {
    let Some(file) = &config.audit.output else { return Ok(()) };
    if config.audit.writes_to_stdout() {
        return io::stdout().write_all(lines.as_bytes());
    }
    let mut options = OpenOptions::new();
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o640);
    let mut file = options.append(true).create(true).open(file)?;
    let length = file.metadata()?.len();
    // Half a line would spoil the one that is written after it.
    file.write_all(lines.as_bytes()).inspect_err(|_| _ = file.set_len(length))
}
