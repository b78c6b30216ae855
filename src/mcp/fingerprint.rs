//! Names a piece of JSON by what it says, whatever its white space and order of keys.

use aws_lc_rs::digest::{SHA256, digest};
use foldhash::HashSet;
use serde_json::Value;

use super::json::{Cursor, Unexpected};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(value: &Value) -> Self {
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        let digest = digest(&SHA256, sorted.to_string().as_bytes());
        Self(std::array::from_fn(|index| digest.as_ref()[index]))
    }

    pub fn of_json(json: &[u8]) -> Option<Self> {
        sole_reading(json).as_ref().map(Self::of)
    }
}

/// The value, unless a key is repeated: a client might then read another one than we do.
pub fn sole_reading(json: &[u8]) -> Option<Value> {
    // This first, since it bounds the depth.
    let value = serde_json::from_slice(json).ok()?;
    has_unique_keys(&mut Cursor::new(json)).ok().map(|()| value)
}

fn has_unique_keys(cursor: &mut Cursor<'_>) -> Result<(), Unexpected> {
    let mut seen = HashSet::default();
    match cursor.peek() {
        Some(b'{') => {
            cursor.object(
                |key, cursor| {
                    if seen.insert(key) { has_unique_keys(cursor) } else { Err(Unexpected) }
                },
            )
        }
        Some(b'[') => cursor.array(has_unique_keys),
        _ => cursor.skip().map(drop),
    }
}
