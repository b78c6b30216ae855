//! A call from a client with a handshake to a stateless server. What the server needs, it says by
//! `input_required`; the client is asked by requests, and the call is repeated with the answers.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::oneshot;

use super::{Session, Source, passed_headers, stateless::without_roots};
use crate::{
    backend::{
        Backend, BackendError, Behalf, Request,
        link::{ASK_LIFETIME, Ask, Call, Incoming, Link},
        profile::lacking_for,
    },
    mcp::{Draft, LogLevel, Method, STATELESS_REVISION, error, headers, meta},
    model::{Id, Target, TargetKind},
    outbound::Pool,
};

const MAX_ROUNDS: usize = 32;
const MAX_QUESTIONS: usize = 64;
/// Between rounds in which the server asks for nothing.
const PAUSE: Duration = Duration::from_millis(250);

pub struct Questions {
    session: Arc<Session>,
    pool: Pool,
    request: Draft,
    headers: HeaderMap,
    call: Call,
    rounds: usize,
    /// Of the round that has ended: what is still to be put to the client, and what it has to answer.
    unsent: VecDeque<Draft>,
    unanswered: Option<Vec<(Bytes, oneshot::Receiver<Draft>)>>,
}

impl Questions {
    pub async fn begin(
        backend: &Arc<Backend>,
        behalf: &Behalf<'_>,
        original: &Request<'_>,
        session: Arc<Session>,
        link: Arc<Link>,
        mut request: Draft,
    ) -> Result<Self, BackendError> {
        const META: [&str; 2] = ["params", "_meta"];
        let mut headers = passed_headers(original);
        if let (Some(Method::CallTool), Some(name), Some(_)) =
            (original.message.known, original.message.name(), backend.server.remote())
        {
            // A server that cannot list its tools may still run one.
            let tool = backend
                .entry(behalf, Target { kind: TargetKind::Tool, name })
                .await
                .unwrap_or_default();
            for param in tool.iter().flat_map(|tool| tool.params.iter()) {
                headers.remove(&param.header);
                headers.extend(
                    param
                        .text(&mut request)
                        .map(|text| (param.header.clone(), headers::encode(&text))),
                );
            }
        }
        let level = session.state.lock().log_level.unwrap_or(LogLevel::Debug);
        let mut stated = request.take(&META).unwrap_or(Draft::object([]));
        stated.set(&[meta::VERSION], STATELESS_REVISION);
        stated.set(&[meta::CAPABILITIES], session.crossing.for_stateless.clone());
        stated.set(&[meta::CLIENT], session.info.clone());
        stated.set(&[meta::LOG_LEVEL], level.name());
        request.set(&META, stated);
        request.take(&["params", "task"]);
        without_roots(backend, &mut request);
        let call = link.call(behalf.pool, request.clone(), headers.clone(), true).await?;
        let pool = behalf.pool.clone();
        Ok(Self {
            session,
            pool,
            request,
            headers,
            call,
            rounds: 1,
            unsent: VecDeque::new(),
            unanswered: None,
        })
    }

    /// Returns the error for the client if it cannot be asked what the server needs.
    fn ask(&mut self, mut result: Draft) -> Option<Draft> {
        let fail = |code, message: &str| Some(Draft::error(self.call.id(), code, message));
        let mut wanted = result.take(&["inputRequests"]).unwrap_or(Draft::object([]));
        let wanted = wanted.members().map(std::mem::take).unwrap_or_default();
        if self.rounds >= MAX_ROUNDS || wanted.len() > MAX_QUESTIONS {
            return fail(error::INTERNAL_ERROR, "The server asked for input too often");
        }
        let mut unanswered = Vec::new();
        for (key, mut request) in wanted {
            if let Some(capability) = lacking_for(&self.session.crossing.askable, &mut request) {
                return fail(
                    error::INVALID_REQUEST,
                    &format!("The server needs the client capability `{capability}`"),
                );
            }
            let (id, (reply, replied)) = (Id::random().to_string(), oneshot::channel());
            if request.text(&["params", "mode"]).as_deref() == Some("url") {
                request.set(&["params", "elicitationId"], id.as_str());
            }
            self.unsent.push_back(self.session.put(Ask { id, request, reply }));
            unanswered.push((key, replied));
        }
        self.request.take(&["params", "requestState"]);
        if let Some(state) = result.take(&["requestState"]) {
            self.request.set(&["params", "requestState"], state);
        }
        self.unanswered = Some(unanswered);
        None
    }

    /// Repeats the call with the client's answers, or returns the client's error in their place.
    async fn repeat(
        &mut self,
        unanswered: Vec<(Bytes, oneshot::Receiver<Draft>)>,
    ) -> Result<Option<Draft>, BackendError> {
        let mut answers = Vec::new();
        for (key, replied) in unanswered {
            let response =
                tokio::time::timeout(ASK_LIFETIME, replied).await.ok().and_then(Result::ok);
            let unanswered = || {
                Draft::error(
                    self.call.id(),
                    error::INTERNAL_ERROR,
                    "The server's question was not answered",
                )
            };
            let mut response = response.unwrap_or_else(unanswered);
            let Some(result) = response.take(&["result"]) else {
                response.set(&["id"], self.call.id());
                return Ok(Some(response));
            };
            answers.push((key, result));
        }
        self.request.take(&["params", "inputResponses"]);
        match answers.is_empty() {
            true => tokio::time::sleep(PAUSE).await,
            false => self.request.set(&["params", "inputResponses"], Draft::Object(answers)),
        }
        self.rounds += 1;
        let link = self.call.link().clone();
        // An earlier round has run, so this failure must not lead to a fresh start.
        let call = link.call(&self.pool, self.request.clone(), self.headers.clone(), true).await;
        self.call = call.map_err(|error| BackendError::Interrupted(error.diagnosis()))?;
        Ok(None)
    }
}

impl Source for Questions {
    async fn next(&mut self) -> Result<Option<Draft>, BackendError> {
        loop {
            if let Some(request) = self.unsent.pop_front() {
                return Ok(Some(request));
            }
            if let Some(unanswered) = self.unanswered.take()
                && let Some(error) = Box::pin(self.repeat(unanswered)).await?
            {
                return Ok(Some(error));
            }
            let message = match self.call.next().await {
                Incoming::Answer(mut answer) => {
                    match answer.text(&["result", "resultType"]).as_deref() {
                        Some("input_required") => {
                            answer.take(&["result"]).and_then(|result| self.ask(result))
                        }
                        _ => Some(in_handshake_terms(answer)),
                    }
                }
                other => self.session.pass(other)?,
            };
            if message.is_some() {
                return Ok(message);
            }
        }
    }
}

/// Older clients refuse an empty result that has anything in it.
fn in_handshake_terms(mut answer: Draft) -> Draft {
    for key in ["resultType", "ttlMs", "cacheScope"] {
        answer.take(&["result", key]);
    }
    if answer.take(&["result", "_meta", meta::SERVER]).is_some()
        && answer
            .get(&["result", "_meta"])
            .and_then(Draft::members)
            .is_some_and(|rest| rest.is_empty())
    {
        answer.take(&["result", "_meta"]);
    }
    if answer.number(&["error", "code"]) == Some(error::INVALID_PARAMS)
        && answer.has(&["error", "data", "uri"])
    {
        answer.set(&["error", "code"], serde_json::Value::from(error::RESOURCE_NOT_FOUND));
    }
    answer
}
