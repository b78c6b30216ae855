//! What a bundle asks of all its members, side by side. One that is slow, down, forbidden or not
//! connected is left out, and hides nothing else.

use std::{collections::BTreeMap, rc::Rc};

use actix_web::http::{Method as Verb, header::HeaderValue};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{inner::Inner, streams};
use crate::{
    access::Caller,
    backend::{self, BackendError, Profile, Reply},
    gateway::{Exchange, Gateway, Refusal, apps, limit::Permit, parse::Parsed},
    mcp::{Draft, Era, Greeting, HANDSHAKE_REVISION, LogLevel, Malformed, Method, era, error},
    model::{TargetKind, member},
};

/// A member with more pages or entries than this goes on in the bundle's next page.
const MAX_PAGES: usize = 100;
const MAX_ENTRIES: usize = 2000;

pub async fn gather(
    gateway: &Gateway,
    caller: &Caller,
    permit: Permit<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Box<Refusal>> {
    let parsed = permit.into_request().parsed;
    let (message, era) = (&parsed.message, parsed.era());
    let members: Vec<_> =
        gateway.members_for(caller).map(|member| Inner::new(member, parsed, exchange)).collect();
    let mut request = Draft::Raw(parsed.body.clone());
    if era == Era::Stateless
        && let Some(reply) =
            backend::refuse_revision(parsed.head.method == Verb::POST, message, &mut request)
    {
        return Ok(reply);
    }
    let id = request.take(&["id"]).unwrap_or(Draft::literal("null"));
    let answer = |result: Draft| Reply::json(StatusCode::OK, &Draft::result(id.clone(), result));
    let mut round =
        Round { deadline: Instant::now() + gateway.route.server.timeout, gateway, exchange };
    Ok(match (message.known.filter(|_| message.is_request()), era) {
        (Some(Method::Initialize), _) => {
            if gateway.strips_apps() {
                apps::hide_capability(&mut request);
            }
            let too_large = Malformed::Params("the client's capabilities take at most 4096 bytes");
            let profile =
                Profile::read(&request.value(&["params"])).ok_or(Refusal::Malformed(too_large))?;
            let sealed = gateway.seal_session(caller, &profile.to_session());
            let session = HeaderValue::from_str(&sealed).ok();
            let greeting = round
                .greet(
                    members.into_iter().map(|inner| inner.in_session(session.clone())).collect(),
                    era,
                )
                .await?;
            Reply {
                session: Some(sealed.into()),
                ..answer(greeting.initialize_result(&profile.revision).into())
            }
        }
        (Some(Method::Discover), Era::Stateless) => {
            answer(round.greet(members, era).await?.discover_result().into())
        }
        (Some(Method::Listen), Era::Stateless) => {
            streams::merge(gateway, members, Some(id.clone())).await
        }
        (Some(Method::Ping), _) => answer(json!({}).into()),
        (Some(Method::SetLevel), _) => {
            let level =
                request.text(&["params", "level"]).and_then(|level| LogLevel::parse(&level));
            level.ok_or(Refusal::Malformed(Malformed::Params(
                "`params.level` is not a log level",
            )))?;
            round.each(&members, Inner::ask).await?;
            answer(json!({}).into())
        }
        (Some(method), _) if list_key(method).is_some() => {
            answer(round.list(caller, members, (method, era), &mut request).await?)
        }
        _ if message.is_request() => {
            return Err(Refusal::UnknownMethod { is_stateless: era == Era::Stateless }.into());
        }
        _ if parsed.head.method != Verb::POST && parsed.head.session.is_none() => {
            return Err(Refusal::WrongHttpMethod.into());
        }
        _ if parsed.head.method == Verb::GET => streams::merge(gateway, members, None).await,
        // A response, a cancellation or the session's end. A member ignores what is not about its own.
        _ => {
            round.each(&members, Inner::send).await?;
            Reply::empty(if parsed.head.method == Verb::DELETE {
                StatusCode::OK
            } else {
                StatusCode::ACCEPTED
            })
        }
    })
}

fn list_key(method: Method) -> Option<&'static str> {
    Some(match method {
        Method::ListTools => "tools",
        Method::ListPrompts => "prompts",
        Method::ListResources => "resources",
        Method::ListTemplates => "resourceTemplates",
        Method::ListTasks => "tasks",
        _ => return None,
    })
}

struct Round<'a> {
    gateway: &'a Gateway,
    exchange: &'a mut Exchange,
    deadline: Instant,
}

impl Round<'_> {
    /// What `work` gives for each member. Why any is missing goes into the trail.
    async fn each<'m, T>(
        &mut self,
        members: &'m [Inner],
        work: impl AsyncFn(&Inner) -> Result<T, Box<Refusal>>,
    ) -> Result<Vec<(&'m str, T)>, Box<Refusal>> {
        let late = || {
            Err(Refusal::Backend(BackendError::Timeout(self.gateway.route.server.timeout)).into())
        };
        let in_time = async |inner| {
            tokio::time::timeout_at(self.deadline, work(inner)).await.unwrap_or_else(|_| late())
        };
        let outcomes = join_all(members.iter().map(in_time)).await;
        let (mut done, mut reasons) = (Vec::new(), Vec::new());
        for (inner, outcome) in members.iter().zip(outcomes) {
            match outcome.map_err(|refusal| *refusal) {
                Ok(outcome) => done.push((inner.name(), outcome)),
                Err(Refusal::UnknownSession) => return Err(Refusal::UnknownSession.into()),
                Err(refusal) => {
                    let reason = refusal.cause().unwrap_or_else(|| refusal.message(self.exchange));
                    if matches!(refusal, Refusal::Backend(_)) {
                        inner.member.complain(self.exchange.id, &reason);
                    }
                    reasons.push(format!("without {}: {reason}", inner.name()));
                }
            }
        }
        if !reasons.is_empty() {
            self.exchange.note(reasons.join("; "));
        }
        Ok(done)
    }

    async fn greet(&mut self, members: Vec<Inner>, era: Era) -> Result<Greeting, Box<Refusal>> {
        let read = async |inner: &Inner| {
            let greeting = Greeting::read(era, inner.ask().await?.value(&["result"]));
            Ok(greeting.ok_or(Refusal::Backend(BackendError::Unreadable("it did not greet")))?)
        };
        let greetings = self.each(&members, read).await?;
        let mut capabilities = json!({});
        // A member that is missing now may come later, and a client would not ask it for anything.
        if greetings.len() < members.len() {
            era::CHANGING_LISTS
                .iter()
                .for_each(|(list, ..)| capabilities[list] = json!({ "listChanged": true }));
        }
        let mut instructions = Vec::new();
        for (name, greeting) in greetings {
            unite(&mut capabilities, greeting.capabilities);
            let heading =
                format!("## {name} (tools and prompts are named {name}{}NAME)", member::SEPARATOR);
            instructions.extend(greeting.instructions.map(|text| format!("{heading}\n\n{text}")));
        }
        let server = &self.gateway.route.server;
        Ok(Greeting {
            revision: HANDSHAKE_REVISION.into(),
            info: json!({ "name": server.name, "title": server.title, "version": era::own_info()["version"] }),
            instructions: (!instructions.is_empty()).then(|| instructions.join("\n\n")),
            capabilities,
            era,
        })
    }

    async fn list(
        &mut self,
        caller: &Caller,
        mut members: Vec<Inner>,
        (method, era): (Method, Era),
        request: &mut Draft,
    ) -> Result<Draft, Box<Refusal>> {
        let key = list_key(method).unwrap_or_default();
        if let Some(sealed) =
            request.text(&["params", "cursor"]).filter(|cursor| !cursor.is_empty())
        {
            let cursors = self
                .gateway
                .open_cursors(caller, self.exchange, &sealed)
                .ok_or(Refusal::ForeignCursor)?;
            members.retain_mut(|inner| {
                cursors
                    .get(inner.name())
                    .map(|cursor| inner.message.set(&["params", "cursor"], cursor.as_str()))
                    .is_some()
            });
        }
        let (mut entries, mut cursors, deadline) = (Vec::new(), BTreeMap::new(), self.deadline);
        for (name, (mut pages, cursor)) in
            self.each(&members, async |inner| pages(inner, key, deadline).await).await?
        {
            if method == Method::ListTools {
                self.gateway.keep_from_apps(name, &mut pages);
            }
            entries.extend(pages);
            cursors.extend(cursor.map(|cursor| (name.to_owned(), cursor)));
        }
        for entry in entries.iter_mut().filter(|_| method == Method::ListTools) {
            entry.text(&["name"]).into_iter().for_each(|name| self.gateway.mind_length(&name));
        }
        let mut result = Draft::object([(key, Draft::Array(entries))]);
        if !cursors.is_empty() {
            result.set(
                &["nextCursor"],
                self.gateway.seal_cursors(caller, self.exchange, &cursors).as_str(),
            );
        }
        if era == Era::Stateless {
            result.set(&["resultType"], "complete");
            result.set(&["ttlMs"], 0);
            result.set(&["cacheScope"], "private");
        }
        Ok(result)
    }
}

/// A member's entries, and its cursor if there are more. One without such a list has none.
async fn pages(
    inner: &Inner,
    key: &str,
    deadline: Instant,
) -> Result<(Vec<Draft>, Option<String>), Box<Refusal>> {
    let (mut inner, mut entries, mut cursor) = (inner.clone(), Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let mut page = match (tokio::time::timeout_at(deadline, inner.ask()).await, &cursor) {
            (Ok(page), _) => page?,
            (Err(_), Some(_)) => break,
            (Err(_), None) => std::future::pending().await,
        };
        if page.number(&["error", "code"]).is_some_and(|code: i32| code != error::METHOD_NOT_FOUND)
        {
            return Err(
                Refusal::Backend(BackendError::Unreadable("it answered with an error")).into()
            );
        }
        entries.append(page.items(&["result", key]).unwrap_or(&mut Vec::new()));
        cursor = page
            .text(&["result", "nextCursor"])
            .filter(|cursor| !cursor.is_empty())
            .map(String::from);
        match &cursor {
            Some(cursor) if entries.len() < MAX_ENTRIES => {
                inner.message.set(&["params", "cursor"], cursor.as_str())
            }
            _ => break,
        }
    }
    Ok((entries, cursor))
}

/// Whether a member lists the resource `uri` to this caller, or a template that could give it.
pub async fn lists_resource(
    member: &Rc<Gateway>,
    parsed: &Parsed<'_>,
    exchange: &Exchange,
    uri: &str,
) -> bool {
    let deadline = Instant::now() + exchange.gateway.route.server.timeout;
    let outer = member.outer_name(Some(TargetKind::Resource), uri);
    for (method, name_key) in
        [(Method::ListResources, "uri"), (Method::ListTemplates, "uriTemplate")]
    {
        let mut inner = Inner::new(member, parsed, exchange);
        inner.message.set(&["method"], method.name());
        inner.message.take(&["params", "uri"]);
        let listing = tokio::time::timeout_at(
            deadline,
            pages(&inner, list_key(method).unwrap_or_default(), deadline),
        );
        let Ok(Ok((mut entries, _))) = listing.await else { continue };
        let gives = |name: &str| {
            name.split_once('{').map_or(name == outer, |(start, _)| outer.starts_with(start))
        };
        if entries.iter_mut().any(|entry| entry.text(&[name_key]).is_some_and(|name| gives(&name)))
        {
            return true;
        }
    }
    false
}

/// Adds to `all` whatever `more` offers.
fn unite(all: &mut Value, more: Value) {
    match (all, more) {
        (Value::Object(all), Value::Object(more)) => {
            more.into_iter()
                .for_each(|(key, value)| unite(all.entry(key).or_insert(Value::Null), value));
        }
        (all @ (Value::Null | Value::Bool(false)), more) => *all = more,
        _ => {}
    }
}

impl Gateway {
    /// A host lets an App call the tools of its own server, which here are all the members'.
    fn keep_from_apps(&self, member: &str, tools: &mut [Draft]) {
        let mut with_apps = self.members.iter().filter(|member| {
            !member.strips_apps() && member.route.backend.catalogue(TargetKind::Tool).has_apps()
        });
        if with_apps.clone().next().is_some()
            && with_apps.all(|other| other.route.server.name != member)
        {
            for tool in tools {
                let visibility = tool.value(&["_meta", "ui", "visibility"]);
                let is_for_model =
                    visibility.as_array().is_none_or(|whom| whom.contains(&"model".into()));
                tool.set(
                    &["_meta", "ui", "visibility"],
                    json!(is_for_model.then_some("model").as_slice()),
                );
            }
        }
    }

    /// Says once that a name has grown past what clients accept.
    fn mind_length(&self, name: &str) {
        const REMEMBERED: usize = 1024;
        let mut reported = self.long_names.borrow_mut();
        if name.len() > member::LONGEST_PORTABLE_NAME
            && reported.len() < REMEMBERED
            && reported.insert(name.to_owned())
        {
            tracing::warn!(
                server = self.route.server.name,
                tool = name,
                "this name is longer than the 64 characters that some clients accept; give the member a shorter one"
            );
        }
    }
}
