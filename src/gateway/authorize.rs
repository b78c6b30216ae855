//! Authorize: the caller owns each handle in the message, and the rules hold for each thing that it
//! names, directly or through a completion, a subscription or a task.

use std::{ptr, sync::Arc};

use super::{Exchange, Gateway, Refusal, handles::RequestState, parse::Parsed};
use crate::{
    access::Caller,
    backend::Entry,
    config::Rule,
    limits::Meter,
    mcp::{Era, Method, answer::Hints, apps, era::TASKS_EXTENSION},
    model::{Target, TargetKind},
    policy::{self, Arguments, Call, Case, Finding},
    store::TaskOrigin,
};

/// A request that the rules let through.
pub struct Authorized<'r> {
    pub parsed: &'r Parsed<'r>,
    /// The server's own session id.
    pub session: Option<Vec<u8>>,
    pub request_state: Option<RequestState>,
    /// In the order in which to charge them.
    pub meters: Vec<&'r Arc<Meter>>,
    _checked: (),
}

pub async fn authorize<'r>(
    gateway: &'r Gateway,
    caller: &'r Caller,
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
    let session = gateway.session_of(caller, parsed)?;
    let request_state = message
        .request_state
        .as_ref()
        .map(|state| gateway.open_request_state(caller, exchange, &state.text));
    let request_state =
        request_state.map(|opened| opened.ok_or(Refusal::ForeignRequestState)).transpose()?;

    let mut origins = Vec::new();
    // What a subscription to a bundle names, each member judges.
    for task in message.tasks().filter(|_| !gateway.is_bundle()) {
        let scope = gateway.task_scope(caller);
        let origin = Box::pin(gateway.app.store.task(&scope, task, caller.actor().principal.key()));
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
        meters: Vec::new(),
        lacking_scope: Vec::new(),
    };
    let given = Arguments::Given(message.arguments);
    let arguments =
        if message.known == Some(Method::Complete) { Arguments::Unknown } else { given };
    let named = message.targets().filter(|_| !gateway.is_bundle()).map(|target| Call {
        verb,
        target: Some(target),
        arguments,
    });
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
    if message.known == Some(Method::ListResources) && gateway.restricts() && !gateway.is_bundle() {
        // So that the filter knows whose templates the list has. Reading one needs more than a try.
        _ = gateway.learn_tools(caller, parsed, session.as_deref()).await;
    }
    // Stepping up would be in vain if anything else stood in the way, so this comes last.
    let Hearing { mut meters, lacking_scope, .. } = hearing;
    if !lacking_scope.is_empty() {
        return Err(Refusal::LacksScope(lacking_scope).into());
    }
    if gateway.via.is_some() || message.known == Some(Method::Listen) {
        meters.sort_by_key(|meter| policy::breadth(&meter.limit));
    }
    Ok(Authorized { parsed, session, request_state, meters, _checked: () })
}

struct Hearing<'r, 's> {
    gateway: &'r Gateway,
    caller: &'r Caller,
    parsed: &'r Parsed<'r>,
    session: Option<&'s [u8]>,
    meters: Vec<&'r Arc<Meter>>,
    lacking_scope: Vec<Arc<Rule>>,
}

impl<'r> Hearing<'r, '_> {
    async fn hear(&mut self, call: Call<'_>, exchange: &mut Exchange) -> Result<(), Box<Refusal>> {
        let gateway = self.gateway;
        for (route, standing) in gateway.judges(self.caller) {
            let is_bundle = !ptr::eq(route, &*gateway.route);
            if is_bundle
                && route.server.rules.is_empty()
                && route.server.limits.iter().all(|limit| limit.clause.server.is_none())
            {
                continue;
            }
            let outer =
                call.target.filter(|_| is_bundle).map(|target| gateway.name_in_bundle(target));
            let target = call
                .target
                .map(|target| Target { name: outer.as_deref().unwrap_or(target.name), ..target });
            if target.is_some_and(|target| route.policy.is_ambiguous(target)) {
                return Err(Refusal::AmbiguousName.into());
            }
            let case = route.policy.case(self.caller.actor(), standing, Call { target, ..call });
            self.judge(&case, call, exchange).await?;
            for position in case.limits() {
                let meter = &route.meters[position];
                // A top-level limit is the member's to charge for a call, and the bundle's for a list.
                let is_own = meter.limit.clause.server.is_some();
                let is_due = match is_bundle {
                    true => is_own && position < route.server.limits.len() && !exchange.is_inner,
                    false => is_own || !exchange.is_inner,
                };
                if is_due && !self.meters.iter().any(|other| Arc::ptr_eq(other, meter)) {
                    self.meters.push(meter);
                }
            }
        }
        match call.target {
            // A task was judged when it began.
            Some(target) if !self.parsed.message.known.is_some_and(Method::is_about_a_task) => {
                self.vet(target).await
            }
            _ => Ok(()),
        }
    }

    async fn judge(
        &mut self,
        case: &Case<'_, '_>,
        call: Call<'_>,
        exchange: &mut Exchange,
    ) -> Result<(), Box<Refusal>> {
        let hints = match call.target {
            Some(target @ Target { kind: TargetKind::Tool, .. }) if case.needs_hints() => {
                match self.hints(target).await {
                    Err(refusal) if case.enforces_hints() => return Err(refusal),
                    hints => hints.unwrap_or_default(),
                }
            }
            _ => Hints::default(),
        };
        let verdict = case.judge(self.caller.scope(), hints);
        exchange.observe(verdict.observed.iter().map(|rule| rule.clause.name.clone()));
        if let (Arguments::Given(Some(json)), [_, ..]) = (call.arguments, &verdict.recording[..]) {
            let also = verdict.recording.iter().filter_map(|rule| rule.redact.as_ref());
            let unredacted = exchange.arguments.take().map(|earlier| earlier.to_string());
            exchange.arguments =
                Some(self.gateway.app.redactor.redact(unredacted.as_deref().unwrap_or(json), also));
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
        Ok(())
    }

    async fn hints(&self, tool: Target<'_>) -> Result<Hints, Box<Refusal>> {
        if let Some(pins) = &self.gateway.route.pins {
            return Ok(pins.pin(tool.kind, tool.name).map(|pin| pin.hints).unwrap_or_default());
        }
        Ok(self.entry(tool).await?.map(|entry| entry.hints).unwrap_or_default())
    }

    /// Whether pins and `apps` let the target be used. The rules come first, as they may hide it.
    async fn vet(&self, target: Target<'_>) -> Result<(), Box<Refusal>> {
        let (gateway, Target { kind, name }) = (self.gateway, target);
        let unknown = |cause| Err(Refusal::Unknown(kind, name.to_owned(), cause).into());
        if kind == TargetKind::Resource {
            if apps::is_template(name) && gateway.restricts() {
                gateway.learn_tools(self.caller, self.parsed, self.session).await?;
                if gateway.strips_apps() {
                    return unknown("`apps` is false");
                } else if !gateway.shows_template(self.caller, name) {
                    return unknown(
                        "the caller may use none of the tools that link to this template",
                    );
                }
            }
            return Ok(());
        }
        if gateway.route.pins.is_some() {
            let seen = self.entry(target).await?;
            // What the server lists to nobody, it has shown nobody in another form.
            let checked = gateway.route.pins.as_ref().map(|pins| match &seen {
                Some(entry) => pins.check(kind, name, entry.fingerprint),
                None => pins.pin(kind, name).map(drop),
            });
            checked
                .transpose()
                .map_err(|deviation| Refusal::Unpinned(kind, name.to_owned(), deviation))?;
        }
        if kind == TargetKind::Tool
            && gateway.strips_apps()
            && self.entry(target).await?.is_some_and(|tool| tool.ui.hidden_from_model)
        {
            return unknown("it is only for Apps, and `apps` is false");
        }
        Ok(())
    }

    async fn entry(&self, target: Target<'_>) -> Result<Option<Arc<Entry>>, Box<Refusal>> {
        self.gateway.entry(self.caller, self.parsed, self.session, target).await
    }
}
