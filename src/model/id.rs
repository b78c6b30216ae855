use std::{cell::Cell, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Time;

/// Bytes from the system's secure generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random generator works");
    bytes
}

/// 128 bits that name a record, written as 32 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(pub [u8; 16]);

impl Id {
    pub fn random() -> Self {
        Self(random_bytes())
    }

    fn with_text<T>(&self, use_text: impl FnOnce(&str) -> T) -> T {
        let mut digits = [0; 32];
        use_text(const_hex::encode_to_str(self.0, &mut digits).map_or("", |text| text))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.write_str(text))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an id is 32 hexadecimal digits")]
pub struct NotAnId;

impl FromStr for Id {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        const_hex::decode_to_array(text).map(Self).map_err(|_| NotAnId)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_str(text))
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// Names one request. It begins with the request's time, so the trail finds it without an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId(Id);

impl RequestId {
    const SERIAL_BITS: u32 = 80;

    pub fn new(now: Time) -> Self {
        thread_local! {
            // A request id opens nothing, so counting from a random start is unique enough.
            static SERIAL: Cell<u128> = Cell::new(u128::from_be_bytes(random_bytes()));
        }
        let serial = SERIAL.replace(SERIAL.get().wrapping_add(1)) % (1 << Self::SERIAL_BITS);
        Self(Id(((now.0 as u128) << Self::SERIAL_BITS | serial).to_be_bytes()))
    }

    pub fn time(self) -> Time {
        Time((u128::from_be_bytes(self.0.0) >> Self::SERIAL_BITS) as i64)
    }

    pub fn with_text<T>(&self, use_text: impl FnOnce(&str) -> T) -> T {
        self.0.with_text(use_text)
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for RequestId {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        text.parse().map(Self)
    }
}
