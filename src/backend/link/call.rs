//! One request on a link, from its sending to its answer.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::json;
use tokio::time::Instant;

use super::{Inbox, Incoming, Link, Pending, mailbox, streamable::Stream, wire::Wire};
use crate::{
    backend::BackendError,
    mcp::{Draft, Era, Method, meta},
    outbound::Pool,
};

const PROGRESS_TOKEN: [&str; 3] = ["params", "_meta", "progressToken"];

/// Dropping it before its answer cancels the request.
pub struct Call {
    link: Arc<Link>,
    number: u64,
    began: Instant,
    inbox: Inbox,
    /// The call's own stream, over Streamable HTTP.
    stream: Option<Box<Stream>>,
    /// What the client knows it by.
    id: Draft,
    progress_token: Option<Draft>,
}

impl Link {
    /// Sends `request`. `takes_asks` if the server's own requests can be put to this call's client.
    pub async fn call(
        self: &Arc<Self>,
        pool: &Pool,
        mut request: Draft,
        headers: HeaderMap,
        takes_asks: bool,
    ) -> Result<Call, BackendError> {
        let (post, inbox) = mailbox();
        let number = {
            let mut state = self.state.lock();
            let number = state.next_number()?;
            if takes_asks {
                state.backlog.drain(..).for_each(|ask| post.send(Incoming::Ask(ask)));
            }
            state.calls.insert(number, Pending { post, takes_asks, open_asks: 0 });
            number
        };
        let own_id = Draft::from(number);
        let mut call = Call {
            id: request.get(&["id"]).map_or_else(|| own_id.clone(), |id| id.clone()),
            progress_token: request.swap(&PROGRESS_TOKEN, own_id.clone()),
            link: self.clone(),
            stream: None,
            began: Instant::now(),
            number,
            inbox,
        };
        request.set(&["id"], own_id);
        let sent = self.transmit(pool, &mut request, headers, Some(number)).await;
        call.stream = sent.inspect_err(|_| _ = self.finish(number))?;
        Ok(call)
    }

    /// A process that answers nothing at all would otherwise be kept for as long as people try it.
    async fn retire_if_wedged(self: Arc<Self>) {
        let method = if self.era() == Era::Handshake { Method::Ping } else { Method::Discover };
        // Less than a call takes to come here, so that this one does not.
        let patience = self.server.timeout / 3;
        if tokio::time::timeout(patience, self.ask(method, json!({}))).await.is_err() {
            tracing::warn!(
                server = self.server.name,
                "the program no longer answers; replacing it"
            );
            self.retire();
        }
    }

    /// Forgets a call, and says whether it was still waiting for its answer.
    fn finish(&self, number: u64) -> bool {
        let mut state = self.state.lock();
        let was_waiting = state.calls.remove(&number).is_some();
        state.used_at = Instant::now();
        if state.is_retired {
            drop(state);
            self.retire();
        }
        was_waiting
    }
}

impl Call {
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// Goes on as the answer to another request of the client.
    pub fn continue_as(&mut self, request: &mut Draft) {
        self.id = request.take(&["id"]).unwrap_or(Draft::literal("null"));
        self.progress_token = request.take(&PROGRESS_TOKEN);
    }

    pub fn id(&self) -> Draft {
        self.id.clone()
    }

    /// Whether [`Self::next`] has something already.
    pub fn has_more(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// The next message about this call, under the client's own ids. Safe to cancel.
    pub async fn next(&mut self) -> Incoming {
        loop {
            let incoming = match &mut self.stream {
                None => self.inbox.next().await,
                Some(stream) => tokio::select! {
                    biased;
                    incoming = self.inbox.next() => incoming,
                    read = stream.read(&self.link, self.number) => match read {
                        Ok(()) => continue,
                        Err(error) => Some(Incoming::Failed(error)),
                    },
                },
            };
            let ended = || Incoming::Failed(BackendError::Unreadable("it had already answered"));
            match incoming.unwrap_or_else(ended) {
                Incoming::Answer(mut answer) => {
                    answer.set(&["id"], self.id());
                    return Incoming::Answer(answer);
                }
                Incoming::Notice(mut notice) => {
                    notice.swap(&["params", "_meta", meta::SUBSCRIPTION], self.id());
                    match (notice.get(&["params", "progressToken"]), &self.progress_token) {
                        (Some(token), Some(own)) => *token = own.clone(),
                        (Some(_), None) => continue,
                        (None, _) => {}
                    }
                    return Incoming::Notice(notice);
                }
                other => return other,
            }
        }
    }

    /// The response alone.
    pub async fn answer(mut self) -> Result<Draft, BackendError> {
        loop {
            match self.next().await {
                Incoming::Answer(answer) => return Ok(answer),
                Incoming::Failed(error) => return Err(error),
                Incoming::Notice(_) | Incoming::Ask(_) => {}
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let link = &self.link;
        if !link.finish(self.number) {
            self.stream.take().into_iter().for_each(|stream| stream.drain(link));
            return;
        }
        // A handshake cannot be cancelled, and without one, closing the connection says it all.
        let era = link.greeting.get().map(|greeting| greeting.era);
        if era == Some(Era::Handshake) || era.is_some() && matches!(link.wire, Wire::Pipe(_)) {
            let params =
                json!({ "requestId": self.number, "reason": "the client is no longer waiting" });
            let (sender, notice) = (link.clone(), Draft::message(Method::Cancelled.name(), params));
            link.spawn(async move { _ = sender.notify(notice).await });
        }
        if era.is_some()
            && matches!(link.wire, Wire::Pipe(_))
            && self.began.elapsed() >= link.server.timeout / 2
        {
            link.spawn(link.clone().retire_if_wedged());
        }
    }
}
