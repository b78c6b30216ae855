//! `mcpgate init`.

use std::{fs::File, io::Write};

use anyhow::Context;
use clap::Args;

use super::{Files, output::say};
use crate::config::{Config, Source};

const TEMPLATE: &str = include_str!("../../config/mcpgate.toml");
const EXAMPLE_URL: &str = "http://127.0.0.1:3000/mcp";

#[derive(Args)]
pub struct Init {
    /// The MCP server to put in it
    #[arg(long, default_value = EXAMPLE_URL)]
    url: String,
}

impl Init {
    pub(super) fn run(self, files: &Files) -> anyhow::Result<()> {
        let text = TEMPLATE
            .replace(&format!("\"{EXAMPLE_URL}\""), &toml::Value::from(self.url).to_string());
        Config::parse(Source::generated("--url"), &text, files.overrides())?;
        let path = files.path();
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(say!(
            "Wrote {}. Edit it, then run `mcpgate check` and `mcpgate serve`.",
            path.display()
        )?)
    }
}
