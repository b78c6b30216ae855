//! One caller's call, held against the rules that select it.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::{
    Policy, ReadyRule, Selection, Standing,
    condition::{self, Inputs},
};
use crate::{
    config::Rule,
    mcp::{Malformed, Method, answer::Hints},
    model::{Actor, Target, TargetKind},
};

/// What a request does.
#[derive(Clone, Copy, Debug)]
pub enum Verb<'a> {
    Known(Method),
    Unknown(&'a str),
    /// A client's response to a request of the server.
    Response,
    /// HTTP GET: before 2026-07-28, what `subscriptions/listen` is now.
    OpenStream,
    /// HTTP DELETE.
    EndSession,
}

impl<'a> Verb<'a> {
    pub fn of(method: &'a str) -> Self {
        Method::parse(method).map_or(Self::Unknown(method), Self::Known)
    }

    pub fn name(self) -> &'a str {
        match self.to_name() {
            Ok(fixed) => fixed,
            Err(unknown) => unknown,
        }
    }

    /// The error is a name that a caller chose.
    pub fn to_name(self) -> Result<&'static str, &'a str> {
        Ok(match self {
            Self::Known(method) => method.name(),
            Self::Unknown(method) => return Err(method),
            Self::Response => "(response)",
            Self::OpenStream => "(open stream)",
            Self::EndSession => "(end session)",
        })
    }

    /// What a selector's `methods` are matched against.
    pub(super) fn selected_as(self) -> &'a str {
        match self {
            Self::OpenStream => Method::Listen.name(),
            _ => self.name(),
        }
    }

    pub(super) fn is_handshake(self) -> bool {
        match self {
            Self::Known(method) => method.is_handshake_or_ping(),
            _ => matches!(self, Self::EndSession),
        }
    }

    pub(super) fn is_housekeeping(self) -> bool {
        match self {
            Self::Known(method) => method.is_housekeeping(),
            Self::Unknown(method) => method.starts_with("notifications/"),
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Arguments<'a> {
    /// As JSON, if the call has any.
    Given(Option<&'a str>),
    /// Not chosen yet, as in a list, or already judged, as for a task. A condition that needs
    /// them holds.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub verb: Verb<'a>,
    pub target: Option<Target<'a>>,
    pub arguments: Arguments<'a>,
}

impl<'a> Call<'a> {
    /// Using `target` with whatever arguments: what a list asks about each of its items.
    pub fn using(target: Target<'a>) -> Self {
        Self {
            verb: Verb::Known(Method::using(target.kind)),
            target: Some(target),
            arguments: Arguments::Unknown,
        }
    }

    pub fn tool(&self) -> Option<&'a str> {
        self.target.filter(|target| target.kind == TargetKind::Tool).map(|target| target.name)
    }
}

/// What one rule makes of a call.
#[derive(Debug)]
pub enum Finding {
    Holds,
    /// `allow` or `deny`.
    Barred,
    /// `require` is false.
    Unmet,
    /// `require` could not be evaluated.
    Failed(&'static str),
    LacksScope,
    /// The arguments that `require` reads could be read differently by the server.
    Ambiguous(Malformed),
}

impl Finding {
    pub fn describe(&self, rule: &Rule) -> String {
        match self {
            Self::Holds => "holds".into(),
            Self::Barred if rule.allow.is_none() => "the caller is in `deny`".into(),
            Self::Barred if rule.deny.0.is_empty() => "the caller is not in `allow`".into(),
            Self::Barred => "the caller is in `deny`, or not in `allow`".into(),
            Self::Unmet => "`require` is false".into(),
            Self::Failed(cause) => format!("`require` failed: {cause}"),
            Self::LacksScope => {
                format!("needs the scope {}", rule.scope.as_deref().unwrap_or_default())
            }
            Self::Ambiguous(malformed) => malformed.to_string(),
        }
    }
}

#[derive(Debug)]
pub struct Denial<'p> {
    pub rule: &'p Arc<Rule>,
    pub finding: Finding,
    /// Whether lists leave the target out, so that the refusal must not confirm that it exists.
    pub is_hidden: bool,
}

#[derive(Debug, Default)]
pub struct Verdict<'p> {
    pub denial: Option<Denial<'p>>,
    /// The rules that want a scope which the token lacks.
    pub lacking_scope: Vec<&'p Arc<Rule>>,
    /// The rules in `observe` mode that would have refused.
    pub observed: Vec<&'p Arc<Rule>>,
    /// The rules that want the arguments recorded.
    pub recording: Vec<&'p Arc<Rule>>,
}

pub struct Case<'p, 'c> {
    policy: &'p Policy,
    actor: &'c Actor,
    standing: &'c Standing,
    selection: Arc<Selection>,
    call: Call<'c>,
}

impl Policy {
    pub fn case<'c>(
        &self,
        actor: &'c Actor,
        standing: &'c Standing,
        call: Call<'c>,
    ) -> Case<'_, 'c> {
        Case {
            policy: self,
            actor,
            standing,
            selection: self.selection(call.verb, call.target),
            call,
        }
    }
}

impl<'p> Case<'p, '_> {
    /// Whether a rule reads the tool's annotations.
    pub fn needs_hints(&self) -> bool {
        self.hint_readers().next().is_some()
    }

    /// Whether such a rule can refuse the call, which then cannot be judged without them.
    pub fn enforces_hints(&self) -> bool {
        self.hint_readers().any(|rule| rule.clause.is_enforced())
    }

    fn hint_readers(&self) -> impl Iterator<Item = &Rule> {
        let rules = self.rules(&self.standing.active).map(|(_, ready)| ready);
        rules
            .filter(|ready| ready.condition.as_ref().is_some_and(|c| c.reads_hints))
            .map(|ready| &*ready.rule)
    }

    /// `scope` is the token's, with spaces between.
    pub fn judge(&self, scope: &str, hints: Hints) -> Verdict<'p> {
        let mut verdict = Verdict::default();
        for (index, ready) in self.rules(&self.standing.active) {
            let rule = &ready.rule;
            verdict.recording.extend(rule.redact.is_some().then_some(rule));
            match self.find(index, ready, self.call.arguments, Some(scope), hints) {
                Finding::Holds => {}
                _ if !rule.clause.is_enforced() => verdict.observed.push(rule),
                Finding::LacksScope => verdict.lacking_scope.push(rule),
                // A rule that hides the target outranks one that would tell the caller about it.
                _ if verdict.denial.as_ref().is_some_and(|denial| denial.is_hidden) => {}
                finding => {
                    let is_hidden = self.call.target.is_some() && self.hides(index, ready, hints);
                    if is_hidden || verdict.denial.is_none() {
                        verdict.denial = Some(Denial { rule, finding, is_hidden });
                    }
                }
            }
        }
        verdict
    }

    /// Whether the caller could make this call, given the right scope and arguments.
    pub fn is_possible(&self, hints: Hints) -> bool {
        !self
            .rules(&self.standing.active)
            .any(|(i, ready)| ready.rule.clause.is_enforced() && self.hides(i, ready, hints))
    }

    /// Every rule that selects the call, and what it makes of it.
    pub fn findings(&self, scope: &str, hints: Hints) -> Vec<(&'p Rule, Finding)> {
        let rules = self.rules(&self.standing.applies);
        rules
            .map(|(i, ready)| {
                (&*ready.rule, self.find(i, ready, self.call.arguments, Some(scope), hints))
            })
            .collect()
    }

    /// The positions in [`Policy::limits`] of the limits to charge, in order.
    pub fn limits(&self) -> impl Iterator<Item = usize> {
        let selected = || both(&self.selection.limits, &self.standing.limits);
        let limits = &self.policy.limits;
        let is_unlimited = || !selected().any(|index| limits[index].clause.is_enforced());
        let built_in =
            self.policy.server.limits.len() + usize::from(self.call.verb.is_housekeeping());
        selected().chain(is_unlimited().then_some(built_in))
    }

    fn rules<'s>(
        &'s self,
        among: &'s FixedBitSet,
    ) -> impl Iterator<Item = (usize, &'p ReadyRule)> + 's {
        both(&self.selection.rules, among).map(|index| (index, &self.policy.rules[index]))
    }

    fn hides(&self, index: usize, ready: &ReadyRule, hints: Hints) -> bool {
        !matches!(self.find(index, ready, Arguments::Unknown, None, hints), Finding::Holds)
    }

    fn find(
        &self,
        index: usize,
        ready: &ReadyRule,
        arguments: Arguments<'_>,
        scope: Option<&str>,
        hints: Hints,
    ) -> Finding {
        if self.standing.barred.contains(index) {
            return Finding::Barred;
        }
        if let Some(condition) = &ready.condition {
            // Resources take no arguments, so there are none left to choose.
            let is_resource =
                self.call.target.is_some_and(|target| target.kind == TargetKind::Resource);
            let inputs = Inputs {
                arguments: if is_resource { Arguments::Given(None) } else { arguments },
                tool: self.call.tool().map(|name| (name, hints)),
                caller: self
                    .standing
                    .variables
                    .get_or_init(|| condition::caller_variables(self.actor)),
            };
            match condition.evaluate(&inputs) {
                Finding::Holds => {}
                finding => return finding,
            }
        }
        let is_held = |held: &str| held.split(' ').any(|scope| ready.scopes.contains(scope));
        if ready.scopes.is_empty() || scope.is_none_or(is_held) {
            Finding::Holds
        } else {
            Finding::LacksScope
        }
    }
}

/// The intersection, a word at a time; `FixedBitSet::intersection` goes bit by bit.
fn both<'a>(a: &'a FixedBitSet, b: &'a FixedBitSet) -> impl Iterator<Item = usize> + 'a {
    let words = a.as_slice().iter().zip(b.as_slice()).map(|(a, b)| a & b).enumerate();
    words.filter(|(_, word)| *word != 0).flat_map(|(position, word)| {
        let rests = std::iter::successors(Some(word), |rest| {
            Some(rest & (rest - 1)).filter(|rest| *rest != 0)
        });
        rests.map(move |rest| position * usize::BITS as usize + rest.trailing_zeros() as usize)
    })
}
