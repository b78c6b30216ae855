//! The URLs of one server: which one's turn it is, which are down, and whose a session is.

use std::{
    sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Uri};

use crate::{config::Remote, model::Time};

/// How long a replica that has failed is passed over.
const REST: Duration = Duration::from_secs(5);
/// Begins a session that names its replica. A header cannot hold this byte, so no server's does.
const MARK: u8 = 1;

pub struct Replicas {
    all: Vec<Replica>,
    turn: AtomicUsize,
}

pub struct Replica {
    /// The configured URL, and the same with its trailing slash added or removed.
    urls: [Uri; 2],
    prefers_other_url: AtomicBool,
    pub host: Option<HeaderValue>,
    /// Made from the URL, so that it holds in every gateway and whatever the list's order.
    tag: [u8; 4],
    /// In milliseconds since the Unix epoch; zero while it works.
    rests_until: AtomicI64,
}

impl Replicas {
    pub fn new(remote: &Remote) -> Self {
        let all = [&remote.url].into_iter().chain(&remote.more_urls).map(Replica::new).collect();
        Self { all, turn: AtomicUsize::new(0) }
    }

    /// The one, if there is no other.
    pub fn only(&self) -> Option<&Replica> {
        self.all.first().filter(|_| self.all.len() == 1)
    }

    /// In the order in which to try them. Those that rest come last.
    pub fn in_turn(&self) -> Vec<&Replica> {
        let now = Time::now();
        let (mut order, resting): (Vec<_>, Vec<_>) =
            self.all.iter().partition(|replica| replica.rests_until.load(Relaxed) <= now.0);
        let shift = self.turn.fetch_add(1, Relaxed) % order.len().max(1);
        order.rotate_left(shift);
        // One call finds out whether it is back, and the others need not wait with it.
        if let Some(first) = order.first().filter(|first| first.rests_until.load(Relaxed) != 0) {
            first.note(false);
        }
        order.extend(resting);
        order
    }

    pub fn name_session(&self, replica: &Replica, id: &[u8]) -> Bytes {
        match self.only() {
            Some(_) => Bytes::copy_from_slice(id),
            None => [&[MARK], &replica.tag[..], id].concat().into(),
        }
    }

    /// The replica that has a session, if it is still listed, and its own id for it.
    pub fn of_session<'s>(&self, session: &'s [u8]) -> Option<(&Replica, &'s [u8])> {
        let Some(tagged) = session.strip_prefix(&[MARK]) else {
            return Some((self.all.first()?, session));
        };
        let (tag, id) = tagged.split_first_chunk()?;
        Some((self.all.iter().find(|replica| replica.tag == *tag)?, id))
    }
}

impl Replica {
    fn new(url: &Uri) -> Self {
        Self {
            urls: [url.clone(), with_other_slash(url).unwrap_or_else(|| url.clone())],
            prefers_other_url: AtomicBool::new(false),
            host: url.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()),
            tag: crc32fast::hash(url.to_string().as_bytes()).to_be_bytes(),
            rests_until: AtomicI64::new(0),
        }
    }

    /// The spelling that worked last, and the other.
    pub fn urls(&self) -> [&Uri; 2] {
        let other = self.prefers_other_url.load(Relaxed);
        [other, !other].map(|which| &self.urls[usize::from(which)])
    }

    pub fn prefer(&self, url: &Uri) {
        self.prefers_other_url.store(*url != self.urls[0], Relaxed);
    }

    pub fn note(&self, works: bool) {
        let until = if works { 0 } else { (Time::now() + REST).0 };
        if self.rests_until.load(Relaxed) != until {
            self.rests_until.store(until, Relaxed);
        }
    }
}

fn with_other_slash(url: &Uri) -> Option<Uri> {
    let path =
        url.path().strip_suffix('/').map_or_else(|| format!("{}/", url.path()), str::to_owned);
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{}://{}{path}{query}", url.scheme_str()?, url.authority()?).parse().ok()
}
