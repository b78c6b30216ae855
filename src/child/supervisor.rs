//! The two stages between the gateway and a stdio server.

use std::{
    fs, io,
    os::{fd::AsFd, unix::process::CommandExt},
    process::{Command, ExitCode},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Context;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{SigSet, Signal, kill, killpg},
        wait::{WaitStatus, wait},
    },
    unistd::{self, Gid, Pid, Uid},
};

#[cfg(target_os = "linux")]
use super::shield;
use super::{BECOME, Launch, SUPERVISE};

/// How long the server has after its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(1500);

/// As shells have it.
const CANNOT_RUN: u8 = 127;

/// Runs the stage that the command line asks for, if it does. Call it before any thread starts.
pub fn run_stage() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let stage = match arguments.next()?.to_str()? {
        SUPERVISE => supervise,
        BECOME => become_server,
        _ => return None,
    };
    let launch = serde_json::from_slice(arguments.next()?.as_encoded_bytes()).ok()?;
    Some(ExitCode::from(stage(launch).unwrap_or_else(|error| {
        eprintln!("{error:#}");
        CANNOT_RUN
    })))
}

enum News {
    /// The gateway closed the server's input, or died.
    Hangup,
    Exited(u8),
    NobodyLeft,
}

/// Returns the server's exit code, once all that it started is gone too.
fn supervise(launch: Launch) -> anyhow::Result<u8> {
    // Also takes the gateway's terminal away.
    let group = unistd::setsid()?;
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_name(c"mcp-supervisor")?;
        nix::sys::prctl::set_child_subreaper(true)?;
        shield::cover(&launch).context("cannot hide the gateway's files")?;
    }
    let server = Pid::from_raw(launch.stage(BECOME)?.spawn()?.id().try_into()?);
    SigSet::from(Signal::SIGTERM).thread_block()?;

    let (reaper, news) = mpsc::channel();
    let watcher = reaper.clone();
    thread::spawn(move || reap(server, &reaper));
    thread::spawn(move || {
        await_hangup();
        watcher.send(News::Hangup)
    });

    let mut code = 0;
    let mut is_over = |news: Result<News, _>| match news {
        Ok(News::Exited(exited)) => {
            code = exited;
            None
        }
        Ok(News::Hangup) => None,
        Ok(News::NobodyLeft) => Some(true),
        Err(mpsc::RecvTimeoutError::Timeout | mpsc::RecvTimeoutError::Disconnected) => Some(false),
    };
    let first = news.recv()?;
    let grace = if matches!(first, News::Hangup) { GRACE } else { Duration::ZERO };
    is_over(Ok(first));
    let mut all_leave_within = |time| loop {
        if let Some(are_gone) = is_over(news.recv_timeout(time)) {
            return are_gone;
        }
    };
    if all_leave_within(grace) {
        return Ok(code);
    }
    _ = killpg(group, Signal::SIGTERM);
    let mut patience = GRACE;
    // Each round's orphans become our children, also those that left the process group.
    for _ in 0..100 {
        if all_leave_within(std::mem::replace(&mut patience, Duration::from_millis(10))) {
            return Ok(code);
        }
        children().for_each(|child| _ = kill(child, Signal::SIGKILL));
    }
    killpg(group, Signal::SIGKILL)?;
    Ok(code)
}

fn reap(server: Pid, news: &mpsc::Sender<News>) {
    loop {
        _ = news.send(match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid == server => News::Exited(code as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == server => {
                News::Exited(128 + signal as u8)
            }
            Ok(_) | Err(Errno::EINTR) => continue,
            Err(_) => break,
        });
    }
    _ = news.send(News::NobodyLeft);
}

/// Watches the input that we share with the server, without reading from it.
fn await_hangup() {
    let input = io::stdin();
    while poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLHUP)], PollTimeout::NONE)
        == Err(Errno::EINTR)
    {}
}

fn children() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // After the name in parentheses come the state and the parent.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        (fields.split_whitespace().nth(1)?.parse() == Ok(std::process::id())).then_some(pid)
    })
}

/// Returns only if the server cannot be run, or if there is none: then this was a rehearsal.
fn become_server(launch: Launch) -> anyhow::Result<u8> {
    std::env::set_current_dir(&launch.cwd)
        .with_context(|| format!("cannot enter {}", launch.cwd.display()))?;
    #[cfg(target_os = "linux")]
    shield::restrict(&launch).context("cannot confine the server")?;
    if let Some((user, group)) = launch.account {
        #[cfg(target_os = "linux")]
        unistd::setgroups(&[]).context("`run_as` needs root")?;
        unistd::setgid(Gid::from_raw(group)).context("`run_as` needs root")?;
        unistd::setuid(Uid::from_raw(user)).context("`run_as` needs root")?;
    }
    // For when the supervisor is killed too. A change of user would clear it.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    let Some((program, arguments)) = launch.command.split_first() else { return Ok(0) };
    Err(Command::new(program).args(arguments).exec()).context(format!("cannot run {program}"))
}
