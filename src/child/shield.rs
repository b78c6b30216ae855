//! Keeping the gateway's files and memory from a child, on Linux.
//!
//! A mount namespace hides exactly those files. Where there is none to be had, as in most
//! containers, Landlock allows everything else. Either way the child gets a Landlock domain if the
//! kernel has them, from which it can neither trace nor signal the gateway or another child.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::ErrorKind,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::statvfs::{FsFlags, statvfs},
    unistd::{getegid, geteuid},
};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use super::{Launch, Shield};

const NONE: Option<&str> = None;
/// What covers a hidden file: empty, read-only, and closed to all but root.
const BLANK: &str = ".hidden";
const MAX_FROZEN_ENTRIES: usize = 4096;

impl Launch {
    /// The directories above what is hidden, from the top down.
    fn ancestors(&self) -> BTreeSet<&Path> {
        self.hidden
            .iter()
            .chain(&self.read_only)
            .chain([&self.data_dir])
            .flat_map(|path| path.ancestors().skip(1))
            .chain(self.frozen.iter().flat_map(|path| path.ancestors()))
            .collect()
    }
}

/// Moves this process into a mount namespace in which the gateway's files are covered.
pub fn cover(launch: &Launch) -> anyhow::Result<()> {
    if launch.shield != Shield::Namespace {
        return Ok(());
    }
    let (user, group) = (geteuid(), getegid());
    if user.is_root() {
        unshare(CloneFlags::CLONE_NEWNS)?;
    } else {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    // A mount point cannot be renamed, so no directory can be swapped for one with another config.
    for directory in launch.ancestors().into_iter().skip(1) {
        bind(directory, directory)?;
    }
    launch.frozen.iter().try_for_each(|directory| freeze(launch, directory))?;
    let own_dir = File::open(&launch.own_dir)?;
    mount(Some("tmpfs"), &launch.data_dir, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?;
    fs::create_dir_all(&launch.own_dir)?;
    bind(&way_to(&own_dir), &launch.own_dir)?;
    let blank = launch.data_dir.join(BLANK);
    File::options().write(true).create_new(true).mode(0o000).open(&blank)?;
    mount(NONE, &launch.data_dir, NONE, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, NONE)?;
    for path in launch.hidden.iter().filter(|path| path.exists()) {
        match path.is_dir() {
            true => {
                mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::MS_RDONLY, Some("mode=000"))?
            }
            false => bind(&blank, path)?,
        }
    }
    Ok(launch.read_only.iter().try_for_each(|file| bind_read_only(file))?)
}

/// Covers a directory with a read-only one that has its present entries, less the hidden ones. A
/// cover on the file alone would come off when an editor saves by renaming.
fn freeze(launch: &Launch, directory: &Path) -> anyhow::Result<()> {
    let entries: Vec<_> =
        fs::read_dir(directory)?.take(MAX_FROZEN_ENTRIES + 1).collect::<Result<_, _>>()?;
    anyhow::ensure!(
        directory != "/" && entries.len() <= MAX_FROZEN_ENTRIES,
        "keep the gateway's files in a directory of their own, and not in {}",
        directory.display()
    );
    let (original, about) = (File::open(directory)?, directory.metadata()?);
    let options = match geteuid().is_root() {
        true => format!("mode={:o},uid={},gid={}", about.mode() & 0o777, about.uid(), about.gid()),
        false => "mode=755".into(),
    };
    mount(Some("tmpfs"), directory, Some("tmpfs"), MsFlags::empty(), Some(&*options))?;
    for entry in entries.iter().filter(|entry| !launch.hidden.contains(&entry.path())) {
        let (source, target) = (way_to(&original).join(entry.file_name()), entry.path());
        let copying = || match entry.file_type()? {
            kind if kind.is_symlink() => symlink(source.read_link()?, &target),
            kind if kind.is_dir() => {
                fs::create_dir(&target).and_then(|()| Ok(bind(&source, &target)?))
            }
            _ => File::create(&target).and_then(|_| Ok(bind(&source, &target)?)),
        };
        match copying() {
            // It has been removed meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result?,
        }
    }
    Ok(mount(
        NONE,
        directory,
        NONE,
        MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY,
        NONE,
    )?)
}

/// A path to an open directory that has been covered since.
fn way_to(directory: &File) -> PathBuf {
    format!("/proc/self/fd/{}", directory.as_raw_fd()).into()
}

fn bind_read_only(file: &Path) -> nix::Result<()> {
    bind(file, file)?;
    // In a user namespace these must stay as they are, and the two sets agree in their bits.
    let locked =
        statvfs(file)?.flags() & (FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC);
    let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    mount(NONE, file, NONE, flags | MsFlags::from_bits_truncate(locked.bits()), NONE)
}

fn bind(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
}

/// Gives up, for this process and all that it starts, whatever could get around the shield.
pub fn restrict(launch: &Launch) -> anyhow::Result<()> {
    if launch.shield == Shield::None {
        return Ok(());
    }
    if geteuid().is_root() {
        drop_capabilities()?;
    }
    nix::sys::prctl::set_no_new_privs()?;
    let everything = AccessFs::from_all(ABI::V3);
    let (handled, everywhere) = match launch.shield {
        // A rule on a directory holds for all below it, so only names can be allowed everywhere.
        Shield::Landlock => (everything, AccessFs::ReadDir),
        _ => (AccessFs::Refer | AccessFs::MakeBlock, AccessFs::Refer),
    };
    let ruleset = Ruleset::default().handle_access(handled)?.scope(Scope::Signal)?.create()?;
    let mut ruleset = ruleset.add_rules(path_beneath_rules(["/"], everywhere))?;
    if launch.shield == Shield::Landlock {
        ruleset = ruleset.add_rules(path_beneath_rules(all_else(launch), everything))?;
        ruleset = ruleset.add_rules(path_beneath_rules(&launch.read_only, AccessFs::ReadFile))?;
    }
    let status = ruleset.restrict_self()?.ruleset;
    anyhow::ensure!(
        launch.shield != Shield::Landlock || status != RulesetStatus::NotEnforced,
        "this kernel has no Landlock"
    );
    Ok(())
}

/// Whatever lies beside the way down to a hidden path.
fn all_else(launch: &Launch) -> Vec<PathBuf> {
    let ancestors = launch.ancestors();
    let entries = ancestors.iter().flat_map(fs::read_dir).flatten().flatten();
    // A rule on a link would be one on its target.
    let beside = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    let is_open = |path: &PathBuf| {
        !ancestors.contains(path.as_path())
            && !launch.hidden.contains(path)
            && !launch.read_only.contains(path)
            && *path != launch.data_dir
    };
    beside.map(|entry| entry.path()).filter(is_open).chain([launch.own_dir.clone()]).collect()
}

/// Root keeps its way with files, but can no longer mount, trace or open a file by its handle.
fn drop_capabilities() -> anyhow::Result<()> {
    use CapabilitySet as Set;
    let kept = Set::CHOWN | Set::DAC_OVERRIDE | Set::FOWNER | Set::SETUID | Set::SETGID;
    let mut sets = rustix::thread::capabilities(None)?;
    if sets.effective.contains(Set::SETPCAP) {
        for bit in
            (0..64).map(|bit| Set::from_bits_retain(1 << bit)).filter(|bit| !kept.contains(*bit))
        {
            match remove_capability_from_bounding_set(bit) {
                // This kernel knows no more.
                Err(rustix::io::Errno::INVAL) => break,
                result => result?,
            }
        }
    }
    sets.effective &= kept;
    sets.permitted &= kept;
    sets.inheritable = Set::empty();
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
