//! How a server's messages get to one client. Posting never waits, so a client that does not read
//! holds up nobody else; it loses notifications instead.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::{mpsc, oneshot};

use crate::{backend::BackendError, mcp::Draft};

/// The bytes of notifications that may wait for one client.
const MAX_WAITING: usize = 4 << 20;

pub enum Incoming {
    Notice(Draft),
    Ask(Ask),
    Answer(Draft),
    Failed(BackendError),
}

/// A request from the server to a client. Dropping it declines.
pub struct Ask {
    /// Unique, and unrelated to the id of any client's request.
    pub id: String,
    pub request: Draft,
    /// Takes the response, whatever its id.
    pub reply: oneshot::Sender<Draft>,
}

#[derive(Clone)]
pub struct Post {
    sender: mpsc::UnboundedSender<(Incoming, usize)>,
    waiting: Arc<AtomicUsize>,
}

pub struct Inbox {
    receiver: mpsc::UnboundedReceiver<(Incoming, usize)>,
    waiting: Arc<AtomicUsize>,
}

pub fn mailbox() -> (Post, Inbox) {
    let ((sender, receiver), waiting) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
    (Post { sender, waiting: waiting.clone() }, Inbox { receiver, waiting })
}

impl Post {
    pub fn send(&self, incoming: Incoming) {
        let size = match &incoming {
            Incoming::Notice(_) if self.waiting.load(Relaxed) > MAX_WAITING => return,
            Incoming::Notice(notice) => notice.length(),
            _ => 0,
        };
        self.waiting.fetch_add(size, Relaxed);
        _ = self.sender.send((incoming, size));
    }

    pub fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    pub async fn closed(&self) {
        self.sender.closed().await;
    }
}

impl Inbox {
    /// `None` once nobody can post any more.
    pub async fn next(&mut self) -> Option<Incoming> {
        let (incoming, size) = self.receiver.recv().await?;
        self.waiting.fetch_sub(size, Relaxed);
        Some(incoming)
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }
}
