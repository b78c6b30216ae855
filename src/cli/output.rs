//! Tables and JSON. Clients and servers choose many of the names, so a cell is always plain text.

use std::{
    io::{self, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::model::{Time, text};

/// `println!` that returns the error, where that would panic on a closed pipe.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($format)*)
    }};
}
pub(super) use say;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// In colour only if standard output is a terminal, and `NO_COLOR` is not set.
pub fn paint(style: Style, text: &str) -> String {
    match anstream::AutoStream::choice(&io::stdout()) {
        anstream::ColorChoice::Never => text.to_owned(),
        _ => format!("{style}{text}{style:#}"),
    }
}

/// Shows that `work` goes on, if standard error is a terminal.
pub async fn while_showing<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
    let style =
        ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(doing);
    spinner.enable_steady_tick(Duration::from_millis(120));
    let outcome = work.await;
    spinner.finish_and_clear();
    outcome
}

#[derive(Args)]
pub struct Format {
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `items`, or says `if_empty` on standard error.
    pub fn list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        headings: [&str; N],
        cells: impl Fn(&T) -> [String; N],
        if_empty: &str,
    ) -> anyhow::Result<()> {
        if self.json {
            say!("{}", serde_json::to_string_pretty(items)?)?;
        } else if items.is_empty() {
            eprintln!("{if_empty}");
        } else {
            Table::new(headings).print(items.iter().map(cells))?;
        }
        Ok(())
    }
}

/// Aligned columns, which only ever widen as more rows are printed.
pub struct Table<const N: usize> {
    headings: Option<[String; N]>,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Self {
        Self { headings: Some(headings.map(str::to_owned)), widths: [0; N] }
    }

    pub fn print(&mut self, rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
        let plain =
            |cell: String| if cell.is_empty() { "-".into() } else { text::printable(&cell) };
        let rows: Vec<_> =
            self.headings.take().into_iter().chain(rows).map(|row| row.map(plain)).collect();
        for (column, width) in self.widths.iter_mut().enumerate() {
            *width = rows.iter().map(|row| row[column].width()).fold(*width, usize::max);
        }
        let mut output = io::BufWriter::new(io::stdout().lock());
        for row in rows {
            let cells: Vec<_> = row
                .iter()
                .zip(self.widths)
                .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width()))
                .collect();
            writeln!(output, "{}", cells.join("  ").trim_end())?;
        }
        output.flush()
    }
}

/// To the second, in UTC.
pub fn moment(time: Time) -> String {
    format!("{:.0}", time.timestamp())
}
