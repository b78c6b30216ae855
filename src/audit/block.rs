//! Events are stored in blocks, so that recording a call costs a line of JSON and not an INSERT.
//! Each block lists the terms that its events can be found by.

use std::fmt::Write;

use foldhash::HashSet;

use crate::{
    model::{Event, Kind, Outcome, Time},
    store::Block,
};

/// Each class has its own share of the trail, so that a flood in one cannot push out another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Calls that went through, and administrative acts.
    Acts,
    /// What known callers were refused.
    Refusals,
    /// Whatever a stranger can cause.
    Anonymous,
    /// Sign-ins, consents and tokens, which no limit of the config meters.
    Access,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Acts, Self::Refusals, Self::Anonymous, Self::Access];

    pub fn of(event: &Event<'_>) -> Self {
        match event.outcome {
            _ if event.kind == Kind::Pin
                || event.kind == Kind::Admin && event.outcome == Outcome::Ok =>
            {
                Self::Acts
            }
            _ if event.user.is_none() => Self::Anonymous,
            Outcome::Unauthenticated => Self::Anonymous,
            _ if event.kind != Kind::Call => Self::Access,
            Outcome::Ok | Outcome::Error | Outcome::Cancelled => Self::Acts,
            _ => Self::Refusals,
        }
    }

    pub fn share_of(self, size: usize) -> usize {
        size / 100 * [60, 15, 10, 15][self as usize]
    }
}

/// A value that a query can ask for. The numbers are a stored format.
#[derive(Clone, Copy)]
pub enum Term<'a> {
    User(&'a str),
    Server(&'a str),
    Name(&'a str),
    Rule(&'a str),
    Client(&'a str),
    Outcome(Outcome),
    Kind(Kind),
    Observed,
}

impl<'a> Term<'a> {
    pub fn all_of(event: &'a Event<'_>) -> impl Iterator<Item = Self> {
        let single = [
            event.user.as_deref().map(Self::User),
            event.server.as_deref().map(Self::Server),
            event.name.as_deref().map(Self::Name),
            event.rule.as_deref().map(Self::Rule),
            event.client.as_deref().map(Self::Client),
            Some(Self::Outcome(event.outcome)),
            Some(Self::Kind(event.kind)),
            (!event.observed.is_empty()).then_some(Self::Observed),
        ];
        single.into_iter().flatten().chain(event.observed.iter().map(|rule| Self::Rule(rule)))
    }

    pub fn parts(self) -> (u32, &'a str) {
        match self {
            Self::User(text) => (1, text),
            Self::Server(text) => (2, text),
            Self::Name(text) => (3, text),
            Self::Rule(text) => (4, text),
            Self::Client(text) => (5, text),
            Self::Outcome(outcome) => (6, outcome.name()),
            Self::Kind(kind) => (7, kind.name()),
            Self::Observed => (8, "observed"),
        }
    }

    /// A collision only makes a query read a block in vain.
    pub fn checksum(self) -> u32 {
        let (field, text) = self.parts();
        crc32fast::hash(text.as_bytes()).wrapping_add(field)
    }
}

/// A block that is being filled.
#[derive(Default)]
pub struct Draft {
    events: Vec<u8>,
    terms: HashSet<u32>,
    times: Option<(Time, Time)>,
}

impl Draft {
    /// Returns how many bytes the event took.
    pub fn push(&mut self, event: &Event<'_>) -> usize {
        let before = self.events.len();
        serde_json::to_writer(&mut self.events, event)
            .expect("an event is plain JSON, written to memory");
        self.events.push(b'\n');
        self.terms.extend(Term::all_of(event).map(Term::checksum));
        let (first, last) = self.times.unwrap_or((event.time, event.time));
        self.times = Some((first.min(event.time), last.max(event.time)));
        self.events.len() - before
    }

    pub fn size(&self) -> usize {
        self.events.len()
    }

    /// Leaves the draft empty. `None` if it was.
    pub fn finish(&mut self, class: Class) -> Option<Block> {
        let (first_at, last_at) = self.times.take()?;
        let mut terms = String::with_capacity(self.terms.len() * 9);
        self.terms.drain().for_each(|term| _ = write!(terms, "{term:08x} "));
        // The next block is likely as large, and growing to that size would copy it several times.
        let next = Vec::with_capacity(self.events.len() + 1024);
        let events = String::from_utf8(std::mem::replace(&mut self.events, next)).ok()?;
        Some(Block { class: class as i64, first_at, last_at, terms, events })
    }
}
