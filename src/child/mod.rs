//! Running a stdio server: no shell, a clean environment, a directory of its own, none of the
//! gateway's files, and no process left behind.
//!
//! Nothing may run between `fork` and `exec` without `unsafe`, so the gateway starts itself twice
//! more: as a supervisor, which outlives even a killed gateway and cleans up, and from there as the
//! process that gives up its privileges and becomes the server.

mod launcher;
mod output;
#[cfg(target_os = "linux")]
mod shield;
mod supervisor;

use std::{collections::BTreeSet, os::unix::process::CommandExt, path::PathBuf, process::Command};

use serde::{Deserialize, Serialize};

pub use launcher::{Child, Launcher, SHARED};
pub use output::{Line, Lines, Transcript};
pub use supervisor::run_stage;

/// What the later stages are told. It is on their command line, so it holds no secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Launch {
    command: Vec<String>,
    cwd: PathBuf,
    /// `{user_dir}`, which stays visible although it is in `data_dir`.
    own_dir: PathBuf,
    data_dir: PathBuf,
    /// The other paths to hide, without symbolic links.
    hidden: Vec<PathBuf>,
    /// Where those files are, or may come to be. A child sees each as it was at the child's start.
    frozen: BTreeSet<PathBuf>,
    /// What the gateway trusts and a child may read, such as certificate authorities.
    read_only: Vec<PathBuf>,
    shield: Shield,
    /// A user id and a group id.
    account: Option<(u32, u32)>,
}

/// How the gateway's files are kept from a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Shield {
    /// Covered up, in a mount namespace of its own.
    Namespace,
    /// Left out of what Landlock allows it.
    Landlock,
    None,
}

const SUPERVISE: &str = "--supervise";
const BECOME: &str = "--become";

impl Launch {
    fn stage(&self, stage: &str) -> std::io::Result<Command> {
        // This is the running program even if its file has been replaced since.
        let mut command = match cfg!(target_os = "linux") {
            true => Command::new("/proc/self/exe"),
            false => Command::new(std::env::current_exe()?),
        };
        command.arg0("mcp-supervisor").arg(stage).arg(serde_json::to_string(self)?);
        Ok(command)
    }
}
