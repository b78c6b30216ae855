//! A call's arguments as CEL values. What a condition reads must have one possible reading, so a
//! repeated key, or one that a lenient server could take for a key of the condition, is refused.

use std::collections::HashMap;

use cel::Value;

use crate::mcp::{
    Malformed, is_variant_of,
    json::{Cursor, Unexpected},
};

/// Bounds the memory that one evaluation takes.
const MAX_VALUES: usize = 100_000;

/// Converts the members of `json` that are `wanted`. `json` has been validated, also for depth.
pub fn read(
    json: Option<&str>,
    wanted: &dyn Fn(&str) -> bool,
    keys: &[String],
) -> Result<Value, Malformed> {
    let json = json.filter(|json| *json != "null").unwrap_or("{}");
    if !json.starts_with('{') {
        return Err(Malformed::Params("`params.arguments` must be an object"));
    }
    Reader { json, keys, values: 0 }.object(&mut Cursor::new(json.as_bytes()), wanted)
}

struct Reader<'a> {
    json: &'a str,
    keys: &'a [String],
    values: usize,
}

impl<'a> Reader<'a> {
    fn object(
        &mut self,
        cursor: &mut Cursor<'a>,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Value, Malformed> {
        let mut members = HashMap::new();
        cursor.object(|key, cursor| {
            if is_variant_of(&key, self.keys) || members.contains_key(&*key) {
                return Err(Malformed::ambiguous(&key));
            }
            if wanted(&key) {
                members.insert(key.into_owned(), self.value(cursor)?);
            } else {
                cursor.skip()?;
            }
            Ok(())
        })?;
        Ok(members.into())
    }

    fn value(&mut self, cursor: &mut Cursor<'a>) -> Result<Value, Malformed> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Malformed::Params(
                "the arguments that a rule reads hold at most 100000 values",
            ));
        }
        Ok(match cursor.peek() {
            Some(b'{') => self.object(cursor, &|_| true)?,
            Some(b'[') => {
                let mut items = Vec::new();
                cursor.array(|cursor| self.value(cursor).map(|item| items.push(item)))?;
                items.into()
            }
            Some(b'"') => cursor.text()?.into_owned().into(),
            _ => match &self.json[cursor.skip()?] {
                "null" => Value::Null,
                "true" => true.into(),
                "false" => false.into(),
                number => match number.parse::<i64>() {
                    Ok(integer) => integer.into(),
                    Err(_) => number.parse::<f64>().map_err(|_| Unexpected)?.into(),
                },
            },
        })
    }
}
