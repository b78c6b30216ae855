//! The audit trail, with the filters of `mcpgate audit`.

use std::time::Duration;

use actix_web::{HttpResponse, http::header};
use askama::Template;
use bytes::Bytes;
use clap::ValueEnum;
use futures_util::stream;

use super::{Console, Frame, Page, encoded};
use crate::{
    audit::{self, Query, Usage, Window},
    config::Clause,
    console::words,
    model::{Event, Kind, Outcome, Time, text},
    pages::Problem,
};

const PAGE_SIZE: usize = 50;
/// Of events in one millisecond, paging gets past this many.
const MAX_SKIP: usize = 5000;

#[derive(Template)]
#[template(path = "admin/audit.html")]
struct AuditPage<'a> {
    frame: Frame,
    console: &'a Console,
    events: Vec<Event<'static>>,
    export: String,
    older: Option<String>,
}

#[derive(Template)]
#[template(path = "admin/observed.html")]
struct ObservedPage<'a> {
    frame: Frame,
    /// Each with how often it would have refused, in each window.
    clauses: Vec<(&'a Clause, [u64; 3])>,
    events: Vec<Event<'static>>,
}

pub async fn search(console: &Console) -> Page {
    let mut query = query(console).await?;
    // A page begins at a time, after those of that time which the page before has shown.
    let from = console
        .asked("from")
        .split_once(' ')
        .and_then(|(time, skip)| Some((Time(time.parse().ok()?), skip.parse().ok()?)));
    let skip = from.map_or(0, |(_, skip): (_, usize)| skip.min(MAX_SKIP));
    query.until = from.map(|(time, _)| time).or(query.until);
    let mut events = newest(console, &query, skip + PAGE_SIZE + 1).await?;
    let has_more = events.len() > skip + PAGE_SIZE;
    events.truncate(skip + PAGE_SIZE);
    let older = events.last().filter(|_| has_more).map(|last| {
        let shown = events.iter().filter(|event| event.time == last.time).count();
        console.url_with(&[("from", &format!("{} {shown}", last.time.0))])
    });
    events.drain(..skip.min(events.len()));
    let export = console.url_with(&[("from", "")]).replacen("audit", "audit.csv", 1);
    console.show("/admin/audit", |frame| AuditPage { frame, console, events, export, older })
}

/// Every event that fits, oldest first, in bounded memory.
pub async fn export(console: &Console) -> Page {
    let (mut query, store) = (query(console).await?, console.admin.store.clone());
    query.until.get_or_insert(console.visit.now);
    console.admin.record([console.admin.event("audit export")]).await?;
    let rows = stream::try_unfold(
        (query.follow(0), store, true),
        async |(mut follower, store, is_first)| {
            let events = follower.next(&store).await.map_err(std::io::Error::other)?;
            let Some(events) = events.or(is_first.then(Vec::new)) else { return Ok(None) };
            Ok::<_, std::io::Error>(Some((
                Bytes::from(audit::csv(&events, is_first)?),
                (follower, store, false),
            )))
        },
    );
    Ok(HttpResponse::Ok()
        .content_type(mime::TEXT_CSV_UTF_8)
        .insert_header((header::CONTENT_DISPOSITION, r#"attachment; filename="mcpgate-audit.csv""#))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .streaming(rows))
}

pub async fn observed(console: &Console) -> Page {
    let (app, mut totals) = (&console.visit.app, Window::ALL.map(|_| Usage::default()));
    for (window, total) in Window::ALL.into_iter().zip(&mut totals) {
        window
            .read(&app.store, console.visit.now)
            .await?
            .iter()
            .for_each(|(_, usage)| total.add(usage));
    }
    let mut clauses: Vec<(&Clause, _)> = Vec::new();
    for clause in app
        .config
        .servers
        .iter()
        .flat_map(|server| server.clauses())
        .filter(|clause| !clause.is_enforced())
    {
        if clauses.iter().all(|(other, _)| !std::ptr::eq(*other, clause)) {
            clauses.push((clause, totals.each_ref().map(|total| total.observed.of(&clause.name))));
        }
    }
    let events = newest(console, &Query { observed: true, ..Query::default() }, PAGE_SIZE).await?;
    console.show("/admin/observed", |frame| ObservedPage { frame, clauses, events })
}

/// The newest first.
async fn newest(
    console: &Console,
    query: &Query,
    count: usize,
) -> Result<Vec<Event<'static>>, Box<Problem>> {
    let store = &console.admin.store;
    Ok(query
        .newest(store, store.latest_audit_block().await?, count)
        .await?
        .into_iter()
        .rev()
        .collect())
}

async fn query(console: &Console) -> Result<Query, Box<Problem>> {
    fn read<T, E: ToString>(
        console: &Console,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Box<Problem>> {
        let wrong = |error: E| {
            Problem::bad_request(format!("the filter “{name}” is not valid: {}", error.to_string()))
        };
        console.given(name).map(|text| parse(&text).map_err(wrong)).transpose()
    }
    Ok(Query {
        user: console.admin.name_in_trail(console.given("user")).await,
        client: console.given("client"),
        server: console.given("server"),
        name: console.given("tool"),
        rule: console.given("rule"),
        observed: console.given("observed").is_some(),
        outcome: read(console, "outcome", |text| Outcome::from_str(text, true))?,
        kind: read(console, "kind", |text| Kind::from_str(text, true))?,
        request_id: read(console, "request_id", str::parse)?,
        since: read(console, "since", Time::read)?,
        until: read(console, "until", Time::read)?,
    })
}

fn class_of(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => "good",
        Outcome::Cancelled => "quiet",
        Outcome::Error | Outcome::Limited => "doubtful",
        _ => "refused",
    }
}

fn took(event: &Event<'_>) -> String {
    event.duration_us.map(|micros| words::lapse(Duration::from_micros(micros))).unwrap_or_default()
}

/// Every field, as lines of JSON.
fn whole(event: &Event<'_>) -> Vec<String> {
    serde_json::to_string_pretty(event).unwrap_or_default().lines().map(text::printable).collect()
}
