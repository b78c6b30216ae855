//! What the gateway remembers of a client with a handshake, between its requests.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

use super::Source;
use crate::{
    backend::{
        BackendError, Behalf, Profile,
        link::{Ask, Inbox, Incoming, Interest, Link, Listening, Post, mailbox},
        profile::{Crossing, lacking_for},
        tenant::Need,
    },
    mcp::{Draft, LogLevel},
};

pub struct Session {
    pub profile: Profile,
    pub crossing: Arc<Crossing>,
    /// The `clientInfo` of the profile, as each stateless request repeats it.
    pub info: Draft,
    pub state: Mutex<State>,
    listening: tokio::sync::Mutex<Option<Listening>>,
}

#[derive(Default)]
pub struct State {
    pub has_ended: bool,
    /// `None` until the client chooses, and then it gets whatever the server sends.
    pub log_level: Option<LogLevel>,
    pub uris: BTreeSet<String>,
    /// The client's stream for what belongs to no call.
    stream: Option<Post>,
    /// Each call in flight by its id. Dropping the sender cancels it.
    calls: Vec<(Bytes, oneshot::Sender<()>)>,
    asks: HashMap<String, oneshot::Sender<Draft>>,
}

impl Session {
    pub fn new(profile: Profile, crossing: Arc<Crossing>) -> Self {
        Self {
            info: Draft::from(&profile.info),
            profile,
            crossing,
            state: Mutex::default(),
            listening: tokio::sync::Mutex::default(),
        }
    }

    pub fn introduce(&self) -> (String, Value) {
        (self.profile.revision.clone(), self.profile.info.clone())
    }

    pub fn need<'a>(
        &'a self,
        behalf: &'a Behalf<'a>,
        introduce: &'a dyn Fn() -> (String, Value),
    ) -> Need<'a> {
        Need { behalf, session: Some(self.profile.id), crossing: &self.crossing, introduce }
    }

    pub fn is_in_use(&self) -> bool {
        let state = self.state.lock();
        state.stream.as_ref().is_some_and(Post::is_open)
            || state.calls.iter().any(|(_, call)| !call.is_closed())
    }

    pub async fn end(&self) {
        *self.state.lock() = State { has_ended: true, ..State::default() };
        *self.listening.lock().await = None;
    }

    /// Resolves when the client cancels the call, or ends the session.
    pub fn begin_call(&self, id: Bytes) -> oneshot::Receiver<()> {
        let (sender, cancelled) = oneshot::channel();
        let calls = &mut self.state.lock().calls;
        calls.retain(|(_, call)| !call.is_closed());
        calls.push((id, sender));
        cancelled
    }

    /// Some clients give concurrent calls one id, and then nothing says which is meant.
    pub fn cancel(&self, id: &[u8]) {
        let calls = &mut self.state.lock().calls;
        calls.retain(|(_, call)| !call.is_closed());
        if calls.iter().filter(|(other, _)| other == id).count() == 1 {
            calls.retain(|(other, _)| other != id);
        }
    }

    /// The request to send to the client. Only this session's response is taken for it.
    pub fn put(&self, Ask { id, mut request, reply }: Ask) -> Draft {
        request.set(&["jsonrpc"], "2.0");
        request.set(&["id"], id.as_str());
        let asks = &mut self.state.lock().asks;
        asks.retain(|_, reply| !reply.is_closed());
        asks.insert(id, reply);
        request
    }

    pub fn take_response(&self, mut response: Draft) {
        let reply = response.text(&["id"]).and_then(|id| self.state.lock().asks.remove(&*id));
        if let Some(reply) = reply {
            _ = reply.send(response);
        }
    }

    /// What of a server's message goes on to the client, apart from an answer.
    pub fn pass(&self, incoming: Incoming) -> Result<Option<Draft>, BackendError> {
        Ok(match incoming {
            Incoming::Notice(mut notice) => {
                let level = self.state.lock().log_level.or(Some(LogLevel::Debug));
                (!LogLevel::mutes(level, &mut notice)).then_some(notice)
            }
            // Dropping it declines it.
            Incoming::Ask(mut ask) => lacking_for(&self.crossing.askable, &mut ask.request)
                .is_none()
                .then(|| self.put(ask)),
            Incoming::Answer(answer) => Some(answer),
            Incoming::Failed(error) => return Err(error),
        })
    }

    /// Opens the stream for what belongs to no call, in place of any earlier one.
    pub(super) async fn open_stream(self: &Arc<Self>) -> impl Source + use<> {
        let (post, inbox) = mailbox();
        self.state.lock().stream = Some(post);
        *self.listening.lock().await = None;
        Standing { session: Arc::downgrade(self), inbox }
    }

    /// Makes sure that the session hears from `link`, which may be a new one since a restart.
    pub async fn follow(&self, link: &Arc<Link>, holds_link: bool) -> Result<(), BackendError> {
        let (level, is_interested) = {
            let state = self.state.lock();
            (
                state.log_level,
                state.stream.as_ref().is_some_and(Post::is_open) || !state.uris.is_empty(),
            )
        };
        link.hear(level).await?;
        let follows = |listening: &Listening| Arc::ptr_eq(&listening.link, link);
        if is_interested && !self.listening.lock().await.as_ref().is_some_and(follows) {
            Box::pin(self.listen(link, holds_link)).await?;
        }
        Ok(())
    }

    /// Listens anew for what the session wants. Returns the server's refusal of a resource, if any.
    pub async fn listen(
        &self,
        link: &Arc<Link>,
        holds_link: bool,
    ) -> Result<Option<Draft>, BackendError> {
        let mut listening = self.listening.lock().await;
        let (post, uris) = {
            let state = self.state.lock();
            (state.stream.clone().unwrap_or_else(|| mailbox().0), state.uris.clone())
        };
        let holds_link = holds_link || !uris.is_empty();
        let interest = Interest { lists: [true; 3], uris, takes_the_rest: true, holds_link };
        Ok(listening.insert(link.listen(post, interest).await?).refusal.take())
    }
}

struct Standing {
    /// A stream does not keep its session, which ends it by going.
    session: std::sync::Weak<Session>,
    inbox: Inbox,
}

impl Source for Standing {
    /// It ends with the link. The client then opens it again, and so a new link.
    async fn next(&mut self) -> Result<Option<Draft>, BackendError> {
        while let Some((incoming, session)) = self.inbox.next().await.zip(self.session.upgrade()) {
            match session.pass(incoming) {
                Ok(None) => {}
                passed => return Ok(passed.unwrap_or_default()),
            }
        }
        Ok(None)
    }
}
