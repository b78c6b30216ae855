//! A decision with its reasons, for `explain` and `[[tests]]`.

use super::{Call, Finding, Policy};
use crate::{
    config::{Config, Limit, Rule},
    mcp::answer::Hints,
    model::Actor,
};

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub actor: &'a Actor,
    /// Whether to assume a client that the server accepts, rather than the actor's.
    pub any_client: bool,
    /// Whether the call comes through a bundle.
    pub is_member: bool,
    /// With spaces between.
    pub scope: &'a str,
    pub call: Call<'a>,
}

pub struct Explanation<'p> {
    /// Why the call is refused, if it is.
    pub refusal: Option<String>,
    pub rules: Vec<(&'p Rule, Finding)>,
    pub limits: Vec<&'p Limit>,
}

impl Policy {
    pub fn needs_hints(&self, config: &Config, question: &Question<'_>) -> bool {
        self.case(question.actor, &self.standing(config, question.actor), question.call)
            .needs_hints()
    }

    /// Asks what the gateway asks, in the same order, and spends no budget.
    pub fn explain(
        &self,
        config: &Config,
        question: &Question<'_>,
        hints: Hints,
    ) -> Explanation<'_> {
        let Question { actor, any_client, is_member, scope, call } = *question;
        let standing = if is_member {
            self.standing_as_member(config, actor)
        } else {
            self.standing(config, actor)
        };
        let case = self.case(actor, &standing, call);
        let verdict = case.judge(scope, hints);
        let objection = |rule: &Rule, finding: &Finding| {
            format!("{} ({}): {}", rule.clause.name, rule.clause.place, finding.describe(rule))
        };
        let refusal = if !self.server.admits(&actor.principal) {
            Some(format!("the user is not in the server's `allow` ({})", self.server.allow))
        } else if !(any_client || standing.admitted) {
            Some("the client is not in the server's `clients`, or the server not in the client's `servers`".into())
        } else if !self.knows(call.verb.name()) {
            Some("the method is misspelt, or not in `extra_methods`".into())
        } else if call.target.is_some_and(|target| self.is_ambiguous(target)) {
            Some("the name has surrounding space, a control character, a dot segment or an encoded separator".into())
        } else if let Some(denial) = &verdict.denial {
            Some(objection(denial.rule, &denial.finding))
        } else {
            verdict.lacking_scope.first().map(|rule| objection(rule, &Finding::LacksScope))
        };
        Explanation {
            refusal,
            rules: case.findings(scope, hints),
            limits: case.limits().map(|i| &*self.limits[i]).collect(),
        }
    }
}
