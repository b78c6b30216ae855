//! What is left of a person's budgets.

use std::sync::Arc;

use crate::{
    app::Route,
    config::Per,
    limits::{self, Charge, Meter, SharedRates},
    model::{Actor, Target, TargetKind},
    policy::{Call, Verb},
    store::StoreError,
    web::Visit,
};

/// Of a limit for each tool, only this many tools are looked at.
const MAX_TOOLS: usize = 200;

pub struct Balance {
    pub server: String,
    pub terms: String,
    /// Those of the server's tools that draw on it, unless all do.
    pub tools: Vec<String>,
    pub left: u64,
    pub full: u64,
}

/// `servers` are those that the actor may use, each with the tools that they may call.
pub async fn of(
    visit: &Visit,
    actor: &Actor,
    servers: &[(&Arc<Route>, Vec<&str>)],
) -> Result<Vec<Balance>, StoreError> {
    let (app, mut budgets, mut balances) = (&visit.app, Vec::new(), Vec::new());
    for (route, tools) in servers {
        let standing = route.policy.standing(&app.config, actor);
        let limits_of =
            |call| route.policy.case(actor, &standing, call).limits().collect::<Vec<_>>();
        let by_tool: Vec<_> = tools
            .iter()
            .map(|name| limits_of(Call::using(Target { kind: TargetKind::Tool, name })))
            .collect();
        let of_any_call = limits_of(Call {
            verb: Verb::of("tools/call"),
            target: None,
            ..Call::using(Target { kind: TargetKind::Tool, name: "" })
        });
        for (position, meter) in
            route.meters.iter().enumerate().filter(|(_, meter)| is_personal(meter))
        {
            let drawing: Vec<_> = tools
                .iter()
                .zip(&by_tool)
                .filter(|(_, limits)| limits.contains(&position))
                .map(|(tool, _)| *tool)
                .collect();
            // One for prompts or resources counts too, but not the default where no tool meets it.
            let is_written = position < route.server.limits.len()
                && meter.limit.clause.selector.selects_caller(&actor.principal);
            let names = &meter.limit.clause.selector.names;
            let is_for_others = is_written && names.of(TargetKind::Tool).is_empty();
            if drawing.is_empty()
                && !is_for_others
                && !(tools.is_empty() && (is_written || of_any_call.contains(&position)))
            {
                continue;
            }
            let each = drawing
                .iter()
                .take(MAX_TOOLS)
                .filter(|_| meter.is_per_tool())
                .map(|tool| Some(*tool));
            for tool in each.chain([None]) {
                let charge = Charge {
                    actor,
                    server: &route.server.name,
                    address: visit.address,
                    tool,
                    pays_quota: false,
                    now: visit.now,
                };
                budgets.push((&**meter, charge));
                let named = tool.map_or_else(
                    || drawing.iter().filter(|_| drawing.len() < tools.len()).copied().collect(),
                    |tool| vec![tool],
                );
                let tools = named.into_iter().map(str::to_owned).collect();
                balances.push(Balance {
                    server: route.server.title.clone(),
                    terms: meter.limit.to_string(),
                    tools,
                    left: 0,
                    full: 0,
                });
            }
        }
    }
    let shared = app.redis.clone().map(SharedRates::new);
    let readings = limits::balances(&budgets, &app.quotas, shared.as_ref()).await?;
    let read = balances.into_iter().zip(readings).zip(&budgets).filter_map(
        |((balance, (left, full)), (_, charge))| {
            // A tool's own budget gets a line once some of it is spent.
            (charge.tool.is_none() || left < full).then_some(Balance {
                left: left.unsigned_abs(),
                full: full.unsigned_abs(),
                ..balance
            })
        },
    );
    Ok(read.collect())
}

/// A page cannot know the client or the address from which someone will call.
fn is_personal(meter: &Meter) -> bool {
    meter.limit.clause.is_enforced()
        && !meter.limit.per.iter().any(|per| matches!(per, Per::Client | Per::Ip))
}
