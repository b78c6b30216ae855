//! `mcpgate init`.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::Args;

use super::{Files, import, output::say};
use crate::{
    config::{Config, Source},
    model::text,
};

const TEMPLATE: &str = include_str!("../../config/mcpgate.toml");
const EXAMPLE_URL: &str = "http://127.0.0.1:3000/mcp";
/// Claude Code keeps its history in the same file.
const MAX_IMPORT: u64 = 256 << 20;

#[derive(Args)]
pub struct Init {
    /// The MCP server to put in it
    #[arg(long, default_value = EXAMPLE_URL)]
    url: String,
    /// Take the servers from a JSON config of Claude, Cursor or VS Code
    #[arg(long, value_name = "FILE", conflicts_with = "url")]
    from: Option<PathBuf>,
}

impl Init {
    pub(super) fn run(self, files: &Files) -> anyhow::Result<()> {
        let path = files.path();
        let (text, report) = match &self.from {
            Some(file) => {
                from_file(file).with_context(|| format!("cannot convert {}", file.display()))?
            }
            None => {
                let text = TEMPLATE.replace(
                    &format!("\"{EXAMPLE_URL}\""),
                    &toml::Value::from(self.url).to_string(),
                );
                Config::parse(Source::generated("--url"), &text, files.overrides())?;
                (text, String::new())
            }
        };
        // What is imported often holds keys.
        let mode = if self.from.is_some() { 0o600 } else { 0o666 };
        let file = File::options().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(say!(
            "{report}Wrote {}. Edit it, then run `mcpgate check` and `mcpgate serve`.",
            path.display()
        )?)
    }
}

/// The config, and what to tell its author.
fn from_file(file: &Path) -> anyhow::Result<(String, String)> {
    anyhow::ensure!(fs::metadata(file)?.len() <= MAX_IMPORT, "it is larger than 256 MiB");
    let imported = import::convert(&fs::read_to_string(file)?, &std::path::absolute(file)?)?;
    let notes = imported.notes.iter().fold(String::new(), |all, note| all + "  " + note + "\n");
    let report = format!(
        "Found {}: {}.\n{notes}",
        text::counted(imported.servers.len(), "server"),
        imported.servers.join(", ")
    );
    let heading = "# Each server is at /NAME/mcp. Everyone who can sign in may use it, with the keys that are here.\n";
    Ok((heading.to_owned() + &imported.text, report))
}
