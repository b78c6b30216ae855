//! Events as CSV.

use std::borrow::Cow;

use crate::model::{Event, text};

const HEADINGS: [&str; 17] = [
    "time",
    "request_id",
    "kind",
    "outcome",
    "user",
    "login",
    "client",
    "grant",
    "server",
    "bundle",
    "method",
    "name",
    "reason",
    "rule",
    "observed",
    "duration_us",
    "address",
];

/// These rows, after the headings if they are the `first`.
pub fn csv(events: &[Event<'_>], first: bool) -> std::io::Result<Vec<u8>> {
    // Quoted always, since some spreadsheets also split at a semicolon.
    let mut table =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    if first {
        table.write_record(HEADINGS)?;
    }
    for event in events {
        let text = |field: &Option<Cow<'_, str>>| field.as_deref().unwrap_or_default().to_owned();
        let cells: [String; HEADINGS.len()] = [
            event.time.to_string(),
            event.request_id.to_string(),
            event.kind.name().into(),
            event.outcome.name().into(),
            text(&event.user),
            text(&event.login),
            text(&event.client),
            event.grant.map(|id| id.to_string()).unwrap_or_default(),
            text(&event.server),
            text(&event.bundle),
            text(&event.method),
            text(&event.name),
            text(&event.reason),
            text(&event.rule),
            event.observed.join(" "),
            event.duration_us.map(|micros| micros.to_string()).unwrap_or_default(),
            event.address.map(|address| address.to_string()).unwrap_or_default(),
        ];
        table.write_record(cells.map(inert))?;
    }
    table.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// A spreadsheet would run a cell that begins like a formula.
fn inert(cell: String) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    format!("{}{}", if is_formula { "'" } else { "" }, text::printable(&cell))
}
