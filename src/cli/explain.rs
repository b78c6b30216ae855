//! `mcpgate explain`.

use std::sync::Arc;

use super::{
    Files,
    output::{BAD, GOOD, Table, paint, say, while_showing},
    reach::Reach,
};
use crate::{
    admin::{
        Admin,
        explain::{Inquiry, Line},
    },
    app::Route,
    model::{User, text},
};

/// Returns whether the call would go through.
pub async fn run(inquiry: Inquiry, files: &Files) -> anyhow::Result<bool> {
    files.load_with(files.overrides())?;
    let admin = Admin::open(files).await?;
    let reach = Reach::open(&admin.config, None).await?;
    let hints_of = async |route: &Arc<Route>, name: &str, user: Option<&User>| {
        let checkup =
            while_showing("Asking the server", route.check_up(reach.vault.as_ref(), user));
        let offer = checkup.await.outcome.map_err(anyhow::Error::msg)?;
        let listed = offer.tools.iter().find(|tool| tool.name == name);
        if listed.is_none() {
            say!("The server does not list the tool.")?;
        }
        Ok(listed.map(|tool| tool.hints).unwrap_or_default())
    };
    let answer = inquiry.answer(&admin, &reach.prepared.routes, hints_of).await;
    reach.close().await;
    let answer = answer?;
    if let Some(hints) = answer.hints {
        say!(
            "Its annotations: read_only = {}, destructive = {}\n",
            hints.read_only,
            hints.destructive
        )?;
    }
    if !answer.findings.is_empty() {
        let row = |line: Line| [line.server, line.kind.into(), line.name, line.place, line.result];
        Table::new(["SERVER", "KIND", "NAME", "WHERE", "RESULT"])
            .print(answer.findings.into_iter().map(row))?;
        say!()?;
    }
    match &answer.refusal {
        Some(reason) => say!("{}: {}.", paint(BAD, "Denied"), text::printable(reason))?,
        None => say!("{}.", paint(GOOD, "Allowed"))?,
    }
    Ok(answer.refusal.is_none())
}
