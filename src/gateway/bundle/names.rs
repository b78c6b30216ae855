//! Giving what a member says the names that the bundle's client knows.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::{
    gateway::Exchange,
    mcp::{Draft, apps},
    model::{TargetKind, member},
};

const RESOURCE: Option<TargetKind> = Some(TargetKind::Resource);
const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
/// Each list: its key, the key of an entry's name, and the kind of that name.
const LISTS: [(&str, &str, Option<TargetKind>); 5] = [
    ("tools", "name", Some(TargetKind::Tool)),
    ("prompts", "name", Some(TargetKind::Prompt)),
    ("resources", "uri", RESOURCE),
    ("resourceTemplates", "uriTemplate", RESOURCE),
    ("tasks", "taskId", None),
];

/// `false` for most answers of tools, which are then left alone.
pub fn may_have_names(message: &[u8]) -> bool {
    static MARKS: LazyLock<[Finder<'static>; 3]> =
        LazyLock::new(|| [r#"ri""#, r#"taskId""#, "outputTemplate"].map(Finder::new));
    MARKS.iter().any(|mark| mark.find(message).is_some())
}

pub fn qualify_message(message: &mut Draft, exchange: &Exchange) {
    let name = &exchange.gateway.route.server.name;
    let rename = |holder: &mut Draft, path: &[&str], kind| {
        if let Some(outer) = holder.text(path).map(|inner| member::qualify(name, kind, &inner)) {
            holder.swap(path, outer.as_str().into());
        }
    };
    let rename_meta = |holder: &mut Draft| {
        let Some(meta) = holder.get(&["_meta"]) else { return };
        apps::TEMPLATE_KEYS.iter().for_each(|path| rename(meta, path, RESOURCE));
        rename(meta, &[RELATED_TASK, "taskId"], None);
    };
    // A client fetches a web address by itself.
    let rename_link = |holder: &mut Draft, path: &[&str]| {
        if holder
            .text(path)
            .is_some_and(|uri| !uri.starts_with("https://") && !uri.starts_with("http://"))
        {
            rename(holder, path, RESOURCE);
        }
    };
    let is_update = message.text(&["method"]).as_deref() == Some("notifications/resources/updated");
    let part = if message.has(&["method"]) { "params" } else { "result" };
    let Some(body) = message.get(&[part]) else { return };
    if is_update {
        rename(body, &["uri"], RESOURCE);
    }
    rename_meta(body);
    rename(body, &["taskId"], None);
    rename(body, &["task", "taskId"], None);
    for (list, key, kind) in [("resourceSubscriptions", &[][..], RESOURCE), ("taskIds", &[], None)]
    {
        body.items(&["notifications", list])
            .into_iter()
            .flatten()
            .for_each(|entry| rename(entry, key, kind));
    }
    for (list, key, kind) in LISTS.into_iter().filter(|_| part == "result") {
        for entry in body.items(&[list]).into_iter().flatten() {
            rename(entry, &[key], kind);
            rename_meta(entry);
        }
    }
    if !exchange.is_unqualified {
        body.items(&["contents"])
            .into_iter()
            .flatten()
            .for_each(|content| rename(content, &["uri"], RESOURCE));
    }
    apps::each_block(body, |block| {
        rename_link(block, &["uri"]);
        rename_link(block, &["resource", "uri"]);
        true
    });
}
