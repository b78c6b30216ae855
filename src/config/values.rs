//! Values that the config writes as strings: durations, sizes, budgets, networks and secrets.

use std::{
    borrow::Cow, fmt, net::IpAddr, num::NonZeroU32, ops::Deref, path::PathBuf, str::FromStr,
    time::Duration,
};

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, de};

use crate::model::Secret;

/// A `T` that is parsed from a string as it is read, so that its errors carry their line.
#[derive(Clone, Copy, Debug)]
pub struct Text<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

impl<T> JsonSchema for Text<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

impl<T> Deref for Text<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub fn parsed<T>(values: Vec<Text<T>>) -> Vec<T> {
    values.into_iter().map(|value| value.0).collect()
}

/// A value, or a list of up to 64.
#[derive(Debug)]
pub struct OneOrMore<T> {
    pub first: T,
    pub more: Vec<T>,
}

// By hand, since an untagged enum would hide what is wrong with a value.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => values,
            value => vec![value],
        };
        let wrong_count = || de::Error::custom("this list has 1 to 64 entries");
        let values = Some(values).filter(|values| values.len() <= 64).ok_or_else(wrong_count)?;
        let mut values = values
            .into_iter()
            .map(|value| T::deserialize(value).map_err(|error| de::Error::custom(error.message())));
        let first = values.next().ok_or_else(wrong_count)??;
        Ok(Self { first, more: values.collect::<Result<_, _>>()? })
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMore<T> {
    fn schema_name() -> Cow<'static, str> {
        "OneOrMore".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (one, more) = (generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>());
        schemars::json_schema!({ "anyOf": [one, more] })
    }
}

/// A duration of at least `MIN` seconds, and short enough that no sum with it overflows.
#[derive(Clone, Copy, Debug)]
pub struct Lapse<const MIN: u64 = 1>(Duration);

impl<const MIN: u64> Text<Lapse<MIN>> {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Lapse(Duration::from_secs(seconds)))
    }

    pub fn get(self) -> Duration {
        self.0.0
    }
}

impl<const MIN: u64> FromStr for Lapse<MIN> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = Duration::from_secs(MIN)..=Duration::from_hours(24 * 366 * 20);
        match humantime::parse_duration(text) {
            // humantime reads `M` as months, which is rarely what `15M` means.
            Ok(duration) if allowed.contains(&duration) && !text.contains('M') => {
                Ok(Self(duration))
            }
            _ => Err(format!(
                r#"`{text}` is not a duration from {MIN}s to 20 years, such as "90s", "15m", "1h" or "14d""#
            )),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Size(u64);

impl Text<Size> {
    pub const fn kib(count: u64) -> Self {
        Self(Size(count << 10))
    }

    pub fn get(self) -> usize {
        self.0.0.try_into().unwrap_or(usize::MAX)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if (1 << 10..1 << 50).contains(&size.as_u64()) => Ok(Self(size.as_u64())),
            _ => Err(format!(r#"`{text}` is not a size of 1KiB or more, such as "4MiB""#)),
        }
    }
}

/// A network, or one address.
#[derive(Clone, Copy, Debug)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| format!(r#"`{text}` is not a network such as "10.0.0.0/8""#))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Period {
    Second,
    Minute,
    Hour,
    Day,
    Month,
}

impl Period {
    /// A month counts as its longest.
    pub fn duration(self) -> Duration {
        Duration::from_secs([1, 60, 3600, 86_400, 31 * 86_400][self as usize])
    }

    pub fn noun(self) -> &'static str {
        ["second", "minute", "hour", "day", "month"][self as usize]
    }
}

/// So many calls per period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub count: NonZeroU32,
    pub period: Period,
}

impl Budget {
    pub const fn new(count: u32, period: Period) -> Self {
        Self { count: NonZeroU32::new(count).expect("a built-in budget is not zero"), period }
    }
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                r#"`{text}` is not a budget such as "30/min": a count from 1 to 1000000000, per s, min, hour, day or month"#
            )
        };
        let (count, period) = text.split_once('/').ok_or_else(wrong)?;
        let period = match period.trim() {
            "s" | "sec" | "second" => Period::Second,
            "min" | "minute" => Period::Minute,
            "h" | "hour" => Period::Hour,
            "d" | "day" => Period::Day,
            "month" => Period::Month,
            _ => return Err(wrong()),
        };
        let count = count.trim().parse().ok().filter(|n: &NonZeroU32| n.get() <= 1_000_000_000);
        Ok(Self { count: count.ok_or_else(wrong)?, period })
    }
}

/// A string, `{ env = "NAME" }` or `{ file = "path" }`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"a secret is a string, { env = "NAME" } or { file = "path" }"#)]
#[schemars(rename = "Secret")]
pub enum SecretSource {
    Literal(#[schemars(with = "String")] Secret),
    Env { env: String },
    File { file: PathBuf },
}
