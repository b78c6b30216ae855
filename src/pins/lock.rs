//! `mcpgate.lock`: JSON with sorted keys and one fact to a line, for reading in code review.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write as _,
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;

use crate::model::{Digest, text};

const VERSION: u32 = 1;
const MAX_SIZE: u64 = 64 << 20;

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    pub servers: BTreeMap<String, Definitions>,
}

/// What one server offers. A name comes more than once if the server words it differently for
/// different clients.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Definitions {
    /// Each as its lines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<Value>,
    /// The entries for Apps in the list of resources, which can ask for domains too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Value>,
    /// What reading those gives, with a hash for the content.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<Value>,
}

pub struct Difference {
    /// Such as "tool search".
    pub what: String,
    pub change: &'static str,
    pub diff: String,
}

/// The content of a resource, as the lock has it.
pub fn hashed(mut content: Value) -> Value {
    for key in ["text", "blob"] {
        if let Some(Value::String(text)) = content.get_mut(key) {
            *text = format!("sha256:{}", Digest::of(&text).as_str());
        }
    }
    content
}

pub fn lines_of(instructions: &str) -> Vec<String> {
    instructions.split('\n').map(str::to_owned).collect()
}

impl Lock {
    /// An empty one if there is no file.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            anyhow::ensure!(
                fs::metadata(path).map_or(0, |file| file.len()) <= MAX_SIZE,
                "it is larger than 64 MiB"
            );
            let text = match fs::read_to_string(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
                text => text?,
            };
            let lock: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            anyhow::ensure!(
                lock["version"].as_u64() <= Some(VERSION.into()),
                "it was written by a newer mcpgate"
            );
            Ok(serde_json::from_value(lock)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces the file in one step, since a running gateway may read it at any moment.
    pub fn write(mut self, path: &Path) -> anyhow::Result<()> {
        self.version = VERSION;
        let write = || {
            let directory = std::path::absolute(path)?.with_file_name("");
            let mut draft = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(directory)?;
            draft.write_all(reviewable(&self).as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(path).map_err(|failure| failure.error)
        };
        write().map(drop).with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Definitions {
    /// Each list, with what its entries are called.
    pub fn lists(&self) -> [(&'static str, &[Value]); 4] {
        [
            ("tool", &self.tools),
            ("prompt", &self.prompts),
            ("resource", &self.resources),
            ("template", &self.templates),
        ]
    }

    /// Puts them in an order that does not depend on the server's.
    pub fn settle(&mut self) {
        self.instructions.sort();
        self.instructions.dedup();
        for list in [&mut self.tools, &mut self.prompts, &mut self.resources, &mut self.templates] {
            list.iter_mut().for_each(Value::sort_all_objects);
            list.sort_by_cached_key(|definition| {
                (name_of(definition).to_owned(), definition.to_string())
            });
            list.dedup();
        }
    }

    /// How `found` differs from these, in the order of the names.
    pub fn differences(&self, found: &Self) -> Vec<Difference> {
        let mut pinned = self.clone();
        pinned.settle();
        let (old, new) = (pinned.by_name(), found.by_name());
        let differing =
            old.keys().chain(new.keys()).filter(|what| old.get(*what) != new.get(*what));
        let describe = |what: &String| {
            let [before, after] = [&old, &new].map(|all| all.get(what).map_or("", String::as_str));
            let change = match (before, after) {
                ("", _) => "new",
                (_, "") => "removed",
                _ => "changed",
            };
            Difference {
                what: what.clone(),
                change,
                diff: TextDiff::from_lines(before, after).unified_diff().to_string(),
            }
        };
        differing.collect::<BTreeSet<_>>().into_iter().map(describe).collect()
    }

    /// The text of everything, by what it is: "tool search".
    fn by_name(&self) -> BTreeMap<String, String> {
        let mut named = BTreeMap::<_, String>::new();
        for lines in &self.instructions {
            named.entry("instructions".into()).or_default().push_str(&reviewable(lines));
        }
        for (noun, list) in self.lists() {
            for definition in list {
                let name = format!("{noun} {}", text::printable(name_of(definition)));
                named.entry(name).or_default().push_str(&reviewable(definition));
            }
        }
        named
    }
}

pub fn name_of(definition: &Value) -> &str {
    // A tool may have a stray `uri`, but a resource has no schema.
    let keys: &[_] = if definition["inputSchema"].is_null() {
        &["uri", "uriTemplate", "name"]
    } else {
        &["name"]
    };
    keys.iter().find_map(|key| definition[key].as_str()).unwrap_or_default()
}

/// With escapes for what a model reads but a reviewer would not see.
fn reviewable(value: &impl Serialize) -> String {
    let is_unseen = |c: char| {
        !c.is_ascii()
            && (text::is_deceptive(c)
                || matches!(c, '\u{ad}' | '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0000}'..))
    };
    let mut shown = String::new();
    for c in serde_json::to_string_pretty(value).unwrap_or_default().chars() {
        match is_unseen(c) {
            true => c
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|unit| _ = write!(shown, "\\u{unit:04x}")),
            false => shown.push(c),
        }
    }
    shown + "\n"
}
