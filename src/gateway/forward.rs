//! Forward: send the client's bytes on, with the server's own credential.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, StatusCode};

use super::{
    Exchange, Gateway, Refusal, apps, authorize::Authorized, bundle, limit::Permit, parse::Parsed,
};
use crate::{
    access::Caller,
    backend::{BackendError, Behalf, Credential, Entry, Profile, Reply, Request},
    credentials::{CredentialError, Holder},
    mcp::{
        Draft,
        headers::{self, Mirrors},
        json::Splices,
    },
    model::{Target, TargetKind},
};

/// Most calls are answered sooner, and so never touch what all workers share to hear of revocations.
const UNWATCHED_FOR: Duration = Duration::from_millis(100);

pub async fn forward(
    gateway: &Gateway,
    caller: &Caller,
    permit: Permit<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Box<Refusal>> {
    match gateway.is_bundle() {
        true => Box::pin(bundle::gather(gateway, caller, permit, exchange)).await,
        false => to_server(gateway, caller, permit, exchange).await,
    }
}

pub async fn to_server(
    gateway: &Gateway,
    caller: &Caller,
    permit: Permit<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Box<Refusal>> {
    let authorized = permit.into_request();
    let (parsed, session) = (authorized.parsed, authorized.session.as_deref());
    // actix-web and hyper use different versions of the `http` crate.
    let method = Method::from_bytes(parsed.head.method.as_str().as_bytes())
        .map_err(|_| Refusal::WrongHttpMethod)?;
    let traceparent = exchange.span.as_ref().map(|span| span.traceparent());
    let (body, name) = outgoing_body(gateway, &authorized, traceparent.as_deref(), exchange);
    let name = name.filter(|_| parsed.head.mirrors.name.is_some()).map(headers::encode);
    let mirrors = Mirrors {
        name: name.as_ref().map(|name| name.as_bytes()).or(parsed.head.mirrors.name),
        ..parsed.head.mirrors
    };
    let traced: Option<Vec<_>> = traceparent.as_ref().map(|ours| {
        let others = parsed.head.passed.iter().copied().filter(|(name, _)| *name != "traceparent");
        others.chain([("traceparent", ours.as_bytes())]).collect()
    });
    let passed = traced.as_ref().unwrap_or(&parsed.head.passed);
    let request = Request { method, mirrors, passed, body, message: &parsed.message };
    let send = async |behalf: &Behalf<'_>| gateway.route.backend.send(behalf, &request).await;
    let timeout = gateway.route.server.timeout;
    let mut reply = tokio::select! {
        biased;
        reply = gateway.reach(caller, parsed, session, send) => reply.inspect_err(|refusal| {
            if refusal.is_before_sending() {
                exchange.receipt.refund_quota();
            }
        })?,
        refusal = gateway.cutoff(caller, timeout, || Refusal::Backend(BackendError::Timeout(timeout))) => {
            return Err(refusal.into());
        }
    };
    reply.session =
        reply.session.filter(|_| gateway.via.is_none()).map(|named| match parsed.head.session {
            Some(sealed) if session == Some(&*named) => Bytes::copy_from_slice(sealed.as_bytes()),
            _ => gateway.seal_session(caller, &named).into(),
        });
    Ok(reply)
}

/// The client's own bytes, unless the server must see another `requestState`, id, name, span
/// or capabilities. Also returns that name.
fn outgoing_body<'r>(
    gateway: &Gateway,
    request: &Authorized<'r>,
    traceparent: Option<&str>,
    exchange: &mut Exchange,
) -> (Bytes, Option<&'r str>) {
    let (parsed, mut splices) = (request.parsed, Splices::default());
    if let Some(state) = &request.request_state {
        parsed.message.replace_request_state(&mut splices, state.server_state.as_deref());
    }
    // Some clients give concurrent calls one id, and a server with sessions then swaps their answers.
    if let (Some(session), Some(id)) = (&request.session, &exchange.rpc_id)
        && !Profile::is_one(session)
    {
        let key = [&*String::from_utf8_lossy(session), id].join("\n");
        exchange.id_in_flight = gateway.route.ids_in_flight.take(&key, 1).map(|(slot, _)| slot);
        if exchange.id_in_flight.is_none() {
            parsed.message.replace_id(
                &mut splices,
                exchange.stand_in_id.insert(format!(r#""{}""#, exchange.id)),
            );
        }
    }
    let name = parsed.message.replace_subject(&mut splices);
    let body =
        if splices.is_empty() { parsed.body.clone() } else { splices.apply(parsed.body).into() };
    let mut edited = Draft::Raw(body);
    if gateway.strips_apps() {
        apps::hide_capability(&mut edited);
    }
    // A program has no headers to read it from.
    let is_in_body =
        parsed.message.traceparent.is_some() || gateway.route.server.program().is_some();
    if let Some(ours) = traceparent.filter(|_| is_in_body && parsed.message.is_request()) {
        edited.set(&["params", "_meta", "traceparent"], ours);
    }
    (edited.bytes(), name)
}

impl Gateway {
    /// Does `work` at the server for the caller, and once more if their credential has run out.
    pub(super) async fn reach<T>(
        &self,
        caller: &Caller,
        parsed: &Parsed<'_>,
        session: Option<&[u8]>,
        work: impl AsyncFn(&Behalf<'_>) -> Result<T, BackendError>,
    ) -> Result<T, Box<Refusal>> {
        let mut behalf = Behalf {
            pool: &self.pool,
            owner: caller.actor().principal.key(),
            grant: Some(caller.grant()),
            credential: self.credential(caller, None).await?,
            era: parsed.era(),
            capabilities: parsed.message.capabilities,
            is_member: self.via.is_some(),
            session,
        };
        let mut may_renew = true;
        loop {
            match (work(&behalf).await, behalf.credential.take()) {
                (Err(BackendError::Refused(StatusCode::UNAUTHORIZED)), Some(refused))
                    if may_renew =>
                {
                    behalf.credential = self.credential(caller, Some(&refused)).await?;
                    may_renew = false;
                }
                (Err(BackendError::Refused(StatusCode::UNAUTHORIZED)), _)
                    if self.route.server.needs_connection() =>
                {
                    return Err(Refusal::Credential(CredentialError::NotConnected).into());
                }
                (result, _) => return Ok(result.map_err(Refusal::Backend)?),
            }
        }
    }

    async fn credential(
        &self,
        caller: &Caller,
        refused: Option<&Credential>,
    ) -> Result<Option<Credential>, Box<Refusal>> {
        let Some(credentials) = &self.route.credentials else { return Ok(None) };
        let holder = Holder { actor: caller.actor(), serial: Some(caller.serial()) };
        Ok(Some(
            credentials.get(&self.app.vault, holder, refused).await.map_err(Refusal::Credential)?,
        ))
    }

    /// A tool or a prompt as the server lists it.
    pub(super) async fn entry(
        &self,
        caller: &Caller,
        parsed: &Parsed<'_>,
        session: Option<&[u8]>,
        target: Target<'_>,
    ) -> Result<Option<Arc<Entry>>, Box<Refusal>> {
        let backend = &self.route.backend;
        match backend.catalogue(target.kind).fresh(target.name) {
            Some(entry) => Ok(Some(entry)),
            None => {
                Box::pin(self.reach(caller, parsed, session, async |behalf| {
                    backend.entry(behalf, target).await
                }))
                .await
            }
        }
    }

    /// Brings the catalogue of tools up to date.
    pub(super) async fn learn_tools(
        &self,
        caller: &Caller,
        parsed: &Parsed<'_>,
        session: Option<&[u8]>,
    ) -> Result<(), Box<Refusal>> {
        if !self.route.backend.catalogue(TargetKind::Tool).is_fresh() {
            self.entry(caller, parsed, session, Target { kind: TargetKind::Tool, name: "" })
                .await?;
        }
        Ok(())
    }

    /// Resolves when the caller loses their access, or with `late` after `limit`.
    pub(super) async fn cutoff(
        &self,
        caller: &Caller,
        limit: Duration,
        late: impl FnOnce() -> Refusal,
    ) -> Refusal {
        tokio::time::sleep(UNWATCHED_FOR.min(limit)).await;
        let ending = Box::pin(tokio::time::timeout(
            limit.saturating_sub(UNWATCHED_FOR),
            self.app.access.ending(caller),
        ));
        ending.await.map_or_else(|_| late(), Refusal::Ended)
    }
}
