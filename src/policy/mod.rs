//! Pure decisions: which rules and limits a call meets, and whether the rules hold. The gateway,
//! `explain` and `[[tests]]` all decide here.
//!
//! A rule depends on the caller and on the call. Each half is worked out once and kept as a bit
//! set, a [`Standing`] and a selection, so a decision visits only the rules that could object.

mod arguments;
mod case;
mod condition;
mod explain;

use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use quick_cache::{Equivalent, sync::Cache};

pub use case::{Arguments, Call, Case, Denial, Finding, Verb, Verdict};
use condition::{Condition, Variable};
pub use explain::{Explanation, Question};

use crate::{
    config::{Allowance, Budget, Config, ConfigError, Limit, Per, Period, Rule, Server},
    mcp::Method,
    model::{Actor, BASE_SCOPE, Scopes, Selector, Target, TargetKind},
};

/// For each user's calls, unless a limit selects them. Adding one limit must not lift all others.
const DEFAULT_RATE: Budget = Budget::new(600, Period::Minute);
/// For each user's handshakes, lists and streams, unless a limit selects them.
const HOUSEKEEPING_RATE: Budget = Budget::new(6000, Period::Minute);
const CACHED_SELECTIONS: usize = 8192;
const LONGEST_CACHED_NAME: usize = 256;

/// One server's rules and limits.
pub struct Policy {
    server: Arc<Server>,
    rules: Vec<ReadyRule>,
    /// In the order in which they are charged. The last two are built in: the default, and
    /// the one for housekeeping.
    limits: Vec<Arc<Limit>>,
    scopes: Scopes,
    /// Whether any rule can refuse a call.
    restricts: bool,
    /// For each kind of target, whether its name decides anything.
    goes_by_name: [bool; 3],
    selections: Cache<SelectionKey, Arc<Selection>>,
}

struct ReadyRule {
    rule: Arc<Rule>,
    condition: Option<Condition>,
    /// The scopes of which a token needs one; empty if the rule asks for none.
    scopes: Scopes,
}

/// What the rules and limits make of one caller, whatever they call.
pub struct Standing {
    /// Whether the server's `allow` and `clients` let the caller in at all.
    pub admitted: bool,
    /// The rules whose `who` and `unless` select the caller.
    applies: FixedBitSet,
    /// Of those, the ones whose `allow` or `deny` fails.
    barred: FixedBitSet,
    /// Of those that apply, the ones that do not simply hold.
    active: FixedBitSet,
    limits: FixedBitSet,
    variables: OnceLock<[Variable; 2]>,
}

/// The rules and limits that select one method and name, whoever calls.
struct Selection {
    rules: FixedBitSet,
    limits: FixedBitSet,
}

impl Policy {
    pub fn new(config: &Config, server: &Arc<Server>) -> Result<Self, ConfigError> {
        let ready = |rule: &Arc<Rule>| {
            let condition = rule.require.as_deref().map(Condition::compile).transpose();
            Ok(ReadyRule {
                condition: condition.map_err(|error| rule.clause.place.error(error))?,
                scopes: rule
                    .scope
                    .as_ref()
                    .map(|scope| config.scopes_giving(scope))
                    .unwrap_or_default(),
                rule: rule.clone(),
            })
        };
        let rules: Vec<_> = server.rules.iter().map(ready).collect::<Result<_, _>>()?;

        let mut limits = server.limits.clone();
        limits.sort_by_key(|limit| breadth(limit));
        for (name, budget) in [("default", DEFAULT_RATE), ("housekeeping", HOUSEKEEPING_RATE)] {
            limits.push(Arc::new(Limit::built_in(name, &server.name, budget)));
        }

        let restricts =
            server.rules.iter().any(|rule| rule.restricts() && rule.clause.is_enforced());
        let goes_by_name = |kind| {
            let mut names = server
                .clauses()
                .filter(|clause| clause.is_enforced())
                .map(|clause| &clause.selector.names);
            restricts && kind != TargetKind::Resource
                || names.any(|names| {
                    !names.of(kind).is_empty() || names.is_empty() && !names.except().is_empty()
                })
        };
        let of_members = config
            .members_of(server)
            .flat_map(|member| &member.rules)
            .filter_map(|rule| rule.scope.as_ref());
        let of_members: Vec<_> = of_members.map(|scope| config.scopes_giving(scope)).collect();
        let scopes = rules.iter().map(|rule| &rule.scopes).chain(&of_members);
        Ok(Self {
            scopes: scopes.flat_map(Scopes::iter).chain([BASE_SCOPE]).collect(),
            restricts,
            goes_by_name: TargetKind::ALL.map(goes_by_name),
            selections: Cache::new(CACHED_SELECTIONS),
            server: server.clone(),
            rules,
            limits,
        })
    }

    pub fn limits(&self) -> &[Arc<Limit>] {
        &self.limits
    }

    /// The scopes that mean something on this server.
    pub fn scopes(&self) -> &Scopes {
        &self.scopes
    }

    /// Whether some caller may be refused something, so that lists depend on who asks.
    pub fn restricts(&self) -> bool {
        self.restricts
    }

    /// Whether a method may pass. Rules cannot judge what they do not know.
    pub fn knows(&self, method: &str) -> bool {
        Method::parse(method).is_some()
            || self.server.extra_methods.iter().any(|extra| extra == method)
            || !(self.restricts || Method::is_misspelled(method))
    }

    /// Whether a name could slip past the rules or limits by meaning another to the server.
    pub fn is_ambiguous(&self, target: Target<'_>) -> bool {
        self.goes_by_name[target.kind as usize] && target.is_ambiguous()
    }

    pub fn standing(&self, config: &Config, actor: &Actor) -> Standing {
        let principal = &actor.principal;
        let rules_where = |holds: &dyn Fn(usize, &Rule) -> bool| -> FixedBitSet {
            (0..self.rules.len()).filter(|&index| holds(index, &self.rules[index].rule)).collect()
        };
        let applies = rules_where(&|_, rule| rule.clause.selector.selects_caller(principal));
        let barred = rules_where(&|index, rule| {
            let allowed = || rule.allow.as_ref().is_none_or(|allow| allow.includes(principal));
            applies.contains(index) && (rule.deny.may_include(principal) || !allowed())
        });
        let active = rules_where(&|index, rule| {
            let depends_on_call =
                rule.scope.is_some() || rule.require.is_some() || rule.redact.is_some();
            barred.contains(index) || applies.contains(index) && depends_on_call
        });
        let limits = self.limits.iter().enumerate();
        Standing {
            admitted: config.opens(&self.server, principal, &actor.client_id),
            limits: limits
                .filter(|(_, l)| l.clause.selector.selects_caller(principal))
                .map(|(i, _)| i)
                .collect(),
            variables: OnceLock::new(),
            applies,
            barred,
            active,
        }
    }

    /// The rules and the limits that select a tool for any caller.
    pub fn selecting(&self, tool: &str) -> (Vec<&Rule>, Vec<&Limit>) {
        let call = Call::using(Target { kind: TargetKind::Tool, name: tool });
        let Selection { rules, limits } = self.select(call.verb, call.target);
        let has_none = !limits.ones().any(|at| self.limits[at].clause.is_enforced());
        let limits = limits.ones().chain(has_none.then_some(self.server.limits.len()));
        (
            rules.ones().map(|at| &*self.rules[at].rule).collect(),
            limits.map(|at| &*self.limits[at]).collect(),
        )
    }

    /// For a caller who comes through a bundle. A client's `servers` need only name that.
    pub fn standing_as_member(&self, config: &Config, actor: &Actor) -> Standing {
        let admitted =
            self.server.admits(&actor.principal) && self.server.accepts_client(&actor.client_id);
        Standing { admitted, ..self.standing(config, actor) }
    }

    fn selection(&self, verb: Verb<'_>, target: Option<Target<'_>>) -> Arc<Selection> {
        let key = BorrowedKey(verb.selected_as(), target.map(|target| (target.kind, target.name)));
        if let Some(selection) = self.selections.get(&key) {
            return selection;
        }
        let selection = Arc::new(self.select(verb, target));
        if target.is_none_or(|target| target.name.len() <= LONGEST_CACHED_NAME) {
            let owned = SelectionKey(key.0.into(), key.1.map(|(kind, name)| (kind, name.into())));
            self.selections.insert(owned, selection.clone());
        }
        selection
    }

    fn select(&self, verb: Verb<'_>, target: Option<Target<'_>>) -> Selection {
        let method = verb.selected_as();
        let rules = || self.rules.iter().map(|ready| &ready.rule.clause.selector);
        let mut selected: FixedBitSet =
            Selector::select(rules(), method, target, !verb.is_handshake()).collect();
        // Whoever may not use a thing may not complete, watch or poll it either.
        if let Some(using) =
            target.map(|target| Method::using(target.kind).name()).filter(|m| *m != method)
        {
            selected.extend(Selector::select(rules(), using, target, true));
        }
        let limits =
            self.limits[..self.server.limits.len()].iter().map(|limit| &limit.clause.selector);
        Selection {
            rules: selected,
            limits: Selector::select(limits, method, target, !verb.is_housekeeping()).collect(),
        }
    }
}

/// Sorts narrow budgets first, so that a throttled caller cannot drain one that others share.
pub fn breadth(limit: &Limit) -> impl Ord + use<> {
    let sharers = limit.per.first().filter(|per| **per < Per::Tool).cloned().unwrap_or(Per::Server);
    // What a later refusal can give back goes first, then what refills soonest.
    let kind = match limit.allowance {
        Allowance::Concurrent(_) => (0, None),
        Allowance::Quota(_) => (1, None),
        Allowance::Rate { budget, .. } => (2, Some(budget.period)),
    };
    (sharers, kind, std::cmp::Reverse(limit.per.len()), limit.clause.selector.names.is_empty())
}

#[derive(PartialEq, Eq, Hash)]
struct SelectionKey(Box<str>, Option<(TargetKind, Box<str>)>);

#[derive(Hash)]
struct BorrowedKey<'a>(&'a str, Option<(TargetKind, &'a str)>);

impl Equivalent<SelectionKey> for BorrowedKey<'_> {
    fn equivalent(&self, key: &SelectionKey) -> bool {
        self.0 == &*key.0 && self.1 == key.1.as_ref().map(|(kind, name)| (*kind, &**name))
    }
}
