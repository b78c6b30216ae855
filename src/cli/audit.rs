//! `mcpgate audit`.

use std::{io::Write, time::Duration};

use clap::Args;

use super::{
    Files,
    output::{Table, moment},
};
use crate::{
    admin::Admin,
    audit::{self, Query},
    model::{Event, Kind, Outcome, RequestId, Time, text},
};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);
const HEADINGS: [&str; 9] =
    ["TIME", "USER", "SERVER", "METHOD", "NAME", "OUTCOME", "MS", "REQUEST ID", "REASON"];

#[derive(Args)]
pub struct Audit {
    /// Only this user's events, by name or email address
    #[arg(long)]
    user: Option<String>,
    /// Only this client's events, by id
    #[arg(long)]
    client: Option<String>,
    /// Only this server's events
    #[arg(long)]
    server: Option<String>,
    /// Only calls about this tool, prompt or resource
    #[arg(long, visible_alias = "name")]
    tool: Option<String>,
    /// Only what this rule or limit refused, or would have refused
    #[arg(long)]
    rule: Option<String>,
    /// Only what a rule or limit in `observe` mode would have refused
    #[arg(long)]
    observed: bool,
    /// Only events that ended like this
    #[arg(long)]
    outcome: Option<Outcome>,
    /// Only events of this kind
    #[arg(long)]
    kind: Option<Kind>,
    /// The event of one request, by the id in its refusal or its X-Request-Id
    #[arg(long, value_name = "ID")]
    request_id: Option<RequestId>,
    /// From this time on: "2h" ago, "2027-01-31" (UTC) or "2027-01-31T09:00:00Z"
    #[arg(long, value_name = "TIME", value_parser = Time::read)]
    since: Option<Time>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = Time::read)]
    until: Option<Time>,
    /// How many of the newest events to print; 0 for all
    #[arg(long, short = 'n', default_value_t = 100)]
    limit: usize,
    /// Keep printing events as they happen
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    /// Print each event as a line of JSON, with all its fields
    #[arg(long)]
    json: bool,
    /// Print CSV for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Audit {
    pub async fn run(self, files: &Files) -> anyhow::Result<()> {
        let admin = Admin::open(files).await?;
        let (store, user) = (&admin.store, admin.name_in_trail(self.user).await);
        let query = Query {
            user,
            client: self.client,
            server: self.server,
            name: self.tool,
            rule: self.rule,
            outcome: self.outcome,
            kind: self.kind,
            observed: self.observed,
            request_id: self.request_id,
            since: self.since,
            until: self.until,
        };
        let mut printer = Printer {
            table: (!self.json).then(|| Table::new(HEADINGS)),
            is_csv: self.csv,
            count: 0,
        };
        let mut last_block = 0;
        if self.limit > 0 {
            last_block = store.latest_audit_block().await?;
            printer.print(&query.newest(store, last_block, self.limit).await?)?;
        }
        let mut follower = query.follow(last_block);
        loop {
            match follower.next(store).await? {
                Some(events) if self.follow || self.limit == 0 => printer.print(&events)?,
                None if self.follow => tokio::time::sleep(FOLLOW_INTERVAL).await,
                _ => break,
            }
        }
        match printer.count {
            0 => eprintln!("No events fit."),
            count if count == self.limit => {
                eprintln!("These are the newest {count}; --limit 0 prints all.")
            }
            _ => {}
        }
        Ok(())
    }
}

struct Printer {
    table: Option<Table<9>>,
    is_csv: bool,
    count: usize,
}

impl Printer {
    fn print(&mut self, events: &[Event<'_>]) -> std::io::Result<()> {
        self.count += events.len();
        if self.is_csv && !events.is_empty() {
            return std::io::stdout().write_all(&audit::csv(events, self.count == events.len())?);
        }
        let Some(table) = &mut self.table else {
            let mut output = std::io::BufWriter::new(std::io::stdout().lock());
            for event in events {
                serde_json::to_writer(&mut output, event)?;
                writeln!(output)?;
            }
            return output.flush();
        };
        if events.is_empty() { Ok(()) } else { table.print(events.iter().map(cells)) }
    }
}

fn cells(event: &Event<'_>) -> [String; 9] {
    let cell = |field: &Option<std::borrow::Cow<'_, str>>| {
        text::clip(field.as_deref().unwrap_or_default(), 64).to_owned()
    };
    let refused = event.reason.iter().map(|reason| match &event.rule {
        Some(rule) => format!("{rule}: {reason}"),
        None => reason.to_string(),
    });
    let observed = event.observed.iter().map(|rule| format!("{rule} would refuse"));
    [
        moment(event.time),
        cell(if event.login.is_some() { &event.login } else { &event.user }),
        cell(&event.server),
        cell(&event.method),
        cell(&event.name),
        event.outcome.name().into(),
        event.duration_us.map(|micros| (micros / 1000).to_string()).unwrap_or_default(),
        event.request_id.to_string(),
        refused.chain(observed).collect::<Vec<_>>().join("; "),
    ]
}
