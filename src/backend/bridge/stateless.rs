//! Serving a client of revision 2026-07-28, whose every request stands alone.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;

use super::{
    Source, answer_with, id_of, passed_headers, refuse, refuse_capabilities, round_trips::RoundTrip,
};
use crate::{
    backend::{
        Backend, BackendError, Behalf, Reply, Request,
        link::{Call, Inbox, Incoming, Interest, Link, Listening, mailbox},
        tenant::Need,
    },
    mcp::{
        Draft, Era, HANDSHAKE_REVISION, LogLevel, Message, Method, STATELESS_REVISION, era, error,
        headers, meta,
    },
    model::TargetKind,
};

impl Backend {
    pub(super) async fn serve_stateless(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        request: &Request<'_>,
        mut message: Draft,
    ) -> Result<Reply, BackendError> {
        let refusal =
            refuse_revision(request.method == http::Method::POST, request.message, &mut message);
        if let Some(reply) = refusal.or_else(|| self.refuse_params(request, &mut message)) {
            return Ok(reply);
        }
        let Some(crossing) = behalf.capabilities.and_then(|json| self.crossings.of_request(json))
        else {
            return Ok(refuse_capabilities(&mut message));
        };
        let level = match message
            .text(&["params", "_meta", meta::LOG_LEVEL])
            .map(|level| LogLevel::parse(&level))
        {
            Some(None) => {
                return Ok(refuse(
                    &mut message,
                    StatusCode::BAD_REQUEST,
                    error::INVALID_PARAMS,
                    "Unknown log level",
                ));
            }
            level => level.flatten(),
        };
        let introduce = || {
            let info = message.clone().value(&["params", "_meta", meta::CLIENT]);
            (
                HANDSHAKE_REVISION.to_owned(),
                Some(info).filter(|info| info.is_object()).unwrap_or_else(era::own_info),
            )
        };
        let (tenant, known) = (self.tenant(behalf), request.message.known);
        let link = self
            .link(&Need { behalf, session: None, crossing: &crossing, introduce: &introduce })
            .await?;
        without_roots(self, &mut message);
        match (known, link.era()) {
            (Some(Method::Discover), _) => Ok(answer_with(
                Era::Stateless,
                Draft::result(id_of(&mut message), link.greeting().discover_result()),
            )),
            (_, Era::Stateless) => {
                message
                    .set(&["params", "_meta", meta::CAPABILITIES], crossing.for_stateless.clone());
                let call = link
                    .call(behalf.pool, message, passed_headers(request), level.is_some())
                    .await?;
                self.reply(Era::Stateless, Relay { call, level }).await
            }
            (Some(Method::Listen), Era::Handshake) => {
                let source = Box::pin(Subscription::begin(&link, message)).await?;
                self.reply(Era::Stateless, source).await
            }
            (_, Era::Handshake) => {
                link.hear(level).await?;
                match RoundTrip::begin(tenant, &link, behalf, request, (level, crossing), message)
                    .await?
                {
                    Ok(source) => self.reply(Era::Stateless, source).await,
                    Err(refusal) => Ok(answer_with(Era::Stateless, refusal)),
                }
            }
        }
    }

    /// A server with a handshake does not check the `Mcp-Param-*` headers, so we do.
    fn refuse_params(&self, request: &Request<'_>, message: &mut Draft) -> Option<Reply> {
        let name =
            request.message.name().filter(|_| request.message.known == Some(Method::CallTool))?;
        let tool = self.catalogue(TargetKind::Tool).known(name)?;
        let wrong = tool.params.iter().find(|param| {
            let header = request.passed.iter().find(|(name, _)| param.header == *name);
            header.map(|(_, value)| headers::decode(value))
                != param.text(message).map(|text| Some(text.into_bytes().into()))
        })?;
        let reason =
            format!("Header mismatch: the {} header does not match the body", wrong.header);
        Some(refuse(message, StatusCode::BAD_REQUEST, error::HEADER_MISMATCH, &reason))
    }
}

/// What any server of this revision answers before it looks at what it offers.
pub fn refuse_revision(is_post: bool, sent: &Message<'_>, request: &mut Draft) -> Option<Reply> {
    if !is_post {
        return Some(Reply::empty(StatusCode::METHOD_NOT_ALLOWED));
    }
    if !sent.is_request() {
        return Some(Reply::accepted());
    }
    if sent.version.as_deref() != Some(STATELESS_REVISION) {
        let mut refusal = Draft::error(
            id_of(request),
            error::UNSUPPORTED_VERSION,
            "Unsupported protocol version",
        );
        refusal.set(
            &["error", "data"],
            json!({ "supported": [STATELESS_REVISION], "requested": sent.version }),
        );
        return Some(answer_with(Era::Stateless, refusal));
    }
    let is_gone = sent.known.is_some_and(Method::needs_handshake);
    is_gone.then(|| {
        refuse(request, StatusCode::NOT_FOUND, error::METHOD_NOT_FOUND, "Method not found")
    })
}

/// A client could bring its roots unasked, where a program is not to be told of them.
pub fn without_roots(backend: &Backend, request: &mut Draft) {
    if backend.server.program().is_some_and(|program| !program.roots)
        && let Some(responses) = request.get(&["params", "inputResponses"]).and_then(Draft::members)
    {
        responses.retain_mut(|(_, response)| !response.has(&["roots"]));
    }
}

/// A call to a server that is stateless too.
struct Relay {
    call: Call,
    level: Option<LogLevel>,
}

impl Source for Relay {
    async fn next(&mut self) -> Result<Option<Draft>, BackendError> {
        loop {
            match self.call.next().await {
                Incoming::Notice(mut notice) => {
                    if !LogLevel::mutes(self.level, &mut notice) {
                        return Ok(Some(notice));
                    }
                }
                Incoming::Answer(mut answer) => {
                    answer.swap(&["result", "_meta", meta::SUBSCRIPTION], self.call.id());
                    return Ok(Some(answer));
                }
                Incoming::Failed(error) => return Err(error),
                Incoming::Ask(_) => {}
            }
        }
    }
}

/// `subscriptions/listen` to a server with a handshake.
struct Subscription {
    id: Draft,
    acknowledgement: Option<Draft>,
    inbox: Inbox,
    _listening: Listening,
}

impl Subscription {
    async fn begin(link: &Arc<Link>, mut request: Draft) -> Result<Self, BackendError> {
        let (post, inbox) = mailbox();
        let listening = link
            .listen(post, Interest::of_filter(&request.value(&["params", "notifications"])))
            .await?;
        let agreed = json!({ "notifications": listening.honoured.filter() });
        let acknowledgement =
            Some(Draft::message("notifications/subscriptions/acknowledged", agreed));
        Ok(Self { id: id_of(&mut request), acknowledgement, inbox, _listening: listening })
    }
}

impl Source for Subscription {
    /// It ends with the link, without an answer, which tells the client to listen again.
    async fn next(&mut self) -> Result<Option<Draft>, BackendError> {
        let mut notice = match self.acknowledgement.take() {
            Some(acknowledgement) => acknowledgement,
            None => match self.inbox.next().await {
                Some(Incoming::Notice(notice)) => notice,
                _ => return Ok(None),
            },
        };
        notice.set(&["params", "_meta", meta::SUBSCRIPTION], self.id.clone());
        Ok(Some(notice))
    }
}
