//! Pins: what a server offered when someone last reviewed it. Anything else is withheld.

mod lock;
mod survey;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::Value;

pub use lock::{Definitions, Difference, Lock};
pub use survey::survey;

use crate::{
    mcp::{Fingerprint, answer::Hints, apps::ToolUi, sole_reading},
    model::TargetKind,
};

const REMEMBERED_REPORTS: usize = 4096;

/// One server's pins.
pub struct Pins {
    pub definitions: Definitions,
    /// In the order of [`TargetKind::ALL`].
    listed: [HashMap<String, Pin>; 3],
    templates: HashSet<Fingerprint>,
    /// The pinned templates that were not as pinned when they were last read.
    changed_templates: Mutex<HashSet<String>>,
    reported: Cache<(String, Option<Fingerprint>), ()>,
}

pub struct Pin {
    variants: Vec<Fingerprint>,
    /// The worst that any variant admits to.
    pub hints: Hints,
    pub ui: ToolUi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Deviation {
    #[error("is not among the pinned ones")]
    New,
    #[error("has changed since it was pinned")]
    Changed,
}

impl Pins {
    pub fn new(pinned: &Definitions) -> Self {
        let by_name = |definitions: &[Value]| {
            let mut pins = HashMap::<String, Pin>::default();
            for definition in definitions {
                let (hints, ui) = (
                    Hints::of(definition),
                    ToolUi::read(definition["_meta"].to_string().as_bytes()),
                );
                let name = lock::name_of(definition).to_owned();
                let pin = pins.entry(name).or_insert_with(|| Pin {
                    variants: Vec::new(),
                    hints,
                    ui: ui.clone(),
                });
                pin.variants.push(Fingerprint::of(definition));
                pin.hints = pin.hints.worse(hints);
                if pin.ui.templates.is_empty() && !ui.templates.is_empty() {
                    pin.ui = ui;
                }
            }
            pins
        };
        Self {
            definitions: pinned.clone(),
            listed: [&pinned.tools, &pinned.prompts, &pinned.resources].map(|list| by_name(list)),
            templates: pinned.templates.iter().map(Fingerprint::of).collect(),
            changed_templates: Mutex::default(),
            reported: Cache::new(REMEMBERED_REPORTS),
        }
    }

    pub fn pin(&self, kind: TargetKind, name: &str) -> Result<&Pin, Deviation> {
        self.listed[kind as usize].get(name).ok_or(Deviation::New)
    }

    /// `seen` is `None` for a definition that has more than one reading.
    pub fn check(
        &self,
        kind: TargetKind,
        name: &str,
        seen: Option<Fingerprint>,
    ) -> Result<(), Deviation> {
        let is_spoilt =
            kind == TargetKind::Resource && self.changed_templates.lock().contains(name);
        let is_pinned = self.pin(kind, name)?.variants.iter().any(|variant| Some(*variant) == seen);
        if is_pinned && !is_spoilt { Ok(()) } else { Err(Deviation::Changed) }
    }

    pub fn has_instructions(&self, instructions: &str) -> bool {
        self.definitions.instructions.contains(&lock::lines_of(instructions))
    }

    /// `content` is the JSON of one item of a read resource.
    pub fn has_template(&self, content: &[u8]) -> bool {
        let Some(content) = sole_reading(content).map(lock::hashed) else { return false };
        let (uri, is_pinned) =
            (lock::name_of(&content), self.templates.contains(&Fingerprint::of(&content)));
        if self.pin(TargetKind::Resource, uri).is_ok() {
            let mut changed = self.changed_templates.lock();
            _ = if is_pinned { changed.remove(uri) } else { changed.insert(uri.to_owned()) };
        }
        is_pinned
    }

    /// Whether this deviation has yet to be reported. Every client's every list would repeat it.
    pub fn is_news(&self, what: String, seen: Option<Fingerprint>) -> bool {
        let mut is_news = false;
        _ = self.reported.get_or_insert_with(&(what, seen), || {
            is_news = true;
            Ok::<_, ()>(())
        });
        is_news
    }
}
