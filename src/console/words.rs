//! How the console writes times, numbers, and the names that others chose.

use std::{borrow::Borrow, time::Duration};

use crate::model::{Time, text};

/// Without what could reorder or hide its neighbours. The template escapes the rest.
pub fn plain(name: impl AsRef<str>) -> String {
    text::printable(text::clip(name.as_ref(), 400))
}

pub fn day(time: &Time) -> String {
    time.timestamp().strftime("%-d %B %Y").to_string()
}

pub fn second(time: &Time) -> String {
    time.timestamp().strftime("%-d %b %H:%M:%S").to_string()
}

pub fn ago(time: &Time) -> String {
    let (count, unit) = match Time::now().since(*time).as_secs() {
        ..60 => return "just now".into(),
        seconds @ ..3600 => (seconds / 60, "minute"),
        seconds @ ..172_800 => (seconds / 3600, "hour"),
        seconds => (seconds / 86_400, "day"),
    };
    format!("{} ago", text::counted(count, unit))
}

pub fn last_use(time: &Option<Time>) -> String {
    time.as_ref().map_or("never".into(), ago)
}

/// With its thousands apart.
pub fn number(count: impl Borrow<u64>) -> String {
    indicatif::HumanCount(*count.borrow()).to_string()
}

pub fn lapse(duration: Duration) -> String {
    match duration.as_secs_f64() * 1000.0 {
        ms @ ..9.95 => format!("{ms:.1} ms"),
        ms @ ..999.5 => format!("{ms:.0} ms"),
        ms => format!("{:.1} s", ms / 1000.0),
    }
}
