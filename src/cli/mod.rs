//! The command line. Exit 0 is success, 1 a failure and 2 a usage error.

mod admin;
mod audit;
mod backup;
mod check;
mod client;
mod demo;
mod doctor;
mod explain;
mod grant;
mod import;
mod init;
mod key;
mod output;
mod pin;
mod reach;
mod serve;
mod user;

use std::{
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::{Config, Overrides, Source};
use output::say;

const DEFAULT_CONFIG: &str = "mcpgate.toml";

/// Puts OAuth 2.1, rules and rate limits in front of existing MCP servers.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with:\n  mcpgate demo\n  mcpgate serve --url http://127.0.0.1:3000/mcp\n  mcpgate serve -- npx -y @modelcontextprotocol/server-memory"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    files: Files,
}

/// The end of a command's help.
macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  mcpgate ", $line),+) };
}

#[derive(Subcommand)]
enum Command {
    /// Try the gateway in front of a small built-in MCP server
    #[command(after_help = examples!("demo", "demo --listen 127.0.0.1:9000"))]
    Demo(serve::Listening),
    /// Run the gateway, from the config file or for one --url or command
    #[command(after_help = examples!("serve", "serve --url http://127.0.0.1:3000/mcp", "serve --env API_KEY -- npx -y some-mcp-server"))]
    Serve(serve::Serve),
    /// Write a commented config file
    #[command(after_help = examples!("init", "init --from ~/.cursor/mcp.json"))]
    Init(init::Init),
    /// Validate the config file and run its [[tests]]
    #[command(after_help = examples!("check", "check --live"))]
    Check(check::Check),
    /// Find out why a client cannot connect; exit 1 if anything is wrong
    #[command(after_help = examples!("doctor", "doctor --user alice"))]
    Doctor(doctor::Doctor),
    /// Show how the rules and limits treat one call; exit 1 if it is refused
    #[command(after_help = examples!("explain --user alice --server tracker --tool create_issue --args '{\"project\":\"ENG-1\"}'"))]
    Explain(crate::admin::explain::Inquiry),
    /// Write mcpgate.lock, after which new and changed tools are withheld
    #[command(after_help = examples!("pin", "pin tracker --check"))]
    Pin(pin::Pin),
    /// Search or follow the audit trail
    #[command(after_help = examples!("audit --user alice --since 2h", "audit --outcome denied --follow", "audit --tool delete_issue --limit 0 --csv"))]
    Audit(audit::Audit),
    /// Manage users
    #[command(subcommand, after_help = examples!("user invite alice --group eng", "user disable alice@example.com"))]
    User(user::Command),
    /// List or revoke what people have allowed applications
    #[command(subcommand, after_help = examples!("grant list --user alice", "grant revoke --server tracker"))]
    Grant(grant::Command),
    /// List or remove client applications
    #[command(subcommand, after_help = examples!("client list --json", "client remove https://app.example.com/client.json"))]
    Client(client::Command),
    /// List or rotate the keys that seal tokens and stored secrets
    #[command(subcommand, after_help = examples!("key list", "key rotate"))]
    Key(key::Command),
    /// Save users, clients and the audit trail to a file, also while the gateway runs
    #[command(after_help = examples!("backup mcpgate.backup"))]
    Backup(backup::Backup),
    /// Bring back what a backup holds, and sign everyone out
    #[command(after_help = examples!("restore mcpgate.backup --yes"))]
    Restore(backup::Restore),
    /// Print the JSON Schema of the config file
    #[command(after_help = examples!("schema > mcpgate.schema.json"))]
    Schema,
    /// Print a shell's completions
    #[command(after_help = examples!("completions bash > ~/.local/share/bash-completion/completions/mcpgate", "completions fish | source"))]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Files")]
struct Files {
    /// The config file [default: ./mcpgate.toml]
    #[arg(long, global = true, env = "MCPGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the database and the key are kept [default: `data_dir`, or ./mcpgate-data]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Files {
    fn path(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(DEFAULT_CONFIG))
    }

    fn exist(&self) -> bool {
        self.config.is_some() || self.path().exists()
    }

    fn overrides(&self) -> Overrides {
        Overrides { data_dir: self.data_dir.clone(), ..Overrides::default() }
    }

    fn load_with(&self, overrides: Overrides) -> anyhow::Result<Config> {
        anyhow::ensure!(
            self.exist(),
            "there is no {DEFAULT_CONFIG} here; write one with `mcpgate init`, or serve one server with `mcpgate serve --url URL`"
        );
        Ok(Config::load(self.path(), overrides)?)
    }

    /// For commands that also work beside `serve --url`, which has no file.
    fn load_or_default(&self) -> anyhow::Result<Config> {
        if self.exist() {
            return self.load_with(self.overrides());
        }
        Ok(Config::parse(Source::generated("defaults"), "", self.overrides())?)
    }
}

pub fn main() -> ExitCode {
    let Cli { command, files } = Cli::parse();
    let gives_verdict = matches!(
        command,
        Command::Check(_) | Command::Doctor(_) | Command::Explain(_) | Command::Pin(_)
    );
    match actix_web::rt::System::new().block_on(run(command, &files)) {
        Ok(code) => code,
        // Whoever reads our output, such as `head`, has seen enough. A verdict that was not
        // delivered must not pass for a yes.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::from(u8::from(gives_verdict))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command, files: &Files) -> anyhow::Result<ExitCode> {
    let succeeded = match command {
        Command::Check(check) => check.run(files).await?,
        Command::Explain(inquiry) => explain::run(inquiry, files).await?,
        Command::Doctor(doctor) => doctor.run(files).await?,
        Command::Pin(pin) => pin.run(files).await?,
        Command::Demo(listening) => demo::run(files, listening).await.map(|()| true)?,
        Command::Serve(serve) => serve.run(files).await.map(|()| true)?,
        Command::Init(init) => init.run(files).map(|()| true)?,
        Command::Audit(audit) => audit.run(files).await.map(|()| true)?,
        Command::User(command) => command.run(files).await.map(|()| true)?,
        Command::Grant(command) => command.run(files).await.map(|()| true)?,
        Command::Client(command) => command.run(files).await.map(|()| true)?,
        Command::Key(command) => command.run(files).await.map(|()| true)?,
        Command::Backup(backup) => backup.run(files).await.map(|()| true)?,
        Command::Restore(restore) => restore.run(files).await.map(|()| true)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mcpgate", &mut script);
            std::io::stdout().write_all(&script).map(|()| true)?
        }
        Command::Schema => say!("{:#}", Config::schema().to_value()).map(|()| true)?,
    };
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn usage_error(message: &str) -> ! {
    Cli::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit()
}
