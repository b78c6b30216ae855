//! The config file as text: errors that point into it, and paths and secrets that start from it.

use std::{
    fmt, fs,
    ops::Range,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use toml::Spanned;

use super::values::SecretSource;
use crate::model::{Digest, Secret};

/// Never quotes the line itself, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct ConfigError {
    place: Place,
    message: String,
}

#[derive(Clone, Debug)]
pub struct Place {
    file: String,
    pub line: Option<usize>,
}

impl Place {
    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        ConfigError { place: self.clone(), message: message.to_string() }
    }

    pub fn built_in() -> Self {
        Self { file: "built in".into(), line: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

pub struct Source {
    name: String,
    directory: PathBuf,
    /// Where each line ends. Text that no person wrote has no lines to point at.
    line_ends: Option<Vec<usize>>,
    files: Vec<PathBuf>,
    written: Option<toml::Value>,
}

/// Leaves out what was written, which may hold secrets.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Source {
    pub fn file(path: &Path, text: &str) -> Self {
        let directory = path.parent().unwrap_or(Path::new("")).to_owned();
        let mut files = vec![path.to_owned()];
        let written = toml::from_str(text).ok();
        if let Some(table) = &written {
            find_secret_files(table, &mut |file| files.push(directory.join(file)));
        }
        Self {
            name: path.display().to_string(),
            line_ends: Some(text.match_indices('\n').map(|(at, _)| at).collect()),
            directory,
            files,
            written,
        }
    }

    pub fn generated(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            directory: PathBuf::new(),
            line_ends: None,
            files: Vec::new(),
            written: None,
        }
    }

    /// The file itself, and each one that it names as a secret.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Stands for what is written at `path`, less the keys in `except`, and for the secrets in the
    /// files that it names.
    pub(super) fn digest(&self, path: &[&str], except: &[&str]) -> Digest {
        let found = path.iter().fold(self.written.as_ref(), |value, key| value?.get(key));
        let Some(mut value) = found.cloned() else { return Digest::of("") };
        if let Some(table) = value.as_table_mut() {
            table.retain(|key, _| !except.contains(&key));
        }
        let mut text = value.to_string().into_bytes();
        find_secret_files(&value, &mut |file| {
            text.extend(fs::read(self.directory.join(file)).unwrap_or_default())
        });
        Digest::of(text)
    }

    pub fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T, ConfigError> {
        toml::from_str(text).map_err(|error| {
            let place = error.span().map_or(self.whole(), |span| self.place(span));
            place.error(with_suggestion(error.message()))
        })
    }

    pub fn whole(&self) -> Place {
        Place { file: self.name.clone(), line: None }
    }

    pub fn place(&self, span: Range<usize>) -> Place {
        let line = |ends: &Vec<usize>| ends.partition_point(|&end| end < span.start) + 1;
        Place { file: self.name.clone(), line: self.line_ends.as_ref().map(line) }
    }

    pub fn error<T>(&self, at: &Spanned<T>, message: impl fmt::Display) -> ConfigError {
        self.place(at.span()).error(message)
    }

    pub fn path(&self, path: &Path) -> PathBuf {
        self.directory.join(path)
    }

    /// Secrets are read only by what uses them, so that `user list` needs no server's token.
    pub fn secret(
        &self,
        source: &Spanned<SecretSource>,
        min_length: usize,
    ) -> Result<Secret, ConfigError> {
        let text = match source.get_ref() {
            SecretSource::Literal(secret) => secret.expose().to_owned(),
            SecretSource::Env { env } => std::env::var(env).map_err(|_| {
                self.error(source, format!("the environment variable {env} is not set"))
            })?,
            SecretSource::File { file } => {
                fs::read_to_string(self.path(file)).map_err(|error| {
                    self.error(
                        source,
                        format!("cannot read {}: {error}", self.path(file).display()),
                    )
                })?
            }
        };
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(self.error(source, "this secret is empty")),
            short if short.len() < min_length => Err(self.error(
                source,
                format!("this secret needs {min_length} or more random characters; try `openssl rand -hex 32`"),
            )),
            secret => Ok(secret.to_owned().into()),
        }
    }
}

/// Goes by shape, so that no secret's file is missed when a key is added.
fn find_secret_files(value: &toml::Value, found: &mut impl FnMut(&str)) {
    match value {
        toml::Value::Table(table) => match table.get("file").and_then(toml::Value::as_str) {
            Some(file) if table.len() == 1 => found(file),
            _ => table.values().for_each(|value| find_secret_files(value, found)),
        },
        toml::Value::Array(values) => {
            values.iter().for_each(|value| find_secret_files(value, found))
        }
        _ => {}
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a pointer to the nearest key.
pub(super) fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| message.starts_with("unknown field")) {
        Some(unknown) => format!("unknown key `{unknown}`{}", did_you_mean(unknown, quoted)),
        None => message.to_owned(),
    }
}

/// "; did you mean `x`?" for the nearest of `valid`, or nothing if there is none.
pub fn did_you_mean<'a>(unknown: &str, valid: impl Iterator<Item = &'a str>) -> String {
    let likeness = |candidate: &&str| strsim::jaro_winkler(unknown, candidate);
    let nearest = valid.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default()
}
