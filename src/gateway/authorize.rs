//! Authorize: the caller owns each handle in the message, and the rules hold for each thing that it
//! names, directly or through a completion, a subscription or a task.

use std::sync::Arc;

use super::{Exchange, Gateway, Refusal, handles::RequestState, parse::Parsed};
use crate::{
    access::Caller,
    config::Rule,
    mcp::{Era, Method, answer::Hints, era::TASKS_EXTENSION},
    model::{Target, TargetKind},
    policy::{Arguments, Call, Finding},
    store::TaskOrigin,
};

/// A request that the rules let through.
pub struct Authorized<'r> {
    pub parsed: &'r Parsed<'r>,
    /// The server's own session id.
    pub session: Option<Vec<u8>>,
    pub request_state: Option<RequestState>,
    /// Positions in the route's meters, in the order in which to charge them.
    pub limits: Vec<usize>,
    _checked: (),
}

pub async fn authorize<'r>(
    gateway: &Gateway,
    caller: &Caller,
    parsed: &'r Parsed<'r>,
    exchange: &mut Exchange,
) -> Result<Authorized<'r>, Box<Refusal>> {
    let (message, verb) = (&parsed.message, parsed.verb());
    let is_stateless = parsed.era() == Era::Stateless;
    let is_gone = is_stateless
        && matches!(
            message.known,
            Some(Method::Subscribe | Method::Unsubscribe | Method::TaskResult)
        );
    if is_gone
        || message.method.as_deref().is_some_and(|method| !gateway.route.policy.knows(method))
    {
        return Err(Refusal::UnknownMethod { is_stateless }.into());
    }
    let session = parsed.head.session.map(|sealed| gateway.open_session(caller, sealed.as_bytes()));
    let session = session.map(|opened| opened.ok_or(Refusal::UnknownSession)).transpose()?;
    let request_state = message
        .request_state
        .as_ref()
        .map(|state| gateway.open_request_state(caller, exchange, &state.text));
    let request_state =
        request_state.map(|opened| opened.ok_or(Refusal::ForeignRequestState)).transpose()?;

    let mut origins = Vec::new();
    for task in message.tasks() {
        let origin = Box::pin(gateway.app.store.task(
            &gateway.route.server.name,
            task,
            caller.actor().principal.key(),
        ));
        let has_tasks =
            !is_stateless || message.capabilities.is_none_or(|json| json.contains(TASKS_EXTENSION));
        origins.push(origin.await?.ok_or(if has_tasks {
            Refusal::UnknownTask
        } else {
            Refusal::LacksTasks
        })?);
    }
    if let [TaskOrigin { target: Some(target) }] = &origins[..] {
        exchange.target = Some(target.clone());
    }

    let mut hearing = Hearing {
        gateway,
        caller,
        parsed,
        session: session.as_deref(),
        limits: Vec::new(),
        lacking_scope: Vec::new(),
    };
    let given = Arguments::Given(message.arguments);
    let arguments =
        if message.known == Some(Method::Complete) { Arguments::Unknown } else { given };
    let named = message.targets().map(|target| Call { verb, target: Some(target), arguments });
    let by_task = origins.iter().map(|origin| Call {
        verb,
        target: origin.target(),
        arguments: Arguments::Unknown,
    });
    let mut calls = named.chain(by_task).peekable();
    let about_nothing =
        calls.peek().is_none().then_some(Call { verb, target: None, arguments: given });
    for call in calls.chain(about_nothing) {
        hearing.hear(call, exchange).await?;
    }
    // Stepping up would be in vain if anything else stood in the way, so this comes last.
    let Hearing { mut limits, lacking_scope, .. } = hearing;
    if !lacking_scope.is_empty() {
        return Err(Refusal::LacksScope(lacking_scope).into());
    }
    limits.sort_unstable();
    limits.dedup();
    Ok(Authorized { parsed, session, request_state, limits, _checked: () })
}

struct Hearing<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    parsed: &'a Parsed<'a>,
    session: Option<&'a [u8]>,
    limits: Vec<usize>,
    lacking_scope: Vec<Arc<Rule>>,
}

impl Hearing<'_> {
    async fn hear(&mut self, call: Call<'_>, exchange: &mut Exchange) -> Result<(), Box<Refusal>> {
        let (gateway, policy) = (self.gateway, &self.gateway.route.policy);
        if call.target.is_some_and(|target| policy.is_ambiguous(target)) {
            return Err(Refusal::AmbiguousName.into());
        }
        let case = policy.case(self.caller.actor(), gateway.standing(self.caller), call);
        let hints = match call.target {
            Some(Target { kind: TargetKind::Tool, name }) if case.needs_hints() => {
                match gateway.tool(self.caller, self.parsed, self.session, name).await {
                    Ok(tool) => tool.unwrap_or_default().hints,
                    Err(refusal) if case.enforces_hints() => return Err(refusal),
                    Err(_) => Hints::default(),
                }
            }
            _ => Hints::default(),
        };
        let verdict = case.judge(self.caller.scope(), hints);
        exchange.observe(verdict.observed.iter().map(|rule| rule.clause.name.clone()));
        if let (Arguments::Given(Some(json)), [_, ..]) = (call.arguments, &verdict.recording[..]) {
            let also = verdict.recording.iter().filter_map(|rule| rule.redact.as_ref());
            exchange.arguments = Some(gateway.app.redactor.redact(json, also));
        }
        if let Some(denial) = verdict.denial {
            exchange.target = call.target.map(|target| (target.kind, target.name.to_owned()));
            let hidden = exchange.target.clone().filter(|_| denial.is_hidden);
            return Err(match denial.finding {
                Finding::Ambiguous(malformed) if hidden.is_none() => Refusal::Malformed(malformed),
                finding => Refusal::Denied { rule: denial.rule.clone(), finding, hidden },
            }
            .into());
        }
        self.lacking_scope.extend(verdict.lacking_scope.into_iter().cloned());
        self.limits.extend(case.limits());
        Ok(())
    }
}
