//! Serving a client that shakes hands. The handshake, pings, log levels and subscriptions are the
//! session's own affair, since many sessions may share one link.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::{Method as Verb, StatusCode};
use tokio::sync::oneshot;

use super::{
    Session, Source, done, id_of, passed_headers, questions::Questions, refuse, refuse_capabilities,
};
use crate::{
    backend::{
        Backend, BackendError, Behalf, Profile, Reply, Request,
        link::{Call, Link},
        tenant::Tenant,
    },
    mcp::{Draft, Era, LogLevel, Method, error, meta, sse::Event},
    model::Id,
};

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_SUBSCRIBED_SIZE: usize = 256 << 10;

impl Backend {
    pub(super) async fn serve_handshake(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        request: &Request<'_>,
        mut message: Draft,
    ) -> Result<Reply, BackendError> {
        let (tenant, known) = (self.tenant(behalf), request.message.known);
        if known == Some(Method::Initialize) && request.message.is_request() {
            return Box::pin(self.initialize(&tenant, behalf, message)).await;
        }
        let Some(session) = self.session(&tenant, behalf) else {
            return Ok(refuse(
                &mut message,
                StatusCode::NOT_FOUND,
                error::INVALID_REQUEST,
                "Session not found",
            ));
        };
        let introduce = || session.introduce();
        let need = session.need(behalf, &introduce);
        match request.method {
            Verb::POST if request.message.is_request() => {}
            Verb::POST => {
                return self.take_word(&session, self.open_link(&need), known, message).await;
            }
            _ if behalf.session.is_none() => {
                return Ok(Reply::empty(StatusCode::METHOD_NOT_ALLOWED));
            }
            Verb::DELETE => {
                session.end().await;
                tenant.end_session(session.profile.id);
                return Ok(Reply::empty(StatusCode::OK));
            }
            _ => return Box::pin(self.open_stream(behalf, &session)).await,
        }
        match known {
            Some(Method::Ping) => Ok(done(&mut message)),
            Some(Method::Discover | Method::Listen) => Ok(refuse(
                &mut message,
                StatusCode::OK,
                error::METHOD_NOT_FOUND,
                "Method not found",
            )),
            Some(Method::SetLevel) => {
                Box::pin(set_level(&session, self.open_link(&need), message)).await
            }
            Some(Method::Subscribe | Method::Unsubscribe) => {
                let link = self.link(&need).await?;
                Box::pin(self.subscribe(&session, &link, known == Some(Method::Subscribe), message))
                    .await
            }
            _ => {
                let cancelled = session.begin_call(id_of(&mut message).bytes());
                let link = self.link(&need).await?;
                session.follow(&link, self.server.program().is_none()).await?;
                // These would make it a request of the other era.
                message.take(&["params", "_meta", meta::VERSION]);
                let session = session.clone();
                if link.era() == Era::Stateless {
                    let source =
                        Box::pin(Questions::begin(self, behalf, request, session, link, message))
                            .await?;
                    return self.reply(Era::Handshake, Cancellable { source, cancelled }).await;
                }
                let call = link.call(behalf.pool, message, passed_headers(request), true).await?;
                self.reply(
                    Era::Handshake,
                    Cancellable { source: Relay { session, call }, cancelled },
                )
                .await
            }
        }
    }

    /// `None` if it has ended, or its processes are elsewhere.
    pub(super) fn session(&self, tenant: &Tenant, behalf: &Behalf<'_>) -> Option<Arc<Session>> {
        let unstated = behalf.grant.unwrap_or(self.instance);
        let id = behalf.session.map_or(Some(unstated), Profile::id_in)?;
        let profile = || behalf.session.map_or(Some(Profile::unstated(id)), Profile::of_session);
        let is_here =
            |profile: &Profile| profile.instance.is_none_or(|instance| instance == self.instance);
        let session = tenant
            .session(id, || profile().filter(is_here).map(|profile| self.new_session(profile)))?;
        let has_ended = session.state.lock().has_ended;
        (!has_ended).then_some(session)
    }

    fn new_session(&self, profile: Profile) -> Session {
        Session::new(profile.clone(), self.crossings.of_stated(&profile.capabilities))
    }

    async fn initialize(
        self: &Arc<Self>,
        tenant: &Tenant,
        behalf: &Behalf<'_>,
        mut request: Draft,
    ) -> Result<Reply, BackendError> {
        // A bundle greets its members in a session that it has made.
        let given = behalf.session.filter(|_| behalf.is_member).and_then(Profile::of_session);
        let instance: Option<Id> = self.server.program().map(|_| self.instance);
        let own =
            || Some(Profile { instance, ..Profile::read(&request.clone().value(&["params"]))? });
        let Some(profile) = given.or_else(own) else {
            return Ok(refuse_capabilities(&mut request));
        };
        let session = self.new_session(profile);
        let link = self.link(&session.need(behalf, &|| session.introduce())).await?;
        let result = link.greeting().initialize_result(&session.profile.revision);
        let mut reply = Reply::json(StatusCode::OK, &Draft::result(id_of(&mut request), result));
        reply.session = Some(session.profile.to_session());
        tenant.session(session.profile.id, || Some(session));
        Ok(reply)
    }

    /// A notification or a response. Neither starts a process.
    async fn take_word(
        &self,
        session: &Session,
        link: Option<Arc<Link>>,
        known: Option<Method>,
        mut message: Draft,
    ) -> Result<Reply, BackendError> {
        let link = link.filter(|link| link.era() == Era::Handshake && !link.is_shared());
        let is_passed = match known {
            Some(Method::Cancelled) => {
                message
                    .get(&["params", "requestId"])
                    .into_iter()
                    .for_each(|id| session.cancel(&id.bytes()));
                false
            }
            Some(Method::RootsChanged) => session.crossing.for_handshake["roots"].is_object(),
            Some(Method::Progress | Method::TaskStatus) => true,
            Some(_) => false,
            None if message.has(&["method"]) => true,
            None => {
                session.take_response(message);
                return Ok(Reply::accepted());
            }
        };
        if let Some(link) = link.filter(|_| is_passed) {
            link.notify(message).await?;
        }
        Ok(Reply::accepted())
    }

    async fn open_stream(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        session: &Arc<Session>,
    ) -> Result<Reply, BackendError> {
        let introduce = || session.introduce();
        let need = session.need(behalf, &introduce);
        let source = session.open_stream().await;
        // Clients keep this stream open for days, and a process that is not running has no news.
        let is_remote = self.server.program().is_none();
        let has_subscriptions = !session.state.lock().uris.is_empty();
        if is_remote || has_subscriptions || self.has_link(&need) {
            session.follow(&self.link(&need).await?, is_remote).await?;
        }
        let events = stream::try_unfold(source, async |mut source| {
            Ok(source.next().await?.map(|message| (Event::of(&message), source)))
        });
        Ok(Reply::stream(events.boxed_local()))
    }

    async fn subscribe(
        &self,
        session: &Session,
        link: &Arc<Link>,
        is_wanted: bool,
        mut request: Draft,
    ) -> Result<Reply, BackendError> {
        if !link.greeting().offers("resources", "subscribe") {
            return Ok(refuse(
                &mut request,
                StatusCode::OK,
                error::METHOD_NOT_FOUND,
                "Method not found",
            ));
        }
        let uri = request.text(&["params", "uri"]).unwrap_or_default().into_owned();
        {
            let uris = &mut session.state.lock().uris;
            let size = uri.len() + uris.iter().map(String::len).sum::<usize>();
            if is_wanted && (uris.len() >= MAX_SUBSCRIPTIONS || size > MAX_SUBSCRIBED_SIZE) {
                let message = "A session has at most 1024 subscriptions, of 256 KiB in all";
                return Ok(refuse(&mut request, StatusCode::OK, error::INVALID_PARAMS, message));
            }
            _ = if is_wanted { uris.insert(uri.clone()) } else { uris.remove(&uri) };
        }
        match session.listen(link, self.server.program().is_none()).await? {
            Some(mut refusal) if is_wanted => {
                session.state.lock().uris.remove(&uri);
                refusal.set(&["id"], id_of(&mut request));
                Ok(Reply::json(StatusCode::OK, &refusal))
            }
            _ => Ok(done(&mut request)),
        }
    }
}

async fn set_level(
    session: &Session,
    link: Option<Arc<Link>>,
    mut request: Draft,
) -> Result<Reply, BackendError> {
    let Some(level) = request.text(&["params", "level"]).and_then(|level| LogLevel::parse(&level))
    else {
        return Ok(refuse(
            &mut request,
            StatusCode::OK,
            error::INVALID_PARAMS,
            "Unknown log level",
        ));
    };
    session.state.lock().log_level = Some(level);
    if let Some(link) = link {
        link.hear(Some(level)).await?;
    }
    Ok(done(&mut request))
}

/// A call to a server that has a handshake too.
struct Relay {
    session: Arc<Session>,
    call: Call,
}

impl Source for Relay {
    async fn next(&mut self) -> Result<Option<Draft>, BackendError> {
        loop {
            if let Some(message) = self.session.pass(self.call.next().await)? {
                return Ok(Some(message));
            }
        }
    }
}

struct Cancellable<S> {
    source: S,
    cancelled: oneshot::Receiver<()>,
}

impl<S: Source> Source for Cancellable<S> {
    async fn next(&mut self) -> Result<Option<Draft>, BackendError> {
        tokio::select! {
            biased;
            _ = &mut self.cancelled => Ok(None),
            next = self.source.next() => next,
        }
    }
}
