//! Asking a server for all that is to be pinned.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::lock::{Definitions, hashed, lines_of, name_of};
use crate::{
    backend::{Backend, BackendError, Behalf, Inquiry},
    mcp::{
        Era, Method,
        apps::{self, ToolUi},
        era,
    },
};

/// Servers word their lists by what a client can do, so they are asked as the ablest and as the
/// barest client, in each era that they speak.
pub async fn survey(
    backend: &Arc<Backend>,
    behalf: &Behalf<'_>,
) -> Result<Definitions, BackendError> {
    let ablest = era::ablest_client();
    let (mut found, mut spoken) = (Definitions::default(), None);
    for era in [Era::Handshake, Era::Stateless] {
        for capabilities in [&ablest, &json!({})] {
            let inquiry = backend.inspect(&Behalf { era, ..behalf.clone() }, capabilities).await?;
            let used = inquiry.greeting().era;
            let is_repeated =
                spoken.is_some_and(|(wanted, earlier)| wanted != era && earlier == used);
            let added = if is_repeated { Ok(()) } else { add(&mut found, &inquiry).await };
            inquiry.finish().await;
            added?;
            if is_repeated {
                break;
            }
            spoken = Some((era, used));
        }
    }
    found.settle();
    Ok(found)
}

async fn add(found: &mut Definitions, inquiry: &Inquiry<'_>) -> Result<(), BackendError> {
    let greeting = inquiry.greeting();
    let list = async |capability: &str, method| match inquiry.list(method).await {
        // Some servers have tools and do not say so.
        Err(BackendError::Unreadable(_) | BackendError::Declined(_))
            if greeting.capabilities[capability].is_null() =>
        {
            Ok(Vec::new())
        }
        listed => Ok::<_, BackendError>(listed?.into_iter().map(|item| item.definition).collect()),
    };
    found.instructions.extend(greeting.instructions.as_deref().map(lines_of));
    let tools: Vec<_> =
        list("tools", Method::ListTools).await?.iter_mut().map(|tool| tool.value(&[])).collect();
    if greeting.capabilities["prompts"].is_object() {
        found.prompts.extend(
            list("prompts", Method::ListPrompts).await?.iter_mut().map(|prompt| prompt.value(&[])),
        );
    }
    let linked =
        tools.iter().flat_map(|tool| ToolUi::read(tool["_meta"].to_string().as_bytes()).templates);
    let mut uris: BTreeSet<_> = linked.map(|uri| uri.to_string()).collect();
    if greeting.capabilities["resources"].is_object() {
        for mut resource in list("resources", Method::ListResources).await? {
            if apps::is_app(&mut resource) {
                let resource = resource.value(&[]);
                uris.insert(name_of(&resource).to_owned());
                found.resources.push(resource);
            }
        }
    }
    // Many servers that have resources have no such list.
    let patterns = match greeting.capabilities["resources"].is_object() {
        true => list("", Method::ListTemplates).await?,
        false => Vec::new(),
    };
    found.resources.extend(
        patterns
            .into_iter()
            .filter_map(|mut pattern| apps::is_app(&mut pattern).then(|| pattern.value(&[]))),
    );
    for uri in uris {
        if let Value::Array(contents) = inquiry
            .ask(Method::ReadResource, json!({ "uri": uri }))
            .await?
            .value(&["result", "contents"])
        {
            found.templates.extend(contents.into_iter().map(hashed));
        }
    }
    found.tools.extend(tools);
    Ok(())
}
