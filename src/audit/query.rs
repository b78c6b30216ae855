//! Finding events: the store picks the blocks by their terms, and their lines are checked here.

use super::block::Term;
use crate::{
    model::{Event, Kind, Outcome, RequestId, Time},
    store::{BlockSearch, Store, StoreError, StoredBlock},
};

/// Events that fit everything given.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub user: Option<String>,
    pub client: Option<String>,
    pub server: Option<String>,
    pub name: Option<String>,
    /// A rule or limit that refused, or would have.
    pub rule: Option<String>,
    pub outcome: Option<Outcome>,
    pub kind: Option<Kind>,
    /// Only what a rule or limit in `observe` mode would have refused.
    pub observed: bool,
    pub request_id: Option<RequestId>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl Query {
    /// The newest `limit` events up to the block `last_block`, oldest first.
    pub async fn newest(
        &self,
        store: &Store,
        last_block: i64,
        limit: usize,
    ) -> Result<Vec<Event<'static>>, StoreError> {
        let mut search = BlockSearch {
            before: last_block.saturating_add(1),
            newest_first: true,
            ..self.search()
        };
        let mut events: Vec<Event<'_>> = Vec::new();
        while events.len() < limit {
            let blocks = store.audit_blocks(&search).await?;
            let Some(oldest) = blocks.last() else { break };
            search.before = oldest.id;
            // Blocks of different workers overlap in time, so the rest of this page still counts.
            for block in &blocks {
                if events.get(limit - 1).is_none_or(|cutoff| block.last_at >= cutoff.time) {
                    events.extend(self.matching(block).rev());
                    if events.len() >= limit {
                        events.sort_by_key(|event| std::cmp::Reverse(event.time));
                        events.truncate(limit);
                    }
                }
            }
        }
        events.reverse();
        events.sort_by_key(|event| event.time);
        Ok(events)
    }

    /// Reads on from the block after `block`.
    pub fn follow(&self, block: i64) -> Follower {
        Follower { query: self.clone(), search: BlockSearch { after: block, ..self.search() } }
    }

    fn terms(&self) -> impl Iterator<Item = Term<'_>> {
        let terms = [
            self.user.as_deref().map(Term::User),
            self.name.as_deref().map(Term::Name),
            self.rule.as_deref().map(Term::Rule),
            self.client.as_deref().map(Term::Client),
            self.server.as_deref().map(Term::Server),
            self.outcome.map(Term::Outcome),
            self.kind.map(Term::Kind),
            self.observed.then_some(Term::Observed),
        ];
        terms.into_iter().flatten()
    }

    fn search(&self) -> BlockSearch {
        let moment = self.request_id.map(RequestId::time);
        BlockSearch {
            terms: self.terms().map(|term| format!("{:08x}", term.checksum())).collect(),
            since: moment.or(self.since).unwrap_or(Time(i64::MIN)),
            until: moment.or(self.until).unwrap_or(Time(i64::MAX)),
            after: 0,
            before: i64::MAX,
            newest_first: false,
        }
    }

    fn matching<'a>(
        &'a self,
        block: &'a StoredBlock,
    ) -> impl DoubleEndedIterator<Item = Event<'static>> + 'a {
        // Looking for a value's JSON is much quicker than parsing the line.
        let id = self.request_id.map(|id| id.to_string());
        let values = self.terms().map(|term| term.parts().1).chain(id.as_deref());
        let needles: Vec<_> =
            values.map(|value| serde_json::Value::from(value).to_string()).collect();
        let lines =
            block.events.lines().filter(move |line| needles.iter().all(|n| line.contains(n)));
        lines.filter_map(|line| serde_json::from_str(line).ok()).filter(|event| self.matches(event))
    }

    fn matches(&self, event: &Event<'_>) -> bool {
        self.terms().all(|wanted| Term::all_of(event).any(|term| term.parts() == wanted.parts()))
            && self.request_id.is_none_or(|id| id == event.request_id)
            && self.since.is_none_or(|since| since <= event.time)
            && self.until.is_none_or(|until| event.time <= until)
    }
}

/// Reads events in the order in which they were stored.
pub struct Follower {
    query: Query,
    search: BlockSearch,
}

impl Follower {
    /// The next events, or `None` at the present end of the trail.
    pub async fn next(&mut self, store: &Store) -> Result<Option<Vec<Event<'static>>>, StoreError> {
        let latest = store.latest_audit_block().await?;
        self.search.before = latest + 1;
        let blocks = store.audit_blocks(&self.search).await?;
        let Some(last) = blocks.last() else {
            // What did not fit need not be searched again.
            self.search.after = self.search.after.max(latest);
            return Ok(None);
        };
        self.search.after = last.id;
        let mut events: Vec<_> =
            blocks.iter().flat_map(|block| self.query.matching(block)).collect();
        events.sort_by_key(|event| event.time);
        Ok(Some(events))
    }
}
