//! Which calls a rule or a limit is about.
//!
//! Being selected only ever restricts a call. So a name is selected under every spelling that a
//! lenient server might take for it, while `except` lets go of the exact spelling alone.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use url::{Position, Url};

use super::{Patterns, Principal, WhoList, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    Tool,
    Prompt,
    Resource,
}

impl TargetKind {
    pub const ALL: [Self; 3] = [Self::Tool, Self::Prompt, Self::Resource];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Resource => "resource",
        }
    }
}

/// The tool, prompt or resource that a message is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target<'a> {
    pub kind: TargetKind,
    pub name: &'a str,
}

impl Target<'_> {
    /// Whether a server might resolve this name to one that no pattern could foresee.
    pub fn is_ambiguous(self) -> bool {
        if self.name.trim() != self.name || self.name.contains(char::is_control) {
            return true;
        }
        if self.kind != TargetKind::Resource {
            return false;
        }
        let path = self.name.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
        // A server that takes the rest of the URI for a file's path knows no query.
        let decoded = percent_decode_str(self.name).decode_utf8_lossy();
        path.contains("%2f")
            || decoded.contains(|c: char| c == '\\' || c.is_control())
            || decoded.split(['/', ':', '?', '#']).any(|segment| matches!(segment, "." | ".."))
    }

    /// Whether a server might take this name for `other`.
    pub fn may_mean(self, other: &str) -> bool {
        let others = Target { kind: self.kind, name: other }.readings();
        self.readings().iter().any(|reading| others.contains(reading))
    }

    /// What servers may take the name for. The SDKs parse a URI as a browser would, to which
    /// `file://localhost/a` is `file:///a`, and a server may ignore its query and fragment.
    fn readings(self) -> Vec<String> {
        let mut readings = vec![loosely(self.name)];
        if self.kind == TargetKind::Resource
            && let Ok(url) = Url::parse(self.name)
        {
            readings.extend([url.as_str(), &url[..Position::AfterPath]].map(loosely));
            readings.dedup();
        }
        readings
    }
}

/// The `tools`, `prompts`, `resources` and `except` of a selector.
#[derive(Clone, Debug, Default)]
pub struct Names {
    by_kind: [Patterns; 3],
    except: Patterns,
}

impl Names {
    /// `by_kind` is in the order of [`TargetKind::ALL`].
    pub fn new(by_kind: [&[String]; 3], except: &[String]) -> Result<Self, String> {
        let [tools, prompts, resources] = by_kind.map(|names| Patterns::normalized(names, loosely));
        Ok(Self { by_kind: [tools?, prompts?, resources?], except: Patterns::new(except)? })
    }

    pub fn of(&self, kind: TargetKind) -> &Patterns {
        &self.by_kind[kind as usize]
    }

    pub fn except(&self) -> &Patterns {
        &self.except
    }

    pub fn select(&self, target: Target<'_>) -> bool {
        target.readings().iter().any(|name| self.of(target.kind).matches(name))
            && !self.except.matches(target.name)
    }

    pub fn is_empty(&self) -> bool {
        self.by_kind.iter().all(Patterns::is_empty)
    }
}

/// A name without the differences that some server ignores: case, percent-encoding, doubled slashes.
fn loosely(name: &str) -> String {
    let mut loose = String::with_capacity(name.len());
    for c in text::fold(&percent_decode_str(name).decode_utf8_lossy()) {
        if !(c == '/' && loose.ends_with('/')) {
            loose.push(c);
        }
    }
    loose
}

#[derive(Clone, Debug)]
pub struct Selector {
    pub names: Names,
    pub methods: Patterns,
    pub who: WhoList,
    pub unless: WhoList,
}

impl Selector {
    /// Everyone's calls, whatever they are about.
    pub fn all() -> Self {
        Self {
            names: Names::default(),
            methods: Patterns::default(),
            who: WhoList::everyone(),
            unless: WhoList::default(),
        }
    }

    pub fn selects_caller(&self, principal: &Principal) -> bool {
        self.who.may_include(principal) && !self.unless.includes(principal)
    }

    /// The positions of the `selectors` that select a message. `by_default` answers for those that
    /// name neither a method nor a name.
    pub fn select<'a>(
        selectors: impl Iterator<Item = &'a Self>,
        method: &str,
        target: Option<Target<'_>>,
        by_default: bool,
    ) -> impl Iterator<Item = usize> {
        let readings = target.map(|target| (target.kind, target.readings()));
        let selects = move |selector: &Self| {
            let (names, methods) = (&selector.names, &selector.methods);
            let selected = match (names.is_empty(), methods.is_empty()) {
                (true, true) => by_default,
                (true, false) => methods.matches(method),
                (false, any_method) => {
                    readings.as_ref().is_some_and(|(kind, all)| {
                        all.iter().any(|name| names.of(*kind).matches(name))
                    }) && (any_method || methods.matches(method))
                }
            };
            selected && !target.is_some_and(|target| names.except.matches(target.name))
        };
        selectors.enumerate().filter(move |(_, selector)| selects(selector)).map(|(index, _)| index)
    }
}
