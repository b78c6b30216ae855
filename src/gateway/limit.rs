//! Limit: charge the call's budgets, and wait until the trail has room for its record.

use super::{Exchange, Gateway, Refusal, authorize::Authorized, handles::REQUEST_STATE_LIFETIME};
use crate::{
    access::Caller,
    audit::Class,
    limits::{self, Charge},
    model::{Target, TargetKind},
};

/// Leave to forward one request.
pub struct Permit<'r>(Authorized<'r>);

impl<'r> Permit<'r> {
    pub fn into_request(self) -> Authorized<'r> {
        self.0
    }
}

pub async fn limit<'r>(
    gateway: &Gateway,
    caller: &Caller,
    request: Authorized<'r>,
    exchange: &mut Exchange,
) -> Result<Permit<'r>, Box<Refusal>> {
    let (app, route, now) = (&gateway.app, &gateway.route, exchange.id.time());
    if !app.trail.room(Class::Acts).await {
        return Err(Refusal::TrailBehind.into());
    }
    let meters = || request.meters.iter().copied();
    exchange.has_quota = meters().any(|meter| meter.is_quota());

    let mut tool = None;
    if let Some((TargetKind::Tool, name)) = &exchange.target
        && meters().any(|meter| meter.is_per_tool())
        && let Ok(Some(_)) = gateway
            .entry(
                caller,
                request.parsed,
                request.session.as_deref(),
                Target { kind: TargetKind::Tool, name },
            )
            .await
    {
        tool = Some(name.as_str());
    }
    // A call pays its quota once: not again for its later round trips, nor for its task.
    let mut prepaid = request
        .request_state
        .as_ref()
        .and_then(|state| state.receipt())
        .filter(|_| exchange.has_quota);
    if let Some(receipt) = &prepaid
        && !Box::pin(app.store.use_once(receipt, now + REQUEST_STATE_LIFETIME)).await?
    {
        prepaid = None;
    }
    let message = &request.parsed.message;
    let follows_tasks = message.known.is_some()
        && message.tasks().next().is_some()
        && message.targets().next().is_none();
    let pays_quota = prepaid.is_none() && !follows_tasks;

    let charge = Charge {
        actor: caller.actor(),
        server: &route.server.name,
        address: exchange.address,
        tool,
        pays_quota,
        now,
    };
    exchange.receipt =
        limits::charge(meters(), &app.quotas, gateway.shared_rates.as_deref(), &charge).await?;
    let observed = std::mem::take(&mut exchange.receipt.observed);
    exchange.observe(observed.into_iter());
    let Some((limit, wait)) = exchange.receipt.refusal.take() else { return Ok(Permit(request)) };
    if let Some(receipt) = &prepaid {
        Box::pin(app.store.undo_use(receipt)).await?;
    }
    Err(Refusal::OverLimit { limit, wait }.into())
}
