//! Finds values in JSON without copying or building them, and edits by splicing.
//!
//! [`validate`] judges what is JSON. A [`Cursor`] finds where values begin and end, and fails
//! rather than panics on anything else. A strict one accepts exactly what `validate` does: it vouches
//! for the plainest strings and numbers itself, and asks about all others.

use std::{borrow::Cow, fmt, ops::Range};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::strings::{self, Content};

/// As in serde_json.
const MAX_DEPTH: u8 = 127;

/// Checks that `text` is one JSON value, at most 127 levels deep, without lone surrogates.
pub fn validate(text: &[u8]) -> Result<(), serde_json::Error> {
    serde_json::from_slice(text).map(|Checked| ())
}

/// Unlike `IgnoredAny`, this makes serde_json decode each escape and count the depth.
struct Checked;

impl<'de> Deserialize<'de> for Checked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Checked {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self) = items.next_element()? {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        while let Some((Self, Self)) = members.next_entry()? {}
        Ok(self)
    }
}

/// The bytes are not of the expected shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unexpected;

#[derive(Clone)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: u8,
    is_strict: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, depth: 0, is_strict: false }
    }

    /// Checks whatever it steps over.
    pub fn strict(text: &'a str) -> Self {
        Self { is_strict: true, ..Self::new(text.as_bytes()) }
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Option<u8> {
        while matches!(self.bytes.get(self.at)?, b' ' | b'\t' | b'\r' | b'\n') {
            self.at += 1;
        }
        self.bytes.get(self.at).copied()
    }

    /// Where the next value begins.
    pub fn start(&mut self) -> usize {
        self.peek();
        self.at
    }

    /// Where the last value ended.
    pub fn end(&self) -> usize {
        self.at
    }

    /// Reads an object. `member` gets each key, unescaped, and must read that key's value.
    pub fn object<E: From<Unexpected>>(
        &mut self,
        mut member: impl FnMut(Cow<'a, str>, &mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.sequence(b'{', b'}', |cursor| {
            let key = cursor.text()?;
            cursor.expect(b':')?;
            member(key, cursor)
        })
    }

    /// Reads an array. `item` must read one value.
    pub fn array<E: From<Unexpected>>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.sequence(b'[', b']', item)
    }

    /// Reads a string, borrowing it unless it has escapes.
    pub fn text(&mut self) -> Result<Cow<'a, str>, Unexpected> {
        let start = self.start();
        self.expect(b'"')?;
        let text = match self.skip_rest_of_string()? {
            Content::Literal => {
                str::from_utf8(&self.bytes[start + 1..self.at - 1]).map(Cow::from).ok()
            }
            _ => serde_json::from_slice(&self.bytes[start..self.at]).map(Cow::Owned).ok(),
        };
        text.ok_or(Unexpected)
    }

    /// Reads a string, or steps over whatever else is there.
    pub fn text_or_skip(&mut self) -> Result<Option<Cow<'a, str>>, Unexpected> {
        match self.peek() {
            Some(b'"') => self.text().map(Some),
            _ => self.skip().map(|_| None),
        }
    }

    /// Reads a boolean, or steps over whatever else is there.
    pub fn flag(&mut self) -> Result<Option<bool>, Unexpected> {
        Ok(match &self.bytes[self.skip()?] {
            b"true" => Some(true),
            b"false" => Some(false),
            _ => None,
        })
    }

    /// Steps over one value and says where it was.
    pub fn skip(&mut self) -> Result<Range<usize>, Unexpected> {
        let start = self.start();
        let is_plain = match self.peek().ok_or(Unexpected)? {
            b'"' => {
                self.at += 1;
                self.skip_rest_of_string()? != Content::Unusual
            }
            b'{' | b'[' => self.skip_container().map(|()| true)?,
            b'}' | b']' | b',' | b':' => return Err(Unexpected),
            _ => {
                let is_scalar = |byte: &&u8| !b",]} \t\r\n".contains(byte);
                self.at += self.bytes[start..].iter().take_while(is_scalar).count();
                is_plain_scalar(&self.bytes[start..self.at])
            }
        };
        if self.is_strict && !is_plain {
            validate(&self.bytes[start..self.at]).map_err(|_| Unexpected)?;
        }
        Ok(start..self.at)
    }

    fn sequence<E: From<Unexpected>>(
        &mut self,
        open: u8,
        close: u8,
        mut element: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.expect(open)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Unexpected.into());
        }
        if self.peek() != Some(close) {
            element(self)?;
            while self.expect(b',').is_ok() {
                element(self)?;
            }
        }
        self.depth -= 1;
        Ok(self.expect(close)?)
    }

    fn expect(&mut self, byte: u8) -> Result<(), Unexpected> {
        if self.peek() != Some(byte) {
            return Err(Unexpected);
        }
        self.at += 1;
        Ok(())
    }

    fn take(&mut self) -> Result<u8, Unexpected> {
        let byte = *self.bytes.get(self.at).ok_or(Unexpected)?;
        self.at += 1;
        Ok(byte)
    }

    fn skip_container(&mut self) -> Result<(), Unexpected> {
        match self.peek() {
            _ if !self.is_strict => self.skip_to_matching_bracket(),
            Some(b'[') => self.array(|cursor| cursor.skip().map(drop)),
            _ => self.sequence(b'{', b'}', |cursor| {
                cursor.peek().filter(|first| *first == b'"').ok_or(Unexpected)?;
                cursor.skip()?;
                cursor.expect(b':')?;
                cursor.skip().map(drop)
            }),
        }
    }

    fn skip_to_matching_bracket(&mut self) -> Result<(), Unexpected> {
        let mut depth = 0_usize;
        loop {
            match self.take()? {
                b'"' => _ = self.skip_rest_of_string()?,
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth <= 1 => return Ok(()),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
    }

    fn skip_rest_of_string(&mut self) -> Result<Content, Unexpected> {
        let (length, content) = strings::closing_quote(&self.bytes[self.at..]).ok_or(Unexpected)?;
        self.at += length + 1;
        Ok(content)
    }
}

fn is_plain_scalar(scalar: &[u8]) -> bool {
    match scalar {
        b"true" | b"false" | b"null" | b"0" => true,
        [b'1'..=b'9', digits @ ..] => digits.len() < 20 && digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

/// Replacements for parts of a message. Everything else stays as it is, byte for byte.
#[derive(Debug, Default)]
pub struct Splices(Vec<(Range<usize>, String)>);

impl Splices {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Ranges must not overlap.
    pub fn replace(&mut self, range: Range<usize>, with: impl Into<String>) {
        self.0.push((range, with.into()));
    }

    /// Adds a first member to the object that opens at `object`, which must not be empty.
    pub fn add_member(&mut self, object: usize, key: &str, value: &str) {
        self.replace(object + 1..object + 1, format!(r#""{key}":{value},"#));
    }

    /// Removes those of an array's `elements` that are not to be kept, with their commas.
    pub fn retain(&mut self, elements: impl Iterator<Item = (Range<usize>, bool)>) {
        let mut kept_any = false;
        let mut previous_end = None;
        for (element, keep) in elements {
            if let Some(end) = previous_end
                && !(keep && kept_any)
            {
                self.replace(end..element.start, "");
            }
            if !keep {
                self.replace(element.clone(), "");
            }
            kept_any |= keep;
            previous_end = Some(element.end);
        }
    }

    pub fn apply(mut self, original: &[u8]) -> Vec<u8> {
        self.0.sort_by_key(|(range, _)| (range.start, range.end));
        let added: usize = self.0.iter().map(|(_, with)| with.len()).sum();
        let mut edited = Vec::with_capacity(original.len() + added);
        let mut copied = 0;
        for (range, with) in self.0 {
            edited.extend_from_slice(original.get(copied..range.start).unwrap_or_default());
            edited.extend_from_slice(with.as_bytes());
            copied = copied.max(range.end);
        }
        edited.extend_from_slice(original.get(copied..).unwrap_or_default());
        edited
    }
}
