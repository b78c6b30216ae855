//! What is left of a person's budgets.

use std::sync::Arc;

use crate::{
    app::{App, Route},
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

/// One limit as it meets one server.
struct Budget<'a> {
    route: &'a Route,
    meter: &'a Meter,
    /// The tools that draw on it.
    drawing: Vec<&'a str>,
    is_for_all_tools: bool,
}

/// `servers` are those that the actor may use, each with the tools that they may call.
pub async fn of(
    visit: &Visit,
    actor: &Actor,
    servers: &[(&Arc<Route>, Vec<&str>)],
) -> Result<Vec<Balance>, StoreError> {
    let app = &visit.app;
    let budgets: Vec<_> =
        servers.iter().flat_map(|(route, tools)| budgets_at(app, actor, route, tools)).collect();
    let charges = budgets.iter().flat_map(|budget| {
        let (server, address, now) = (&budget.route.server.name, visit.address, visit.now);
        let charge = move |tool| Charge { actor, server, address, tool, pays_quota: false, now };
        let tools = budget.separate_tools().map(Some).chain([None]);
        tools.map(move |tool| (budget.meter, charge(tool)))
    });
    let (charges, shared) = (Vec::from_iter(charges), app.redis.clone().map(SharedRates::new));
    let mut readings = limits::balances(&charges, &app.quotas, shared.as_ref()).await?.into_iter();

    let mut lines: Vec<(&Meter, Balance)> = Vec::new();
    for budget in &budgets {
        for balance in budget.balances(&mut readings) {
            let is_shared = !budget.meter.limit.per.contains(&Per::Server);
            let same = lines.iter_mut().find(|(meter, line)| {
                is_shared
                    && std::ptr::eq(*meter, budget.meter)
                    && line.tools == balance.tools
                    && line.left == balance.left
            });
            match same {
                Some((_, line)) => line.server = format!("{}, {}", line.server, balance.server),
                None => lines.push((budget.meter, balance)),
            }
        }
    }
    Ok(lines.into_iter().map(|(_, balance)| balance).collect())
}

fn budgets_at<'a>(
    app: &App,
    actor: &Actor,
    route: &'a Route,
    tools: &[&'a str],
) -> Vec<Budget<'a>> {
    let standing = route.policy.standing(&app.config, actor);
    let limits_of = |call| route.policy.case(actor, &standing, call).limits().collect::<Vec<_>>();
    let call_of = |name| Call::using(Target { kind: TargetKind::Tool, name });
    let by_tool: Vec<_> = tools.iter().map(|name| limits_of(call_of(name))).collect();
    let of_any_call = limits_of(Call { verb: Verb::of("tools/call"), target: None, ..call_of("") });
    let personal = route.meters.iter().enumerate().filter(|(_, meter)| is_personal(meter));
    let budgets = personal.filter_map(|(position, meter)| {
        let drawing = tools.iter().zip(&by_tool).filter(|(_, limits)| limits.contains(&position));
        let drawing: Vec<_> = drawing.map(|(tool, _)| *tool).collect();
        // One for prompts or resources counts too, but not the default where no tool meets it.
        let selector = &meter.limit.clause.selector;
        let is_written =
            position < route.server.limits.len() && selector.selects_caller(&actor.principal);
        let is_met = !drawing.is_empty()
            || is_written && selector.names.of(TargetKind::Tool).is_empty()
            || tools.is_empty() && (is_written || of_any_call.contains(&position));
        is_met.then(|| Budget {
            route,
            meter,
            is_for_all_tools: drawing.len() == tools.len(),
            drawing,
        })
    });
    budgets.collect()
}

impl<'a> Budget<'a> {
    fn separate_tools(&self) -> impl Iterator<Item = &'a str> {
        self.drawing.iter().copied().take(if self.meter.is_per_tool() { MAX_TOOLS } else { 0 })
    }

    /// Takes a reading for each separate tool, and one for the rest. A tool gets a line of its own
    /// once some of its budget is spent.
    fn balances(&self, readings: &mut impl Iterator<Item = (i64, i64)>) -> Vec<Balance> {
        let line = |tools: &[&str], (left, full): (i64, i64)| Balance {
            server: self.route.server.title.clone(),
            terms: self.meter.limit.to_string(),
            tools: tools.iter().map(|tool| (*tool).to_owned()).collect(),
            left: left.unsigned_abs(),
            full: full.unsigned_abs(),
        };
        let (mut lines, mut rest) = (Vec::new(), self.drawing.clone());
        for (tool, reading) in self.separate_tools().zip(&mut *readings) {
            if reading.0 < reading.1 {
                lines.push(line(&[tool], reading));
                rest.retain(|other| *other != tool);
            }
        }
        let reading = readings.next().filter(|_| lines.is_empty() || !rest.is_empty());
        let named = if self.is_for_all_tools && lines.is_empty() { &[] } else { &rest[..] };
        lines.extend(reading.map(|reading| line(named, reading)));
        lines
    }
}

/// A page cannot know the client or the address from which someone will call.
fn is_personal(meter: &Meter) -> bool {
    meter.limit.clause.is_enforced()
        && !meter.limit.per.iter().any(|per| matches!(per, Per::Client | Per::Ip))
}
