//! Audit: what is known of a request so far. It is written to the trail when it is dropped, which
//! also frees the call's concurrency slots, so no way of ending a call can skip either.

use std::{borrow::Cow, net::IpAddr, rc::Rc, time::Instant};

use actix_web::{HttpRequest, http::header::HeaderValue};

use super::{Gateway, parse::Parsed};
use crate::{
    access::Caller,
    limits::{Receipt, Slot},
    mcp::Method,
    model::{Event, Id, Kind, Outcome, RequestId, TargetKind, Time, text},
    policy::Verb,
    telemetry::Span,
    web,
};

const LONGEST_NAME: usize = 1024;

pub struct Exchange {
    pub gateway: Rc<Gateway>,
    pub id: RequestId,
    pub address: IpAddr,
    began: Instant,
    /// The browser origin that may read the response.
    pub origin: Option<HeaderValue>,
    pub caller: Option<Rc<Caller>>,
    /// The grant of a token that was refused.
    pub grant: Option<Id>,
    /// The JSON-RPC id of a request, as JSON.
    pub rpc_id: Option<String>,
    /// What the server knows it by, if that is not the same.
    pub stand_in_id: Option<String>,
    pub id_in_flight: Option<Slot>,
    pub method: Option<Cow<'static, str>>,
    pub target: Option<(TargetKind, String)>,
    /// Whether it opens a stream for notifications, rather than waiting for a result.
    pub is_listening: bool,
    pub is_inner: bool,
    /// Whether the client of a bundle has used a member's own name for the target.
    pub is_unqualified: bool,
    pub has_quota: bool,
    pub receipt: Receipt,
    pub arguments: Option<serde_json::Value>,
    /// `None` until there is an answer; a call that ends like that was cancelled.
    pub outcome: Option<Outcome>,
    reason: Option<Cow<'static, str>>,
    pub rule: Option<String>,
    /// What metrics call the refusal.
    pub refusal: Option<&'static str>,
    pub span: Option<Box<Span>>,
    observed: Vec<String>,
    is_recorded: bool,
}

impl Exchange {
    pub fn begin(gateway: Rc<Gateway>, request: &HttpRequest) -> Self {
        let address = web::client_address(request, &gateway.app.config.trusted_proxies);
        let mut exchange = Self::from_address(gateway, address);
        if let Some(tracer) = &exchange.gateway.app.telemetry.tracer {
            let span = exchange.span.insert(Box::new(tracer.begin()));
            request.headers().get("traceparent").inspect(|header| span.follow(header.as_bytes()));
        }
        exchange
    }

    /// For what a bundle asks of a member. The client's own request stands for it in the trail.
    pub fn inner(member: Rc<Gateway>, caller: Rc<Caller>, address: IpAddr) -> Self {
        let mut exchange = Self::from_address(member, address).unrecorded();
        (exchange.caller, exchange.is_inner) = (Some(caller), true);
        exchange
    }

    fn from_address(gateway: Rc<Gateway>, address: IpAddr) -> Self {
        Self {
            is_inner: false,
            is_unqualified: false,
            id: RequestId::new(Time::now()),
            address,
            began: Instant::now(),
            origin: None,
            caller: None,
            grant: None,
            rpc_id: None,
            stand_in_id: None,
            id_in_flight: None,
            method: None,
            target: None,
            is_listening: false,
            has_quota: false,
            receipt: Receipt::default(),
            arguments: None,
            outcome: None,
            reason: None,
            rule: None,
            refusal: None,
            span: None,
            observed: Vec::new(),
            is_recorded: true,
            gateway,
        }
    }

    pub fn describe(&mut self, parsed: &Parsed<'_>) {
        let (message, verb) = (&parsed.message, parsed.verb());
        self.rpc_id = message.id.filter(|_| message.is_request()).map(str::to_owned);
        self.method =
            Some(verb.to_name().map_or_else(|unknown| unknown.to_owned().into(), Cow::from));
        if let Some((span, traceparent)) = self.span.as_mut().zip(message.traceparent.as_ref()) {
            span.follow(traceparent.as_bytes());
        }
        self.target = message.targets().next().map(|target| (target.kind, target.name.to_owned()));
        self.is_listening = matches!(verb, Verb::OpenStream | Verb::Known(Method::Listen));
    }

    pub fn fail(&mut self, outcome: Outcome, reason: impl Into<Cow<'static, str>>) {
        (self.outcome, self.reason) = (Some(outcome), Some(reason.into()));
    }

    pub fn note(&mut self, reason: String) {
        self.reason = Some(text::clip(&reason, LONGEST_NAME).to_owned().into());
    }

    pub fn observe(&mut self, names: impl Iterator<Item = String>) {
        for name in names {
            if !self.observed.contains(&name) {
                self.observed.push(name);
            }
        }
    }

    pub fn unrecorded(mut self) -> Self {
        self.is_recorded = false;
        self
    }

    pub fn event(&self) -> Event<'_> {
        let actor = self.caller.as_ref().map(|caller| caller.actor());
        Event {
            outcome: self.outcome.unwrap_or(Outcome::Cancelled),
            user: actor.map(|actor| actor.principal.label().into()),
            login: actor.and_then(|actor| actor.principal.user()?.login.as_deref()).map(Cow::from),
            client: actor.map(|actor| actor.client_id.as_str().into()),
            grant: self.caller.as_ref().map(|caller| caller.grant()).or(self.grant),
            server: Some(self.gateway.route.server.name.as_str().into()),
            bundle: self.gateway.via.as_ref().map(|via| via.bundle.server.name.as_str().into()),
            method: self.method.as_deref().map(Cow::from),
            name: self.target.as_ref().map(|(_, name)| text::clip(name, LONGEST_NAME).into()),
            reason: self.reason.as_deref().map(Cow::from),
            rule: self.rule.as_deref().map(Cow::from),
            observed: Cow::Borrowed(&self.observed),
            duration_us: self.began.elapsed().as_micros().try_into().ok(),
            address: Some(self.address),
            arguments: self.arguments.as_ref().map(Cow::Borrowed),
            ..Event::new(self.id, Kind::Call)
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.is_recorded {
            return;
        }
        let (app, event) = (&self.gateway.app, self.event());
        app.trail.push(&event);
        if let Some(tally) = &self.gateway.tally {
            let method = match self.method {
                Some(Cow::Borrowed(fixed)) => fixed,
                Some(Cow::Owned(_)) => "other",
                None => "unread",
            };
            let seconds =
                event.duration_us.filter(|_| !self.is_listening).map(|us| us as f64 / 1e6);
            tally.call(method, event.outcome, self.refusal, seconds);
        }
        if let Some((tracer, span)) = app.telemetry.tracer.as_ref().zip(self.span.as_ref()) {
            tracer.end(span, &event, self.target.as_ref().map(|(kind, _)| *kind), self.refusal);
        }
    }
}
