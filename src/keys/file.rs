//! The generated keys: one on each line, the sealing one first.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::Context;
use tempfile::NamedTempFile;

use super::MIN_KEY_LENGTH;
use crate::model::Secret;

pub fn read(file: &Path, may_create: bool) -> anyhow::Result<Vec<Secret>> {
    if may_create && !file.exists() {
        // Two first starts must agree on one key.
        let created = draft(file, &[Secret::generate("")])
            .and_then(|draft| Ok(draft.persist_noclobber(file)?));
        if !file.exists() {
            created.with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    let text = fs::read_to_string(file).with_context(|| {
        format!("cannot read {}, the key that belongs to this database", file.display())
    })?;
    let keys: Vec<_> = text.split_whitespace().collect();
    let are_keys = !keys.is_empty() && keys.iter().all(|key| key.len() >= MIN_KEY_LENGTH);
    anyhow::ensure!(are_keys, "{} holds no key", file.display());
    Ok(keys.into_iter().map(|key| key.to_owned().into()).collect())
}

pub fn replace(file: &Path, keys: &[Secret]) -> anyhow::Result<()> {
    let replacing = || {
        let (old, new) = (fs::metadata(file)?, draft(file, keys)?);
        // Root may do this for a gateway that runs as someone else.
        std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), None)?;
        new.persist(file)?;
        // What is sealed next must not reach the disk before the key does.
        fs::File::open(directory_of(file))?.sync_all()
    };
    replacing().with_context(|| format!("cannot write {}", file.display()))
}

/// Written aside, so that nobody reads half of it. It is readable by its owner alone.
fn draft(file: &Path, keys: &[Secret]) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(directory_of(file))?;
    keys.iter().try_for_each(|key| writeln!(draft, "{}", key.expose()))?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}
