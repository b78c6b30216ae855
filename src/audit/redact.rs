//! Arguments as the trail keeps them: without secrets, and of bounded size.

use serde_json::Value;

use crate::{
    mcp::json::{Cursor, Unexpected},
    model::{Patterns, text},
};

const ALWAYS_REDACTED: [&str; 10] = [
    "*password*",
    "*passphrase*",
    "*secret*",
    "*token",
    "*credential*",
    "*api?key",
    "*apikey",
    "*private?key",
    "*privatekey",
    "authorization",
];
const MAX_STRING: usize = 4 << 10;
const MAX_SIZE: usize = 32 << 10;
const MIN_SHARE: usize = 64;
const MAX_DEPTH: usize = 16;
const CUT: &str = "[cut]";

pub struct Redactor(Patterns);

impl Redactor {
    pub fn new(also: &[String]) -> Result<Self, String> {
        let keys: Vec<_> =
            ALWAYS_REDACTED.map(String::from).into_iter().chain(also.iter().cloned()).collect();
        Patterns::normalized(&keys, str::to_lowercase).map(Self)
    }

    /// `also` are the `redact` lists of the rules that asked for the arguments.
    pub fn redact<'a>(
        &self,
        json: &str,
        also: impl Iterator<Item = &'a Patterns> + Clone,
    ) -> Value {
        let is_secret = |key: &str| {
            let key = key.to_lowercase();
            self.0.matches(&key) || also.clone().any(|patterns| patterns.matches(&key))
        };
        let mut room = MAX_SIZE;
        copy(&mut Cursor::new(json.as_bytes()), json, &is_secret, &mut room, MAX_DEPTH)
            .unwrap_or_default()
    }
}

/// Copies a value while there is `room`, so that a huge one costs no more memory than a small one.
fn copy(
    cursor: &mut Cursor<'_>,
    json: &str,
    is_secret: &dyn Fn(&str) -> bool,
    room: &mut usize,
    depth: usize,
) -> Result<Value, Unexpected> {
    *room = room.saturating_sub(8);
    Ok(match cursor.peek() {
        Some(b'{' | b'[') if depth == 0 => cursor.skip().map(|_| CUT.into())?,
        Some(b'{') => {
            // Each member gets its share of the room, so that padding cannot push another out.
            let mut left = 0;
            cursor.clone().object(|_, cursor| cursor.skip().map(|_| left += 1))?;
            let mut members = serde_json::Map::new();
            cursor.object(|key, cursor| {
                let share = (*room / left).max(MIN_SHARE).min(*room);
                let mut own = share;
                let (key, value) = match (share, is_secret(&key)) {
                    (0, _) => (CUT.to_owned(), cursor.skip().map(|_| CUT.into())?),
                    (_, true) => {
                        (keep(&key, &mut own), cursor.skip().map(|_| "[redacted]".into())?)
                    }
                    (_, false) => {
                        (keep(&key, &mut own), copy(cursor, json, is_secret, &mut own, depth - 1)?)
                    }
                };
                members.insert(key, value);
                (*room, left) = (*room - (share - own), left - 1);
                Ok(())
            })?;
            members.into()
        }
        Some(b'[') => {
            let mut items = Vec::new();
            cursor.array(|cursor| {
                if *room > 0 {
                    items.push(copy(cursor, json, is_secret, room, depth - 1)?);
                } else if cursor.skip().is_ok() && items.last().is_none_or(|last| last != CUT) {
                    items.push(CUT.into());
                }
                Ok(())
            })?;
            items.into()
        }
        Some(b'"') => keep(&cursor.text()?, room).into(),
        _ => serde_json::from_str(&json[cursor.skip()?]).map_err(|_| Unexpected)?,
    })
}

fn keep(string: &str, room: &mut usize) -> String {
    let kept = text::clip(string, MAX_STRING.min(*room).max(MIN_SHARE / 2));
    *room = room.saturating_sub(kept.len() + 16);
    if kept.len() < string.len() { format!("{kept}{CUT}") } else { kept.to_owned() }
}
