//! Relays a stream event by event, for as long as the caller may have it.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, future::LocalBoxFuture, stream};

use serde_json::json;
use tokio::sync::mpsc;

use super::{
    Exchange, Gateway, Refusal,
    filter::{self, Filtered},
};
use crate::{
    access::Caller,
    backend::{BackendError, Events},
    mcp::{
        Draft, meta,
        sse::{Event, HEARTBEAT},
    },
    model::{Outcome, Time},
};

/// Well below the 60 seconds after which common load balancers cut a quiet connection.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

/// actix-web takes this much of a body whether or not the client reads it.
const ALWAYS_PULLED: usize = 16 << 10;

/// Past [`ALWAYS_PULLED`] a client that stops reading would stop the relay, which then could not be
/// cut off. So from there it runs as a task; short answers are spared that.
enum Flow {
    /// With the bytes sent so far.
    Pulled(Box<Relay>, usize),
    Pushed(mpsc::Receiver<Bytes>),
}

struct Relay {
    exchange: Exchange,
    caller: Rc<Caller>,
    events: Events,
    cutoff: LocalBoxFuture<'static, Refusal>,
    has_begun: bool,
    is_over: bool,
}

/// Dropping the stream, as actix-web does when the client leaves, closes the server's connection.
pub fn relay(
    mut exchange: Exchange,
    caller: Rc<Caller>,
    events: Events,
) -> impl Stream<Item = Bytes> {
    if exchange.is_listening {
        exchange.outcome = Some(Outcome::Ok);
    }
    exchange.gateway.tally.iter().for_each(|tally| tally.add_streams(1));
    let cutoff =
        cutoff(exchange.gateway.clone(), caller.clone(), exchange.is_listening).boxed_local();
    let relay =
        Box::new(Relay { exchange, caller, events, cutoff, has_begun: false, is_over: false });
    stream::unfold(Flow::Pulled(relay, 0), async |flow| match flow {
        Flow::Pulled(mut relay, sent) => {
            let bytes = relay.step().await?;
            let sent = sent + bytes.len();
            Some((
                bytes,
                if sent < ALWAYS_PULLED {
                    Flow::Pulled(relay, sent)
                } else {
                    Flow::Pushed(relay.push())
                },
            ))
        }
        Flow::Pushed(mut chunks) => Some((chunks.recv().await?, Flow::Pushed(chunks))),
    })
}

async fn cutoff(gateway: Rc<Gateway>, caller: Rc<Caller>, is_listening: bool) -> Refusal {
    let token_life = caller.expires_at().since(Time::now());
    if !is_listening {
        // Clients refresh only after a 401, so a call may begin in its token's last second.
        return gateway
            .cutoff(&caller, token_life + gateway.route.server.timeout, || Refusal::TokenRanOut)
            .await;
    }
    let (mut stopping, mut superseded) =
        (gateway.stopping.clone(), gateway.route.is_superseded.subscribe());
    tokio::select! {
        refusal = gateway.cutoff(&caller, token_life, || Refusal::TokenRanOut) => refusal,
        _ = stopping.wait_for(|stopping| *stopping) => Refusal::Stopping,
        _ = superseded.wait_for(|superseded| *superseded) => Refusal::Reloaded,
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.exchange.gateway.tally.iter().for_each(|tally| tally.add_streams(-1));
    }
}

impl Relay {
    fn push(mut self: Box<Self>) -> mpsc::Receiver<Bytes> {
        let (sender, chunks) = mpsc::channel(1);
        actix_web::rt::spawn(async move {
            while let Some(bytes) = tokio::select! { biased; () = sender.closed() => None, bytes = self.step() => bytes }
            {
                let patience = self.exchange.gateway.route.server.timeout;
                tokio::select! {
                    biased;
                    sent = tokio::time::timeout(patience, sender.send(bytes)) => if sent.is_err() { break },
                    refusal = &mut self.cutoff, if !self.is_over => {
                        _ = self.last_words(refusal).map(|bytes| sender.try_send(bytes));
                        break;
                    }
                }
            }
        });
        chunks
    }

    /// The next bytes for the client; `None` at the end. Events that came together leave together.
    async fn step(&mut self) -> Option<Bytes> {
        if self.is_over {
            return None;
        }
        let first = self.next().await.unwrap_or_else(|refusal| self.last_words(*refusal))?;
        let mut burst = Vec::new();
        while !self.is_over
            && let Some(event) = self.events.already_read()
        {
            let passed = self.pass(event).await.unwrap_or_else(|refusal| self.last_words(*refusal));
            if burst.is_empty() {
                burst.extend_from_slice(&first);
            }
            burst.extend_from_slice(&passed.unwrap_or_default());
        }
        Some(if burst.is_empty() { first } else { burst.into() })
    }

    /// Only whole events leave here, so a heartbeat never lands inside one.
    async fn next(&mut self) -> Result<Option<Bytes>, Box<Refusal>> {
        loop {
            // Some proxies hold the headers back until the body begins.
            let has_begun = std::mem::replace(&mut self.has_begun, true);
            let quiet = async {
                if has_begun {
                    tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                }
            };
            let event = tokio::select! {
                biased;
                refusal = &mut self.cutoff => return Err(refusal.into()),
                event = self.events.next() => event.map_err(Refusal::Backend)?,
                () = quiet => return Ok(Some(HEARTBEAT)),
            };
            let Some(event) = event else {
                // Before 2026-07-28 a server may do this, and send the answer when the client resumes.
                if self.exchange.outcome.is_none() && self.exchange.rpc_id.is_some() {
                    self.exchange
                        .fail(Outcome::Cancelled, "the server ended the stream before the answer");
                }
                self.exchange.outcome.get_or_insert(Outcome::Ok);
                return Ok(None);
            };
            if let Some(bytes) = self.pass(event).await? {
                return Ok(Some(bytes));
            }
        }
    }

    /// What the client gets of an event, if anything.
    async fn pass(&mut self, event: Event) -> Result<Option<Bytes>, Box<Refusal>> {
        let gateway = self.exchange.gateway.clone();
        let filtered =
            filter::message(&gateway, &self.caller, &event.data(), &mut self.exchange).await?;
        match filtered {
            Filtered::Unchanged => Ok(Some(event.0)),
            Filtered::Edited(data) => Ok(Some(event.with_data(&data).0)),
            Filtered::Withheld => Ok(None),
            Filtered::Unreadable => {
                let unreadable = BackendError::Unreadable("an event is not a JSON-RPC message");
                Err(Refusal::Backend(unreadable).into())
            }
        }
    }

    /// A call that was cut gets an error, so that its client does not wait for ever. A listener
    /// gets none, as a plain end makes it reconnect; but a subscription is told of a shutdown.
    fn last_words(&mut self, refusal: Refusal) -> Option<Bytes> {
        self.is_over = true;
        let exchange = &mut self.exchange;
        let is_awaited =
            !exchange.is_listening && exchange.outcome.is_none() && exchange.rpc_id.is_some();
        if !is_awaited && !exchange.is_listening {
            return None;
        }
        let id = exchange.rpc_id.clone().filter(|_| matches!(refusal, Refusal::Stopping));
        let body = refusal.explain(exchange).body;
        if let Some(id) = id.map(|id| Draft::Raw(id.into())) {
            let mut end = Draft::result(id.clone(), json!({ "resultType": "complete" }));
            end.set(&["result", "_meta", meta::SUBSCRIPTION], id);
            return Some(Event::of(&end).0);
        }
        is_awaited.then(|| Event::message(&body).0)
    }
}
