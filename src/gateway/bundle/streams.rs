//! One stream of changes from all of a bundle's members.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::inner::{Heard, Inner};
use crate::{
    backend::Reply,
    gateway::{Gateway, Refusal},
    mcp::{Draft, era::CHANGING_LISTS, meta, sse::Event},
    model::{TargetKind, member},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const FILTER: [&str; 2] = ["params", "notifications"];

enum News {
    /// With what the member agreed to, which is `Null` for a client with a handshake.
    Opened(Value),
    Unavailable,
    Message(Draft),
}

/// `id` is that of `subscriptions/listen`, and `None` for a GET.
pub async fn merge(gateway: &Gateway, members: Vec<Inner>, id: Option<Draft>) -> Reply {
    let (deadline, is_listen) = (Instant::now() + gateway.route.server.timeout, id.is_some());
    let wanted = members.first().map_or(Value::Null, |inner| inner.message.clone().value(&FILTER));
    let lists = CHANGING_LISTS.into_iter().filter(|(.., name)| !is_listen || wanted[name] == true);
    let lists: Vec<_> = lists.collect();

    // From when the client hears that it is listening, it must miss nothing.
    let opened = futures_util::future::join_all(members.into_iter().map(async |inner| {
        let mut news = Follower::new(inner, is_listen).into_stream();
        (tokio::time::timeout_at(deadline, news.next()).await.ok().flatten(), news)
    }));
    let (firsts, rest): (Vec<_>, Vec<_>) = opened.await.into_iter().unzip();
    let mut agreed: Value = lists.iter().map(|(.., name)| (*name, true)).collect();
    for first in firsts {
        let Some(News::Opened(filter)) = first else { continue };
        for key in ["resourceSubscriptions", "taskIds"] {
            let both =
                [&agreed[key], &filter[key]].into_iter().filter_map(Value::as_array).flatten();
            let both: Vec<_> = both.cloned().collect();
            if !both.is_empty() {
                agreed[key] = both.into();
            }
        }
    }
    let acknowledgement = is_listen.then(|| {
        Draft::message(
            "notifications/subscriptions/acknowledged",
            json!({ "notifications": agreed }),
        )
    });

    let messages = stream::select_all(rest).flat_map(move |news| {
        stream::iter(match news {
            News::Message(message) => vec![message],
            // It was missing from the lists that the client has.
            News::Opened(_) => {
                lists.iter().map(|(_, changed, _)| Draft::message(changed, json!({}))).collect()
            }
            News::Unavailable => Vec::new(),
        })
    });
    let events = stream::iter(acknowledgement).chain(messages).chain(stream::pending()).map(
        move |mut message| {
            id.iter()
                .for_each(|id| message.set(&["params", "_meta", meta::SUBSCRIPTION], id.clone()));
            Ok(Event::of(&message))
        },
    );
    Reply::stream(events.boxed_local())
}

/// Keeps one member's stream open, as a client of its own would.
struct Follower {
    inner: Inner,
    is_listen: bool,
    heard: Option<(Heard, Instant)>,
    /// How long to wait before the next attempt; `None` if there is to be none.
    pause: Option<Duration>,
}

impl Follower {
    fn new(mut inner: Inner, is_listen: bool) -> Self {
        let name = inner.name().to_owned();
        for (key, kind) in
            [("resourceSubscriptions", Some(TargetKind::Resource)), ("taskIds", None)]
        {
            if let Some(names) = inner.message.items(&[FILTER[0], FILTER[1], key]) {
                names.retain_mut(|entry| {
                    let own = entry.text(&[]).and_then(|outer| {
                        Some(member::split(kind, &outer).filter(|(of, _)| *of == name)?.1)
                    });
                    own.map(|own| *entry = own.as_str().into()).is_some()
                });
            }
        }
        Self { inner, is_listen, heard: None, pause: Some(Duration::ZERO) }
    }

    fn into_stream(self) -> stream::LocalBoxStream<'static, News> {
        stream::unfold(self, async |mut follower| {
            follower.next().await.map(|news| (news, follower))
        })
        .boxed_local()
    }

    async fn next(&mut self) -> Option<News> {
        if let Some((heard, since)) = &mut self.heard {
            if let Ok(Some(mut message)) = heard.next().await
                && message.has(&["method"])
            {
                return Some(News::Message(message));
            }
            if since.elapsed() > LONGEST_RETRY {
                self.pause = Some(FIRST_RETRY);
            }
            self.heard = None;
        }
        let pause = self.pause?;
        tokio::time::sleep(pause).await;
        self.pause = Some((pause * 2).clamp(FIRST_RETRY, LONGEST_RETRY));
        match self.open().await.map_err(|refusal| *refusal) {
            Ok(Some(agreed)) => return Some(News::Opened(agreed)),
            Err(
                Refusal::Backend(_)
                | Refusal::Credential(_)
                | Refusal::OverLimit { .. }
                | Refusal::Store(_),
            ) => {}
            Ok(None) | Err(_) => self.pause = None,
        }
        Some(News::Unavailable)
    }

    /// `None` if the member has no such stream.
    async fn open(&mut self) -> Result<Option<Value>, Box<Refusal>> {
        let mut heard = self.inner.send().await?;
        let agreed = match self.is_listen {
            true => heard
                .next()
                .await?
                .map(|mut acknowledgement| acknowledgement.value(&FILTER))
                .filter(|filter| filter.as_object().is_some_and(|filter| !filter.is_empty())),
            false => heard.is_stream().then_some(Value::Null),
        };
        self.heard = agreed.is_some().then(|| (heard, Instant::now()));
        Ok(agreed)
    }
}
