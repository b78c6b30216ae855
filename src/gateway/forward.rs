//! Forward: send the client's bytes on, with the server's own credential.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};

use super::{Exchange, Gateway, Refusal, authorize::Authorized, limit::Permit, parse::Parsed};
use crate::{
    access::Caller,
    backend::{BackendError, Behalf, Credential, Profile, Reply, Request, Tool},
    credentials::{CredentialError, Holder},
    mcp::json::Splices,
};

/// Most calls are answered sooner, and so never touch what all workers share to hear of revocations.
const UNWATCHED_FOR: Duration = Duration::from_millis(100);

pub async fn forward(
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
    let body = outgoing_body(gateway, &authorized, exchange);
    let request = Request {
        method,
        mirrors: parsed.head.mirrors,
        passed: &parsed.head.passed,
        body,
        message: &parsed.message,
    };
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
    reply.session = reply.session.map(|named| match parsed.head.session {
        Some(sealed) if session == Some(&*named) => Bytes::copy_from_slice(sealed.as_bytes()),
        _ => gateway.seal_session(caller, &named).into(),
    });
    Ok(reply)
}

/// The client's own bytes, unless the server must see another `requestState` or id.
fn outgoing_body(gateway: &Gateway, request: &Authorized<'_>, exchange: &mut Exchange) -> Bytes {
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
    if splices.is_empty() { parsed.body.clone() } else { splices.apply(parsed.body).into() }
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
            is_member: false,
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
        let holder = Holder { actor: caller.actor(), serial: caller.serial() };
        Ok(Some(
            credentials.get(&self.app.vault, holder, refused).await.map_err(Refusal::Credential)?,
        ))
    }

    /// A tool as the server lists it to the caller.
    pub(super) async fn tool(
        &self,
        caller: &Caller,
        parsed: &Parsed<'_>,
        session: Option<&[u8]>,
        name: &str,
    ) -> Result<Option<Tool>, Box<Refusal>> {
        let backend = &self.route.backend;
        match backend.catalogue.fresh(name) {
            Some(tool) => Ok(Some(tool)),
            None => {
                Box::pin(self.reach(caller, parsed, session, async |behalf| {
                    backend.tool(behalf, name).await
                }))
                .await
            }
        }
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
