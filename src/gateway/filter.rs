//! Filter: take out of a server's message what this caller may not see, and bind its handles to
//! them. Whole answers and the events of a stream go through the same function.

use bytes::Bytes;

use super::{Exchange, Gateway, Refusal, apps, bundle, handles::TASK_LIFETIME, pinned};
use crate::{
    access::Caller,
    backend::{BackendError, Body, Reply},
    mcp::{
        Draft,
        answer::{Answer, Hints, Item},
        apps::{ToolUi, is_template},
        json::Splices,
    },
    model::{Outcome, Target, TargetKind, Time},
    policy::Call,
    store::{StoreError, TaskOrigin},
};

const PRIVATE: &str = r#""private""#;

pub enum Filtered {
    Unchanged,
    Edited(Bytes),
    Withheld,
    /// It is not a JSON object, and the server has rules that it could be hiding a list from.
    Unreadable,
}

/// Filters a whole answer. A stream's events are filtered as they come.
pub async fn filter(
    gateway: &Gateway,
    caller: &Caller,
    mut reply: Reply,
    exchange: &mut Exchange,
) -> Result<Reply, Box<Refusal>> {
    let Body::Whole(body) = &mut reply.body else { return Ok(reply) };
    exchange.outcome = Some(Outcome::Ok);
    match message(gateway, caller, body, exchange).await? {
        Filtered::Edited(edited) => *body = edited,
        Filtered::Withheld => *body = Bytes::new(),
        Filtered::Unreadable if reply.status == http::StatusCode::ACCEPTED => *body = Bytes::new(),
        // Clients show the text of an HTTP error. In anything else they may look for a message.
        Filtered::Unreadable if reply.status.is_success() || body.contains(&b'{') => {
            return Err(
                Refusal::Backend(BackendError::Unreadable("it is not a JSON-RPC message")).into()
            );
        }
        Filtered::Unreadable | Filtered::Unchanged => {}
    }
    if !reply.status.is_success() {
        exchange.fail(Outcome::Error, format!("the server answered {}", reply.status));
    }
    Ok(reply)
}

pub async fn message(
    gateway: &Gateway,
    caller: &Caller,
    bytes: &[u8],
    exchange: &mut Exchange,
) -> Result<Filtered, StoreError> {
    let (route, restricts) = (&gateway.route, gateway.restricts());
    // All that a bundle says has been through its members' filters.
    if gateway.is_bundle() {
        return Ok(Filtered::Unchanged);
    }
    let Some(answer) =
        Answer::scan(bytes).ok().filter(|answer| !answer.is_ambiguous || route.pins.is_none())
    else {
        return Ok(if restricts && !bytes.trim_ascii().is_empty() {
            Filtered::Unreadable
        } else {
            Filtered::Unchanged
        });
    };
    match (answer.method.as_deref(), answer.uri.as_deref()) {
        (Some("notifications/tools/list_changed"), _) => {
            route.backend.catalogue(TargetKind::Tool).expire()
        }
        (Some("notifications/prompts/list_changed"), _) => {
            route.backend.catalogue(TargetKind::Prompt).expire()
        }
        (Some("notifications/resources/updated"), Some(name))
            if !gateway.shows(
                caller,
                Target { kind: TargetKind::Resource, name },
                Hints::default(),
            ) =>
        {
            return Ok(Filtered::Withheld);
        }
        _ => {}
    }
    if answer.is_error || answer.tool_failed {
        exchange.fail(
            Outcome::Error,
            if answer.is_error { "the server answered with an error" } else { "the tool failed" },
        );
    }
    let mut splices = Splices::default();
    if let (Some(id), Some(stand_in), Some(original)) =
        (&answer.id, &exchange.stand_in_id, &exchange.rpc_id)
        && bytes[id.clone()] == *stand_in.as_bytes()
    {
        splices.replace(id.clone(), original);
    }
    if let Some(result) = answer.result {
        exchange.outcome.get_or_insert(Outcome::Ok);
        filter_result(gateway, caller, (bytes, &answer, result), exchange, &mut splices).await?;
    }
    let edited = (!splices.is_empty()).then(|| Bytes::from(splices.apply(bytes)));
    Ok(rework(gateway, &answer, edited.as_deref().unwrap_or(bytes), exchange)
        .or(edited)
        .map_or(Filtered::Unchanged, Filtered::Edited))
}

/// The edits that go deeper than a splice: for pins, for `apps`, and for a bundle's names.
fn rework(
    gateway: &Gateway,
    answer: &Answer<'_>,
    bytes: &[u8],
    exchange: &mut Exchange,
) -> Option<Bytes> {
    let pins = answer.has_texts.then(|| gateway.route.pins.as_ref()).flatten();
    let is_renamed =
        gateway.via.is_some() && (!answer.lists.is_empty() || bundle::may_have_names(bytes));
    if pins.is_none() && !is_renamed && gateway.apps().next().is_none() {
        return None;
    }
    let mut message = Draft::Raw(Bytes::copy_from_slice(bytes));
    pins.iter().for_each(|pins| pinned::screen(pins, &mut message, exchange));
    gateway.apps().for_each(|setting| apps::screen(setting, &mut message));
    if is_renamed {
        bundle::qualify_message(&mut message, exchange);
    }
    Some(message.bytes())
}

/// `result` is where the answer's result opens.
async fn filter_result(
    gateway: &Gateway,
    caller: &Caller,
    (bytes, answer, result): (&[u8], &Answer<'_>, usize),
    exchange: &Exchange,
    splices: &mut Splices,
) -> Result<(), StoreError> {
    let (route, restricts) = (&gateway.route, gateway.restricts());
    for list in &answer.lists {
        match list.kind {
            Some(kind) => filter_list(caller, (bytes, kind, &list.items), exchange, splices),
            None => Box::pin(filter_tasks(gateway, caller, &list.items, splices)).await?,
        }
    }
    // What a server tells one user, by their own credential or process, is not for a shared cache.
    let restricts = restricts || route.server.tells_users_apart() || route.server.is_exclusive();
    match &answer.cache_scope {
        Some(scope) if restricts => splices.replace(scope.clone(), PRIVATE),
        None if restricts && answer.is_stateless && !answer.lists.is_empty() => {
            splices.add_member(result, "cacheScope", PRIVATE)
        }
        _ => {}
    }
    // A call that paid a quota gets a state even if the server needs none, as its receipt.
    if answer.needs_input && (answer.request_state_text.is_some() || exchange.has_quota) {
        let sealed = format!(
            r#""{}""#,
            gateway.seal_request_state(caller, exchange, answer.request_state_text.as_deref())
        );
        match &answer.request_state {
            Some(state) => splices.replace(state.clone(), sealed),
            None => splices.add_member(result, "requestState", &sealed),
        }
    }
    if let Some(task) = &answer.new_task {
        let (owner, origin) =
            (caller.actor().principal.key(), TaskOrigin { target: exchange.target.clone() });
        Box::pin(gateway.app.store.add_task(
            &gateway.task_scope(caller),
            task,
            owner,
            &origin,
            Time::now() + TASK_LIFETIME,
        ))
        .await?;
    }
    Ok(())
}

async fn filter_tasks(
    gateway: &Gateway,
    caller: &Caller,
    tasks: &[Item<'_>],
    splices: &mut Splices,
) -> Result<(), StoreError> {
    let (server, owner, mut own) =
        (&gateway.task_scope(caller), caller.actor().principal.key(), Vec::new());
    for task in tasks {
        let origin =
            gateway.app.store.task(server, task.name.as_deref().unwrap_or_default(), owner).await?;
        own.push((task.range.clone(), origin.is_some()));
    }
    splices.retain(own.into_iter());
    Ok(())
}

fn filter_list(
    caller: &Caller,
    (bytes, kind, items): (&[u8], TargetKind, &[Item<'_>]),
    exchange: &Exchange,
    splices: &mut Splices,
) {
    let gateway = &exchange.gateway;
    if kind != TargetKind::Resource {
        gateway.route.backend.catalogue(kind).learn(bytes, items);
    }
    if !gateway.restricts() {
        return;
    }
    let (pins, strips_apps) = (gateway.route.pins.as_ref(), gateway.strips_apps());
    let is_shown = |item: &Item<'_>, name| {
        let target = Target { kind, name };
        let is_for_apps =
            || item.meta.clone().is_some_and(|meta| ToolUi::read(&bytes[meta]).hidden_from_model);
        pins.as_ref()
            .is_none_or(|pins| pinned::shows(pins, target, &bytes[item.range.clone()], exchange))
            && gateway.shows(caller, target, item.hints)
            && !(strips_apps && is_for_apps())
            && (kind != TargetKind::Resource
                || !is_template(name)
                || gateway.shows_template(caller, name))
    };
    splices.retain(items.iter().map(|item| {
        (item.range.clone(), item.name.as_deref().is_some_and(|name| is_shown(item, name)))
    }));
}

impl Gateway {
    /// Whether anything may have to be kept from a caller.
    pub(super) fn restricts(&self) -> bool {
        self.route.policy.restricts()
            || self.via.as_ref().is_some_and(|via| via.bundle.policy.restricts())
            || self.apps().next().is_some()
            || self.route.pins.is_some()
    }

    pub(super) fn shows(&self, caller: &Caller, target: Target<'_>, hints: Hints) -> bool {
        self.judges(caller).enumerate().all(|(level, (route, standing))| {
            let name = if level == 0 { target.name.into() } else { self.name_in_bundle(target) };
            let target = Target { name: &name, ..target };
            !route.policy.is_ambiguous(target)
                && route
                    .policy
                    .case(caller.actor(), standing, Call::using(target))
                    .is_possible(hints)
        })
    }
}
