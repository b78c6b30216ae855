//! Whom each message of a server is for.
//!
//! Over stdio and HTTP+SSE nothing ties a server's request or log message to a call. All calls on a
//! link are one user's, so the newest is as good a guess as any. On a shared process they are not,
//! and there such messages go to nobody.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;
use tokio::sync::oneshot;

use super::{ASK_LIFETIME, Ask, Incoming, Interest, Link, State};
use crate::{
    backend::{BackendError, Catalogue, profile::lacking_for},
    mcp::{Draft, Era, Method, era::CHANGING_LISTS, error, meta},
};

const MAX_OPEN_ASKS: usize = 256;

impl Link {
    /// Passes a message on, and says whether it is one. `origin` is the call whose stream it came on.
    pub(super) fn receive(self: &Arc<Self>, bytes: &Bytes, origin: Option<u64>) -> bool {
        let Ok(mut message) = Draft::parse(bytes) else { return false };
        if !message.has(&["jsonrpc"]) {
            return false;
        }
        match (message.text(&["method"]).map(String::from), message.has(&["id"])) {
            (Some(method), true) => self.receive_request(&method, message, origin),
            (Some(method), false) => self.receive_notice(&method, message, origin),
            (None, _) => {
                if let Some(number) = origin.or_else(|| message.number(&["id"])) {
                    self.conclude(number, Incoming::Answer(message));
                }
            }
        }
        true
    }

    /// Fails the call that an overlong line answers. SDKs put the id first or last.
    pub(super) fn receive_too_long(&self, start: &[u8], end: &[u8]) {
        let bare = |bytes| String::from_utf8_lossy(bytes).replace(char::is_whitespace, "");
        let (start, end) = (
            bare(start).replace(r#""jsonrpc":"2.0","#, ""),
            bare(end).replace(r#","jsonrpc":"2.0""#, ""),
        );
        let first = start
            .strip_prefix(r#"{"id":"#)
            .and_then(|rest| rest.split_once(r#","result""#))
            .map(|(id, _)| id);
        let last = || end.strip_suffix('}')?.rsplit_once(r#","id":"#).map(|(_, id)| id);
        if let Some(Ok(number)) = first.or_else(last).map(str::parse) {
            self.conclude(number, Incoming::Failed(BackendError::TooLarge));
        }
    }

    fn conclude(&self, number: u64, last: Incoming) {
        if let Some(call) = self.state.lock().calls.remove(&number) {
            call.post.send(last);
        }
    }

    fn receive_notice(&self, method: &str, mut notice: Draft, origin: Option<u64>) {
        let about_a_call = match method {
            "notifications/progress" => Some(notice.number(&["params", "progressToken"])),
            _ => notice.number(&["params", "_meta", meta::SUBSCRIPTION]).map(Some),
        };
        if method == Method::Cancelled.name() && !self.translate_cancellation(&mut notice) {
            return;
        }
        let state = self.state.lock();
        let list = CHANGING_LISTS.iter().position(|(_, changed, _)| *changed == method);
        list.and_then(|list| self.catalogues.get(list)).into_iter().for_each(Catalogue::expire);
        let uri = notice
            .text(&["params", "uri"])
            .filter(|_| method == "notifications/resources/updated")
            .map(String::from);
        let call = match about_a_call {
            Some(number) => number.and_then(|number| state.calls.get(&number)),
            None if list.is_some() || uri.is_some() => {
                return state.broadcast(&notice, |interest| {
                    list.is_some_and(|list| interest.lists[list])
                        || uri.as_ref().is_some_and(|uri| interest.covers(uri))
                });
            }
            None if self.is_shared() => return,
            None => {
                let newest = || state.calls.values().rev().find(|call| call.takes_asks);
                let call = origin.and_then(|number| state.calls.get(&number)).or_else(newest);
                if call.is_none() {
                    return state.broadcast(&notice, |interest| interest.takes_the_rest);
                }
                call
            }
        };
        call.into_iter().for_each(|call| call.post.send(Incoming::Notice(notice.clone())));
    }

    /// Returns whether the notice is for a client: a stateless server cancels only its listens.
    fn translate_cancellation(&self, notice: &mut Draft) -> bool {
        let path = ["params", "requestId"];
        if self.greeting.get().is_some_and(|greeting| greeting.era == Era::Stateless) {
            let ended = BackendError::Interrupted("it ended the subscription".into());
            notice
                .number(&path)
                .into_iter()
                .for_each(|number| self.conclude(number, Incoming::Failed(ended.clone())));
            return false;
        }
        notice.get(&path).map(|id| *id = self.ask_id(id).as_str().into()).is_some()
    }

    fn receive_request(self: &Arc<Self>, method: &str, mut request: Draft, origin: Option<u64>) {
        let Some(id) = request.take(&["id"]) else { return };
        let (reply, replied) = oneshot::channel();
        let mut state = self.state.lock();
        if state.open_asks >= MAX_OPEN_ASKS {
            return;
        }
        state.open_asks += 1;
        let mut asked_call = None;
        if method == Method::Ping.name() {
            _ = reply.send(Draft::result(id.clone(), json!({})));
        } else if !self.is_shared() && lacking_for(&self.declared, &mut request).is_none() {
            asked_call = state.put(
                Ask { id: self.ask_id(&id), request, reply },
                origin,
                method == "roots/list",
            );
        }
        drop(state);

        let link = self.clone();
        self.spawn(async move {
            let response =
                tokio::time::timeout(ASK_LIFETIME, replied).await.ok().and_then(Result::ok);
            let declined = || {
                Draft::error(
                    id.clone(),
                    error::METHOD_NOT_FOUND,
                    "No client can answer this request",
                )
            };
            let mut response = response.unwrap_or_else(declined);
            response.set(&["id"], id);
            if let Some(number) = asked_call {
                link.state.lock().calls.entry(number).and_modify(|call| call.open_asks -= 1);
            }
            _ = link.notify(response).await;
            link.state.lock().open_asks -= 1;
        });
    }

    fn ask_id(&self, server_id: &Draft) -> String {
        format!("{}-{}", self.id, const_hex::encode(server_id.bytes()))
    }
}

impl State {
    fn broadcast(&self, notice: &Draft, wants: impl Fn(&Interest) -> bool) {
        for (post, _) in self.listeners.values().filter(|(_, interest)| wants(interest)) {
            post.send(Incoming::Notice(notice.clone()));
        }
    }

    /// Finds a client for `ask`, and returns the number of the call that carries it.
    fn put(&mut self, ask: Ask, origin: Option<u64>, may_wait: bool) -> Option<u64> {
        let takers = self.calls.iter().rev().filter(|(_, call)| call.takes_asks);
        let number = origin
            .or_else(|| takers.min_by_key(|(_, call)| call.open_asks).map(|(number, _)| *number));
        let mut listeners = self.listeners.values().rev();
        if let Some(call) = number.and_then(|number| self.calls.get_mut(&number)) {
            call.open_asks += 1;
            call.post.send(Incoming::Ask(ask));
            return number;
        } else if let Some((post, _)) =
            listeners.find(|(post, interest)| interest.takes_the_rest && post.is_open())
        {
            post.send(Incoming::Ask(ask));
        } else if may_wait {
            self.backlog.push(ask);
        }
        None
    }
}
