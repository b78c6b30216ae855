//! Hearing of changes, in either era: by `resources/subscribe` and whatever the server sends, or
//! by `subscriptions/listen`.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Incoming, Link, Post};
use crate::{
    backend::BackendError,
    mcp::{Draft, Era, Greeting, Method, era::CHANGING_LISTS, meta},
};

const URIS: &str = "resourceSubscriptions";

#[derive(Clone, Default)]
pub struct Interest {
    /// In the order of [`CHANGING_LISTS`].
    pub lists: [bool; 3],
    pub uris: BTreeSet<String>,
    /// Log messages and requests that come while no call is in flight.
    pub takes_the_rest: bool,
    /// Whether the link must stay open for it. It is then told when the link ends.
    pub holds_link: bool,
}

impl Interest {
    /// From the filter of `subscriptions/listen`.
    pub fn of_filter(filter: &Value) -> Self {
        let uris = filter[URIS].as_array().into_iter().flatten().filter_map(Value::as_str);
        Self {
            lists: CHANGING_LISTS.map(|(.., name)| filter[name] == true),
            uris: uris.map(str::to_owned).collect(),
            takes_the_rest: false,
            holds_link: true,
        }
    }

    pub fn filter(&self) -> Value {
        let lists = CHANGING_LISTS.iter().zip(self.lists).filter(|(_, is_wanted)| *is_wanted);
        let uris = (!self.uris.is_empty()).then(|| (URIS, json!(self.uris)));
        lists.map(|((.., name), _)| (*name, json!(true))).chain(uris).collect()
    }

    /// A server may report on what lies below a resource.
    pub(super) fn covers(&self, uri: &str) -> bool {
        let mut parents = uri.match_indices('/').flat_map(|(at, _)| [&uri[..at], &uri[..=at]]);
        self.uris.contains(uri) || parents.any(|parent| self.uris.contains(parent))
    }

    fn offered_by(mut self, greeting: &Greeting) -> Self {
        for (is_wanted, (capability, ..)) in self.lists.iter_mut().zip(CHANGING_LISTS) {
            *is_wanted &= greeting.offers(capability, "listChanged");
        }
        self.uris.retain(|_| greeting.offers("resources", "subscribe"));
        self
    }
}

/// Dropping it ends the subscription.
pub struct Listening {
    pub link: Arc<Link>,
    /// The part of the interest that the server has agreed to.
    pub honoured: Interest,
    /// The server's answer about a resource that it will not report on.
    pub refusal: Option<Draft>,
    number: u64,
    _relaying: Option<oneshot::Sender<()>>,
}

impl Link {
    /// Has notifications go to `post`, from when this returns.
    pub async fn listen(
        self: &Arc<Self>,
        post: Post,
        interest: Interest,
    ) -> Result<Listening, BackendError> {
        let number = {
            let mut state = self.state.lock();
            let number = state.next_number()?;
            if interest.takes_the_rest && post.is_open() {
                state.backlog.drain(..).for_each(|ask| post.send(Incoming::Ask(ask)));
            }
            state.listeners.insert(number, (post.clone(), interest.clone()));
            number
        };
        let honoured = interest.offered_by(self.greeting());
        let mut listening =
            Listening { link: self.clone(), honoured, refusal: None, number, _relaying: None };
        match self.era() {
            Era::Handshake => {
                let mut subscribed = self.subscribed.lock().await;
                for uri in &listening.honoured.uris - &subscribed {
                    let mut answer = self.ask(Method::Subscribe, json!({ "uri": uri })).await?;
                    if answer.has(&["error"]) {
                        listening.honoured.uris.remove(&uri);
                        listening.refusal = Some(answer);
                    } else {
                        subscribed.insert(uri);
                    }
                }
            }
            Era::Stateless if post.is_open() => self.relay(post, &mut listening).await?,
            Era::Stateless => {}
        }
        Ok(listening)
    }

    async fn relay(
        self: &Arc<Self>,
        post: Post,
        listening: &mut Listening,
    ) -> Result<(), BackendError> {
        let filter = listening.honoured.filter();
        if filter == json!({}) {
            return Ok(());
        }
        let mut call = self
            .own_call(Era::Stateless, Method::Listen, json!({ "notifications": filter }))
            .await?;
        let agreed = match call.next().await {
            Incoming::Notice(mut acknowledgement) => {
                acknowledgement.value(&["params", "notifications"])
            }
            Incoming::Failed(error) => return Err(error),
            Incoming::Answer(_) | Incoming::Ask(_) => Value::Null,
        };
        listening.honoured = Interest::of_filter(&agreed);
        if agreed.is_null() {
            return Ok(());
        }
        let (relaying, dropped) = oneshot::channel();
        listening._relaying = Some(relaying);
        self.spawn(async move {
            let relay = async {
                while let Incoming::Notice(mut notice) = call.next().await {
                    notice.take(&["params", "_meta", meta::SUBSCRIPTION]);
                    post.send(Incoming::Notice(notice));
                }
                post.send(Incoming::Failed(BackendError::Interrupted(
                    "it ended the subscription".into(),
                )));
            };
            tokio::select! { () = relay => {}, () = post.closed() => {}, _ = dropped => {} }
        });
        Ok(())
    }

    /// Tells the server of the resources in which nobody is interested any more.
    async fn unsubscribe(self: Arc<Self>) {
        let mut subscribed = self.subscribed.lock().await;
        let is_unwanted = |uri: &String| {
            self.state.lock().listeners.values().all(|(_, interest)| !interest.uris.contains(uri))
        };
        for uri in subscribed.extract_if(.., is_unwanted).collect::<Vec<_>>() {
            let telling = self.ask(Method::Unsubscribe, json!({ "uri": uri }));
            _ = tokio::time::timeout(self.server.timeout, telling).await;
        }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let removed = self.link.state.lock().listeners.remove(&self.number);
        if removed.is_some_and(|(_, interest)| !interest.uris.is_empty()) {
            self.link.spawn(self.link.clone().unsubscribe());
        }
    }
}
