//! The audit trail. Recording appends to a buffer of the calling thread, and one task writes the
//! buffers to the store. When that task falls behind, callers wait rather than go unrecorded.

mod block;
mod query;
mod redact;
mod table;
mod usage;
mod writer;

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use block::Class;
use block::Draft;
pub use query::{Follower, Query};
pub use redact::Redactor;
pub use table::csv;
pub use usage::{Counts, Usage, Window};
pub use writer::Writer;

use crate::{
    model::{Event, Kind, Outcome},
    store::Block,
};

const LANES: usize = 32;
const LARGEST_BLOCK: usize = 128 << 10;
/// Unwritten bytes of one class at which the writer is woken, and at which callers wait for it.
const WAKE_AT: usize = 512 << 10;
const WAIT_AT: usize = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Trail {
    block_size: usize,
    lanes: [Lane; LANES],
    finished: Mutex<Vec<Block>>,
    unwritten: [AtomicUsize; Class::ALL.len()],
    dropped: AtomicUsize,
    filling: Notify,
    written: Notify,
}

/// On a cache line of its own, since each worker thread has one.
#[derive(Default)]
#[repr(align(128))]
struct Lane(Mutex<([Draft; Class::ALL.len()], Usage)>);

impl Trail {
    /// A trail that is kept to `max_size`. Blocks are deleted whole, so a small one has small blocks.
    pub fn new(max_size: usize) -> Self {
        Self { block_size: LARGEST_BLOCK.min(max_size / 100), ..Self::default() }
    }

    /// Waits until the trail can take more of `class`. False if the store stays behind for too long.
    pub async fn room(&self, class: Class) -> bool {
        let has_room = || self.unwritten[class as usize].load(Relaxed) < WAIT_AT;
        let caught_up = async {
            loop {
                let written = self.written.notified();
                if has_room() {
                    return;
                }
                written.await;
            }
        };
        has_room() || Box::pin(tokio::time::timeout(LONGEST_WAIT, caught_up)).await.is_ok()
    }

    pub async fn record(&self, event: &Event<'_>) {
        self.room(Class::of(event)).await;
        self.push(event);
    }

    /// Records at once, for those who have waited for [`Self::room`].
    pub fn push(&self, event: &Event<'_>) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static LANE: usize = THREADS.fetch_add(1, Relaxed) % LANES);

        let class = Class::of(event);
        let unwritten = &self.unwritten[class as usize];
        // Without a store nothing is done, but refusals go on, and memory is finite.
        if event.outcome != Outcome::Ok
            && class != Class::Acts
            && unwritten.load(Relaxed) > 4 * WAIT_AT
        {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        let (drafts, usage) = &mut *self.lanes[LANE.with(|lane| *lane)].0.lock();
        if event.kind == Kind::Call {
            usage.count(event);
        }
        let draft = &mut drafts[class as usize];
        let size = draft.push(event);
        let before = unwritten.fetch_add(size, Relaxed);
        if draft.size() >= self.block_size {
            self.finished.lock().extend(draft.finish(class));
            if before >= WAKE_AT {
                self.filling.notify_one();
            }
        }
    }

    fn take_blocks(&self) -> Vec<Block> {
        for lane in &self.lanes {
            let (drafts, _) = &mut *lane.0.lock();
            self.finished
                .lock()
                .extend(Class::ALL.into_iter().filter_map(|c| drafts[c as usize].finish(c)));
        }
        std::mem::take(&mut self.finished.lock())
    }

    fn take_usage(&self) -> Usage {
        let mut all = Usage::default();
        for lane in &self.lanes {
            let usage = std::mem::take(&mut lane.0.lock().1);
            all.add(&usage);
        }
        all
    }

    fn mark_written(&self, blocks: &[Block]) {
        for block in blocks {
            self.unwritten[block.class as usize].fetch_sub(block.events.len(), Relaxed);
        }
        self.written.notify_waiters();
    }
}
