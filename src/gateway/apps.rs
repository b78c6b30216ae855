//! MCP Apps under the operator's `apps`. An App is a server's code, run in the user's chat.

use super::Gateway;
use crate::{
    access::Caller,
    backend::Entry,
    config::{Apps, Caps},
    mcp::{
        Draft,
        apps::{self, EXTENSION},
        meta,
    },
    model::{Target, TargetKind},
};

const RESOURCE_LISTS: [&str; 3] = ["resources", "resourceTemplates", "contents"];

impl Gateway {
    /// The server's own setting, and that of the bundle that it is reached through.
    pub(super) fn apps(&self) -> impl Iterator<Item = &Apps> {
        let routes = [&self.route].into_iter().chain(self.via.as_ref().map(|via| &via.bundle));
        routes.map(|route| &route.server.apps).filter(|apps| !matches!(apps, Apps::Unlimited))
    }

    pub(super) fn strips_apps(&self) -> bool {
        self.apps().any(|apps| matches!(apps, Apps::Off))
    }

    /// A template is for those who may use a tool that links to it. One that none links to is an
    /// ordinary resource.
    pub(super) fn shows_template(&self, caller: &Caller, uri: &str) -> bool {
        let asked = Target { kind: TargetKind::Resource, name: uri };
        let (linking, pins) = (
            self.route.backend.catalogue(TargetKind::Tool).linking_to(asked),
            self.route.pins.as_ref(),
        );
        let may_use = |(name, tool): &(String, std::sync::Arc<Entry>)| {
            let pinned = pins.as_ref().and_then(|pins| pins.pin(TargetKind::Tool, name).ok());
            self.shows(
                caller,
                Target { kind: TargetKind::Tool, name },
                pinned.map_or(tool.hints, |pin| pin.hints),
            )
        };
        linking.is_empty() || linking.iter().any(may_use)
    }
}

/// Has the server take the client for one that shows no Apps, so that it answers in text.
pub fn hide_capability(request: &mut Draft) {
    request.take(&["params", "capabilities", "extensions", EXTENSION]);
    request.take(&["params", "_meta", meta::CAPABILITIES, "extensions", EXTENSION]);
}

pub fn screen(apps: &Apps, response: &mut Draft) {
    match (apps, response.get(&["result"])) {
        (Apps::Off, Some(result)) => strip(result),
        (Apps::Capped(caps), Some(result)) => {
            for list in RESOURCE_LISTS {
                result
                    .items(&[list])
                    .into_iter()
                    .flatten()
                    .for_each(|resource| cap(caps, resource));
            }
            apps::each_block(result, |block| {
                cap(caps, block);
                block.get(&["resource"]).into_iter().for_each(|resource| cap(caps, resource));
                true
            });
        }
        _ => {}
    }
}

fn strip(result: &mut Draft) {
    let strip_meta = |holder: &mut Draft| {
        if let Some(meta) = holder.get(&["_meta"]).and_then(Draft::members) {
            meta.retain(|(key, _)| {
                key != "ui" && !key.starts_with(b"ui/") && !key.starts_with(b"openai/")
            });
        }
    };
    strip_meta(result);
    result.take(&["capabilities", "extensions", EXTENSION]);
    result.items(&["tools"]).into_iter().flatten().for_each(strip_meta);
    for list in RESOURCE_LISTS {
        result
            .items(&[list])
            .into_iter()
            .for_each(|all| all.retain_mut(|resource| !apps::is_app(resource)));
    }
    apps::each_block(result, |block| {
        !apps::is_app(block) && !block.get(&["resource"]).is_some_and(apps::is_app)
    });
}

fn cap(caps: &Caps, resource: &mut Draft) {
    let Some(meta) = resource.get(&["_meta"]) else { return };
    for path in [&["ui", "csp"][..], &["openai/widgetCSP"]] {
        // Also the directives that came after this was written.
        retain(meta, path, |_, sources| {
            let is_allowed = |source: &mut Draft| {
                source.text(&[]).is_some_and(|source| caps.allows_domain(&source))
            };
            sources.items(&[]).map(|sources| sources.retain_mut(is_allowed)).is_some()
        });
    }
    retain(meta, &["ui", "permissions"], |name, _| caps.allows_permission(name));
}

/// Keeps some members of an object, and nothing of what is not one.
fn retain(meta: &mut Draft, path: &[&str], keep: impl Fn(&str, &mut Draft) -> bool) {
    match meta.get(path).and_then(Draft::members) {
        Some(members) => {
            members.retain_mut(|(key, value)| keep(&String::from_utf8_lossy(key), value))
        }
        None => _ = meta.take(path),
    }
}
