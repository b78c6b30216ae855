//! A call from a stateless client to a server with a handshake. When the server asks something, the
//! call is parked and the client gets `input_required`; its retry takes the same call up again, so
//! that the tool runs once.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Source, id_of, passed_headers};
use crate::{
    backend::{
        BackendError, Behalf, Request,
        link::{Ask, Call, Incoming, Link},
        profile::{Crossing, lacking_for},
        tenant::Tenant,
    },
    mcp::{Draft, LogLevel, Method, error, meta},
    model::Id,
};

const MAX_PARKED: usize = 128;
const ASKABLE: [&str; 3] = ["elicitation/create", "sampling/createMessage", "roots/list"];

pub struct Parked {
    key: Id,
    call: Call,
    asks: Vec<Ask>,
    pub since: Instant,
}

pub struct RoundTrip {
    tenant: Arc<Tenant>,
    /// `None` once it is parked.
    call: Option<Call>,
    /// What the client has yet to answer.
    asks: Vec<Ask>,
    method: Option<Method>,
    level: Option<LogLevel>,
    is_retry: bool,
    /// What this client can be asked, which may be less than its process was told.
    crossing: Arc<Crossing>,
}

impl RoundTrip {
    /// The inner error is for the client: it retries a call that is no longer waiting.
    pub async fn begin(
        tenant: Arc<Tenant>,
        link: &Arc<Link>,
        behalf: &Behalf<'_>,
        original: &Request<'_>,
        (level, crossing): (Option<LogLevel>, Arc<Crossing>),
        mut request: Draft,
    ) -> Result<Result<Self, Draft>, BackendError> {
        let method = original.message.known;
        let mut responses = request.take(&["params", "inputResponses"]);
        let is_retry = responses.is_some();
        let Some(key) =
            request.text(&["params", "requestState"]).map(|state| state.parse::<Id>().ok())
        else {
            for key in [meta::VERSION, meta::CAPABILITIES, meta::CLIENT, meta::LOG_LEVEL] {
                request.take(&["params", "_meta", key]);
            }
            let takes_asks = method.is_some_and(Method::takes_round_trips);
            let call =
                link.call(behalf.pool, request, passed_headers(original), takes_asks).await?;
            return Ok(Ok(Self {
                tenant,
                call: Some(call),
                asks: Vec::new(),
                method,
                level,
                is_retry,
                crossing,
            }));
        };
        let parked =
            tenant.with_parked(|all| all.extract_if(.., |parked| Some(parked.key) == key).next());
        let Some(Parked { mut call, asks, .. }) = parked else {
            let reason =
                "The call that this requestState belongs to is no longer waiting; start it again";
            return Ok(Err(Draft::error(id_of(&mut request), error::INVALID_PARAMS, reason)));
        };
        call.continue_as(&mut request);
        let unanswered = asks.into_iter().filter_map(|ask| {
            match responses.as_mut().and_then(|all| all.take(&[&ask.id])) {
                Some(result) => {
                    ask.reply.send(Draft::result(Draft::literal("null"), result)).ok().and(None)
                }
                None => Some(ask),
            }
        });
        Ok(Ok(Self {
            asks: unanswered.collect(),
            tenant,
            call: Some(call),
            method,
            level,
            is_retry,
            crossing,
        }))
    }

    fn park(&mut self, call: Call) -> Draft {
        let requests =
            self.asks.iter().map(|ask| (ask.id.clone().into(), input_request(ask.request.clone())));
        let key = Id::random();
        let result = Draft::object([
            ("resultType", "input_required".into()),
            ("inputRequests", Draft::Object(requests.collect())),
            ("requestState", key.to_string().as_str().into()),
        ]);
        let answer = Draft::result(call.id(), result);
        let parked =
            Parked { key, call, asks: std::mem::take(&mut self.asks), since: Instant::now() };
        self.tenant.with_parked(|all| {
            all.drain(..all.len().saturating_sub(MAX_PARKED - 1));
            all.push(parked);
        });
        answer
    }

    fn in_stateless_terms(&self, mut answer: Draft, link: &Link) -> Draft {
        match answer.number(&["error", "code"]) {
            Some(error::RESOURCE_NOT_FOUND) => {
                answer.set(&["error", "code"], Value::from(error::INVALID_PARAMS))
            }
            // The server has ended the call, and expects a new one after the person has been there.
            Some(error::URL_ELICITATION_REQUIRED)
                if !self.is_retry && link.declares_url_elicitation() =>
            {
                let wanted = answer
                    .items(&["error", "data", "elicitations"])
                    .map(std::mem::take)
                    .unwrap_or_default();
                let request = |(index, params)| {
                    (
                        format!("url-{index}").into(),
                        input_request(Draft::message(ASKABLE[0], params)),
                    )
                };
                let requests = Draft::Object(wanted.into_iter().enumerate().map(request).collect());
                return Draft::result(
                    id_of(&mut answer),
                    Draft::object([
                        ("resultType", "input_required".into()),
                        ("inputRequests", requests),
                    ]),
                );
            }
            _ => {}
        }
        if let Some(result) = answer.get(&["result"]) {
            result.set(&["resultType"], Draft::literal(r#""complete""#));
            result.set(&["_meta", meta::SERVER], link.server_info());
            if self.method.is_some_and(Method::is_cacheable) {
                result.set(&["ttlMs"], json!(0));
                result.set(&["cacheScope"], Draft::literal(r#""private""#));
            }
        }
        answer
    }
}

impl Source for RoundTrip {
    async fn next(&mut self) -> Result<Option<Draft>, BackendError> {
        while let Some(call) = &mut self.call {
            if !self.asks.is_empty() && !call.has_more() {
                return Ok(self.call.take().map(|call| self.park(call)));
            }
            match call.next().await {
                Incoming::Ask(mut ask) => {
                    let is_askable = ask
                        .request
                        .text(&["method"])
                        .is_some_and(|method| ASKABLE.contains(&&*method))
                        && lacking_for(&self.crossing.askable, &mut ask.request).is_none();
                    self.asks.extend(
                        (is_askable && self.method.is_some_and(Method::takes_round_trips))
                            .then_some(ask),
                    );
                }
                Incoming::Notice(mut notice) => {
                    let method = notice.text(&["method"]).unwrap_or_default();
                    let is_gone = matches!(
                        &*method,
                        "notifications/cancelled" | "notifications/elicitation/complete"
                    );
                    if !is_gone && !LogLevel::mutes(self.level, &mut notice) {
                        return Ok(Some(notice));
                    }
                }
                Incoming::Answer(answer) => {
                    let link = call.link().clone();
                    return Ok(Some(self.in_stateless_terms(answer, &link)));
                }
                Incoming::Failed(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// A server's request, without what belongs to JSON-RPC or to the earlier era.
fn input_request(mut request: Draft) -> Draft {
    for path in [
        &["jsonrpc"][..],
        &["params", "elicitationId"],
        &["params", "task"],
        &["params", "_meta", "progressToken"],
    ] {
        request.take(path);
    }
    request
}
