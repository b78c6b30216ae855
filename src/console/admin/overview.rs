//! The overview: how many calls, how they ended, how long they took, and whose they were.

use std::time::Duration;

use askama::Template;

use super::{Console, Frame, Page, chart::Chart, encoded};
use crate::{
    audit::{Counts, Usage, Window},
    console::words,
    model::Time,
};

const TOP: usize = 8;

#[derive(Template)]
#[template(path = "admin/overview.html")]
struct OverviewPage {
    frame: Frame,
    window: Window,
    total: Usage,
    /// The median, and the 95th percentile.
    latencies: [String; 2],
    charts: [Chart; 3],
    /// When the first, the middle and the last bar begin.
    times: Vec<String>,
    rankings: [Ranking; 3],
}

struct Ranking {
    title: &'static str,
    if_empty: &'static str,
    /// A name, its count, and a link to its events.
    rows: Vec<(String, u64, String)>,
}

pub async fn show(console: &Console) -> Page {
    let (app, now) = (&console.visit.app, console.visit.now);
    let window = Window::ALL
        .into_iter()
        .find(|window| window.name() == console.asked("window"))
        .unwrap_or(Window::Day);
    let periods = window.read(&app.store, now).await?;
    let mut total = Usage::default();
    periods.iter().for_each(|(_, usage)| total.add(usage));

    let time = |start: &Time| {
        start
            .timestamp()
            .strftime(if window == Window::Month { "%-d %b" } else { "%H:%M" })
            .to_string()
    };
    let chart = |title,
                 legend: [&'static str; 2],
                 show: fn(f64) -> String,
                 measure: fn(&Usage) -> [f64; 2],
                 is_stacked| {
        let point = |(start, usage): &(Time, Usage)| {
            let [solid, faint] = measure(usage);
            let label = format!(
                "{}: {} {}, {} {}",
                time(start),
                show(solid),
                legend[0],
                show(faint),
                legend[1]
            );
            (label, [solid, if is_stacked { solid + faint } else { faint }])
        };
        Chart::new(title, legend, periods.iter().map(point).collect(), show)
    };
    let count = |value: f64| words::number(value as u64);
    let charts = [
        chart(
            "Calls",
            ["went through", "did not"],
            count,
            |usage| {
                [usage.calls - usage.refused - usage.failed, usage.refused + usage.failed]
                    .map(|count| count as f64)
            },
            true,
        ),
        chart(
            "Refusals and failures",
            ["refused", "failed"],
            count,
            |usage| [usage.refused, usage.failed].map(|count| count as f64),
            true,
        ),
        chart(
            "Latency",
            ["median", "95th percentile"],
            |millis| words::lapse(Duration::from_secs_f64(millis / 1000.0)),
            |usage| {
                [0.5, 0.95]
                    .map(|share| usage.latency(share).unwrap_or_default().as_secs_f64() * 1000.0)
            },
            false,
        ),
    ];
    let ranking = |title, if_empty, counts: &Counts, filter: fn(&str) -> String| {
        let row = |(name, count): (&str, u64)| {
            (name.to_owned(), count, format!("/admin/audit?{}", filter(name)))
        };
        Ranking { title, if_empty, rows: counts.top(TOP).into_iter().map(row).collect() }
    };
    let of_tool = |name: &str| {
        let (server, tool) = name.split_once('/').unwrap_or_default();
        format!("server={server}&tool={}", encoded(tool))
    };
    let mut users = ranking("Top users", "Nobody has called.", &total.users, |name| {
        format!("user={}", encoded(name))
    });
    for (name, ..) in &mut users.rows {
        if let Ok(user) = console.admin.user(name).await {
            *name = user.shown_name().to_owned();
        }
    }
    let rankings = [
        ranking("Top tools", "No tool was called.", &total.tools, of_tool),
        users,
        ranking("Limits hit", "Nobody ran into a limit.", &total.limits, |name| {
            format!("rule={}", encoded(name))
        }),
    ];
    let times = [0, periods.len() / 2, periods.len() - 1].map(|at| time(&periods[at].0)).into();
    let latencies = [0.5, 0.95].map(|share| total.latency(share).map_or("–".into(), words::lapse));
    console.show("/admin", |frame| OverviewPage {
        frame,
        window,
        total,
        latencies,
        charts,
        times,
        rankings,
    })
}
