//! Holding a server to its pins. What a client is shown is checked as it passes, so it does not
//! matter what the server shows the gateway.

use super::{Exchange, Refusal};
use crate::{
    mcp::{Draft, Fingerprint, apps, error},
    model::{Event, Kind, Outcome, Target, TargetKind, text},
    pins::{Deviation, Pins},
};

/// Whether an entry of a list may be shown. Of resources, only Apps are pinned.
pub fn shows(pins: &Pins, target: Target<'_>, definition: &[u8], exchange: &Exchange) -> bool {
    if target.kind == TargetKind::Resource
        && !apps::is_app(&mut Draft::Raw(definition.to_vec().into()))
    {
        return true;
    }
    let seen = Fingerprint::of_json(definition);
    let checked = pins.check(target.kind, target.name, seen);
    checked
        .inspect_err(|deviation| {
            report(pins, exchange, (target.kind.noun(), target.name), *deviation, seen)
        })
        .is_ok()
}

/// Takes changed instructions out of a response, and refuses a changed template.
pub fn screen(pins: &Pins, response: &mut Draft, exchange: &mut Exchange) {
    let path = ["result", "instructions"];
    if response.has(&path) && !response.text(&path).is_some_and(|text| pins.has_instructions(&text))
    {
        let seen = response.take(&path).and_then(|said| Fingerprint::of_json(&said.bytes()));
        report(pins, exchange, ("text", "instructions"), Deviation::Changed, seen);
    }
    let asked = exchange
        .target
        .clone()
        .filter(|(kind, _)| *kind == TargetKind::Resource)
        .map(|(_, uri)| uri);
    let contents = response.items(&["result", "contents"]).into_iter().flatten();
    let changed =
        contents.map(|content| (content.bytes(), content)).find_map(|(bytes, content)| {
            let is_app = asked.as_deref().is_some_and(apps::is_template) || apps::is_app(content);
            (is_app && !pins.has_template(&bytes))
                .then(|| content.text(&["uri"]).unwrap_or_default().into_owned())
        });
    if let Some(uri) = changed {
        report(pins, exchange, ("template", &uri), Deviation::Changed, None);
        let message =
            Refusal::Unpinned(TargetKind::Resource, uri, Deviation::Changed).message(exchange);
        *response = Draft::error(
            response.take(&["id"]).unwrap_or(Draft::literal("null")),
            error::DENIED,
            &message,
        );
        exchange.fail(Outcome::Denied, "the template is not as pinned");
    }
}

fn report(
    pins: &Pins,
    exchange: &Exchange,
    (noun, name): (&str, &str),
    deviation: Deviation,
    seen: Option<Fingerprint>,
) {
    let (name, gateway) = (text::clip(name, 1024), &exchange.gateway);
    if pins.is_news(format!("{noun} {name}"), seen) {
        let reason = format!("the {noun} {deviation}; see `mcpgate pin --check`");
        tracing::warn!(server = gateway.route.server.name, name, "{reason}");
        let event = Event {
            kind: Kind::Pin,
            outcome: Outcome::Denied,
            method: Some("withhold".into()),
            name: Some(name.into()),
            reason: Some(reason.into()),
            duration_us: None,
            ..exchange.event()
        };
        gateway.app.telemetry.metrics.iter().for_each(|metrics| metrics.count(&event));
        gateway.app.trail.push(&event);
    }
}
