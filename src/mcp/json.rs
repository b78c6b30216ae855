//! Finds values in JSON without copying or building them, and edits by splicing.
//!
//! [`validate`] judges what is JSON. The [`Cursor`] only finds where values begin and end, and
//! fails rather than panics on anything else.

use std::{borrow::Cow, fmt, ops::Range};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

/// Checks that `text` is one JSON value, at most 127 levels deep, without lone surrogates.
pub fn validate(text: &str) -> Result<(), serde_json::Error> {
    serde_json::from_str(text).map(|Checked| ())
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
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Option<u8> {
        while self.bytes.get(self.at)?.is_ascii_whitespace() {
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
        self.skip_rest_of_string()?;
        let inner = &self.bytes[start + 1..self.at - 1];
        if inner.contains(&b'\\') {
            let text = serde_json::from_slice(&self.bytes[start..self.at]);
            return text.map(Cow::Owned).map_err(|_| Unexpected);
        }
        str::from_utf8(inner).map(Cow::Borrowed).map_err(|_| Unexpected)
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
        match self.take()? {
            b'"' => self.skip_rest_of_string()?,
            b'{' | b'[' => self.skip_rest_of_container()?,
            b'}' | b']' | b',' | b':' => return Err(Unexpected),
            _ => {
                let is_scalar = |byte: &&u8| !b",]} \t\r\n".contains(byte);
                self.at += self.bytes[self.at..].iter().take_while(is_scalar).count();
            }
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
        if self.expect(close).is_ok() {
            return Ok(());
        }
        loop {
            element(self)?;
            if self.expect(b',').is_err() {
                return Ok(self.expect(close)?);
            }
        }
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

    fn skip_rest_of_container(&mut self) -> Result<(), Unexpected> {
        let mut depth = 1_usize;
        while depth > 0 {
            match self.take()? {
                b'"' => self.skip_rest_of_string()?,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn skip_rest_of_string(&mut self) -> Result<(), Unexpected> {
        loop {
            let quote = self.at + memchr::memchr(b'"', &self.bytes[self.at..]).ok_or(Unexpected)?;
            let backslashes = self.bytes[..quote].iter().rev().take_while(|&&b| b == b'\\').count();
            self.at = quote + 1;
            if backslashes % 2 == 0 {
                return Ok(());
            }
        }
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
