//! Filter: take out of a server's message what this caller may not see, and bind its handles to
//! them. Whole answers and the events of a stream go through the same function.

use bytes::Bytes;

use super::{Exchange, Gateway, Refusal, handles::TASK_LIFETIME};
use crate::{
    access::Caller,
    backend::{BackendError, Body, Reply},
    mcp::{
        answer::{Answer, Hints, List},
        json::Splices,
    },
    model::{Outcome, Target, TargetKind, Time},
    policy::Call,
    store::{StoreError, TaskOrigin},
};

const PRIVATE: &str = r#""private""#;

pub enum Filtered {
    Unchanged,
    Edited(Vec<u8>),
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
        Filtered::Edited(edited) => *body = edited.into(),
        Filtered::Withheld => *body = Bytes::new(),
        // Clients read the text of an HTTP error, and of a 202, but look for no message in it.
        Filtered::Unreadable
            if reply.status == http::StatusCode::OK && exchange.rpc_id.is_some() =>
        {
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
    let (route, restricts) = (&gateway.route, gateway.route.policy.restricts());
    let Ok(answer) = Answer::scan(bytes) else {
        return Ok(if restricts && !bytes.trim_ascii().is_empty() {
            Filtered::Unreadable
        } else {
            Filtered::Unchanged
        });
    };
    match (answer.method.as_deref(), answer.uri.as_deref()) {
        (Some("notifications/tools/list_changed"), _) => route.backend.catalogue.expire(),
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
    Ok(if splices.is_empty() {
        Filtered::Unchanged
    } else {
        Filtered::Edited(splices.apply(bytes))
    })
}

/// `result` is where the answer's result opens.
async fn filter_result(
    gateway: &Gateway,
    caller: &Caller,
    (bytes, answer, result): (&[u8], &Answer<'_>, usize),
    exchange: &Exchange,
    splices: &mut Splices,
) -> Result<(), StoreError> {
    let (route, restricts) = (&gateway.route, gateway.route.policy.restricts());
    for list in &answer.lists {
        if list.kind == Some(TargetKind::Tool) {
            route.backend.catalogue.learn(bytes, &list.items);
        }
        Box::pin(filter_list(gateway, caller, list, splices)).await?;
    }
    // What a server tells one user, by their own credential or process, is not for a shared cache.
    let restricts = restricts || route.server.tells_users_apart();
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
            &route.server.name,
            task,
            owner,
            &origin,
            Time::now() + TASK_LIFETIME,
        ))
        .await?;
    }
    Ok(())
}

async fn filter_list(
    gateway: &Gateway,
    caller: &Caller,
    list: &List<'_>,
    splices: &mut Splices,
) -> Result<(), StoreError> {
    let route = &gateway.route;
    let Some(kind) = list.kind else {
        let mut own = Vec::new();
        for item in &list.items {
            let id = item.name.as_deref().unwrap_or_default();
            let origin = gateway
                .app
                .store
                .task(&route.server.name, id, caller.actor().principal.key())
                .await?;
            own.push((item.range.clone(), origin.is_some()));
        }
        splices.retain(own.into_iter());
        return Ok(());
    };
    if route.policy.restricts() {
        splices.retain(list.items.iter().map(|item| {
            let is_shown = item
                .name
                .as_deref()
                .is_some_and(|name| gateway.shows(caller, Target { kind, name }, item.hints));
            (item.range.clone(), is_shown)
        }));
    }
    Ok(())
}

impl Gateway {
    fn shows(&self, caller: &Caller, target: Target<'_>, hints: Hints) -> bool {
        let policy = &self.route.policy;
        !policy.is_ambiguous(target)
            && policy
                .case(caller.actor(), self.standing(caller), Call::using(target))
                .is_possible(hints)
    }
}
