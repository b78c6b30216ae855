//! Attribute paths and filters (RFC 7644 §3.4.2.2), as far as provisioning uses them: `eq` and `and`.

use serde_json::Value;

use super::{ScimError, resource::get};
use crate::model::text;

const MAX_LENGTH: usize = 2048;

/// `name.givenName`, `emails[type eq "work"].value`, or either after a schema's URN.
#[derive(Debug, Default, PartialEq)]
pub struct Path {
    /// From the resource down to the attribute. An extension's URN is a key of its own.
    pub keys: Vec<String>,
    /// Picks among the attribute's values.
    pub select: Option<Filter>,
    /// Within each value that was picked.
    pub then: Option<String>,
}

/// Comparisons that must all hold. One without a value holds if its path picks anything.
#[derive(Debug, Default, PartialEq)]
pub struct Filter(pub Vec<(Path, Option<Value>)>);

impl Path {
    pub fn parse(text: &str) -> Result<Self, ScimError> {
        Parser::whole(text, "invalidPath", |parser| parser.path(true))
    }

    /// What it leads to in `resource`, with lists flattened on the way.
    fn values<'a>(&self, resource: &'a Value) -> Vec<&'a Value> {
        let step = |values: Vec<&'a Value>, key: &String| -> Vec<&'a Value> {
            let found = values.into_iter().filter_map(|value| get(value, key));
            found
                .flat_map(|value| {
                    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
                })
                .collect()
        };
        let mut values = self.keys.iter().fold(vec![resource], step);
        values.retain(|value| self.select.as_ref().is_none_or(|filter| filter.matches(value)));
        self.then.iter().fold(values, step)
    }
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, ScimError> {
        Parser::whole(text, "invalidFilter", |parser| parser.filter(true))
    }

    pub fn matches(&self, resource: &Value) -> bool {
        self.0.iter().all(|(path, wanted)| {
            let is_exact =
                path.keys.last().is_some_and(|key| key.eq_ignore_ascii_case("externalId"));
            // Entra asks `members eq "ID"`, meaning the member's value.
            let mut values =
                path.values(resource).into_iter().map(|value| get(value, "value").unwrap_or(value));
            values.any(|value| match (value, wanted) {
                (Value::String(ours), Some(Value::String(theirs))) if !is_exact => {
                    ours.to_lowercase() == theirs.to_lowercase()
                }
                (value, wanted) => wanted.as_ref().is_none_or(|wanted| value == wanted),
            })
        })
    }

    /// The text that a top-level attribute must equal, if the filter says so.
    pub fn wanted(&self, attribute: &str) -> Option<&str> {
        let is_it = |path: &Path| {
            path.select.is_none()
                && matches!(&path.keys[..], [key] if key.eq_ignore_ascii_case(attribute))
        };
        self.0
            .iter()
            .filter(|(path, _)| is_it(path))
            .find_map(|(_, value)| value.as_ref()?.as_str())
    }

    pub fn reads(&self, attribute: &str) -> bool {
        self.0.iter().any(|(path, _)| {
            path.keys.first().is_some_and(|key| key.eq_ignore_ascii_case(attribute))
        })
    }
}

/// What is left to read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn whole<T>(
        source: &'a str,
        kind: &'static str,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Result<T, ScimError> {
        if source.len() > MAX_LENGTH {
            return Err(ScimError::Invalid(
                kind,
                format!("a filter or path has at most {MAX_LENGTH} bytes"),
            ));
        }
        let mut parser = Self(source);
        let parsed = read(&mut parser).filter(|_| parser.0.trim().is_empty());
        parsed.ok_or_else(|| {
            ScimError::Invalid(
                kind,
                format!(
                    "cannot read {:?}; of the operators, eq and `and` are supported",
                    text::clip(source, 100)
                ),
            )
        })
    }

    /// Brackets do not nest, so neither do these two functions, beyond once.
    fn filter(&mut self, is_outer: bool) -> Option<Filter> {
        let mut terms = Vec::new();
        loop {
            let path = self.path(is_outer)?;
            let value = if self.keyword("eq") {
                Some(self.value()?)
            } else {
                path.select.as_ref().map(|_| None)?
            };
            terms.push((path, value));
            if !self.keyword("and") {
                return Some(Filter(terms));
            }
        }
    }

    fn path(&mut self, may_select: bool) -> Option<Path> {
        let word = self.word();
        let (urn, name) =
            word.rsplit_once(':').map_or((None, word), |(urn, name)| (Some(urn), name));
        let mut path = Path::default();
        match urn {
            // A whole extension: its URN ends in the resource's type.
            Some(_) if matches!(name, "User" | "Group") => path.keys.push(word.to_owned()),
            _ => {
                path.keys.extend(
                    urn.filter(|urn| !urn.to_ascii_lowercase().contains(":schemas:core:"))
                        .map(str::to_owned),
                );
                path.keys.extend(name.splitn(2, '.').map(str::to_owned));
            }
        }
        if may_select && self.take('[') {
            path.select = Some(self.filter(false).filter(|_| self.take(']'))?);
            path.then = self.take('.').then(|| self.word().to_owned());
        }
        path.keys.iter().chain(&path.then).all(|key| !key.is_empty()).then_some(path)
    }

    fn value(&mut self) -> Option<Value> {
        if !self.0.trim_start().starts_with('"') {
            // Entra has been seen to leave the quotes out.
            let word = Some(self.word()).filter(|word| !word.is_empty())?;
            return Some(word.parse::<bool>().map_or_else(|_| word.into(), Value::from));
        }
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter::<String>();
        let text = strings.next()?.ok().filter(|text| !text.contains('\0'))?;
        self.0 = &self.0[strings.byte_offset()..];
        Some(text.into())
    }

    fn keyword(&mut self, wanted: &str) -> bool {
        let before = self.0;
        let is_there = self.word().eq_ignore_ascii_case(wanted);
        if !is_there {
            self.0 = before;
        }
        is_there
    }

    fn word(&mut self) -> &'a str {
        let rest = self.0.trim_start();
        let word;
        (word, self.0) =
            rest.split_at(rest.find([' ', '[', ']', '(', ')', '"', '\0']).unwrap_or(rest.len()));
        word
    }

    fn take(&mut self, wanted: char) -> bool {
        self.0.trim_start().strip_prefix(wanted).map(|rest| self.0 = rest).is_some()
    }
}
