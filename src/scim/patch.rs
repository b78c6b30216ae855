//! PATCH (RFC 7644 §3.5.2), in the dialects of Okta and Entra.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Map, Value, json};

use super::{
    ScimError,
    filter::{Filter, Path},
    resource::{get, member_ids, take},
};

const MAX_OPERATIONS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Add,
    Replace,
    Remove,
}

/// A group's `members` are kept apart from its other attributes, since they can be very many.
pub fn apply(
    resource: &mut Value,
    mut members: Option<&mut BTreeSet<String>>,
    request: &Value,
) -> Result<(), ScimError> {
    let mut changes = 0;
    let mut change = |op, path: &str, value: &Value| {
        changes += 1;
        match (Path::parse(path)?, members.as_deref_mut()) {
            _ if changes > MAX_OPERATIONS => {
                Err(ScimError::syntax("a request makes at most 1000 changes"))
            }
            (path, Some(members)) if path.keys.concat().eq_ignore_ascii_case("members") => {
                change_members(members, op, &path, value)
            }
            (path, _) => {
                change_attribute(resource, op, &path, value);
                Ok(())
            }
        }
    };
    let operations = get(request, "Operations").and_then(Value::as_array);
    for operation in operations.ok_or_else(|| ScimError::syntax("Operations is missing"))? {
        let text =
            |name| get(operation, name).and_then(Value::as_str).filter(|text| !text.is_empty());
        let op = match text("op").map(str::to_ascii_lowercase).as_deref() {
            Some("add") => Op::Add,
            Some("replace") => Op::Replace,
            Some("remove") => Op::Remove,
            _ => return Err(ScimError::syntax("op is add, replace or remove")),
        };
        match (text("path"), get(operation, "value").unwrap_or(&Value::Null)) {
            (Some(path), value) => change(op, path, value)?,
            // Entra writes paths as the keys here.
            (None, Value::Object(values)) if op != Op::Remove => {
                for (path, value) in values {
                    change(op, path, value)?;
                }
            }
            (None, _) => {
                return Err(ScimError::Invalid("noTarget", "this operation needs a path".into()));
            }
        }
    }
    Ok(())
}

fn change_members(
    members: &mut BTreeSet<String>,
    op: Op,
    path: &Path,
    value: &Value,
) -> Result<(), ScimError> {
    let picked = path
        .select
        .as_ref()
        .map(|filter| filter.wanted("value").filter(|_| op == Op::Remove && filter.0.len() == 1));
    match (op, picked) {
        (_, Some(Some(id))) => _ = members.remove(id),
        (_, Some(None)) => {
            return Err(ScimError::Invalid(
                "invalidPath",
                "members are picked by value, for removal".into(),
            ));
        }
        (Op::Add, None) => members.extend(member_ids(value)?),
        (Op::Replace, None) => *members = member_ids(value)?,
        (Op::Remove, None) if value.is_null() => members.clear(),
        // Entra lists those to remove in the value.
        (Op::Remove, None) => member_ids(value)?.iter().for_each(|id| _ = members.remove(id)),
    }
    Ok(())
}

fn change_attribute(resource: &mut Value, op: Op, path: &Path, value: &Value) {
    within(resource, &path.keys, &mut |slot| match (&path.select, op) {
        (Some(filter), _) => change_selected(slot, op, filter, path.then.as_ref(), value),
        (None, Op::Remove) => *slot = Value::Null,
        (None, _) => set(slot, op, value),
    });
}

fn change_selected(
    slot: &mut Value,
    op: Op,
    filter: &Filter,
    then: Option<&String>,
    value: &Value,
) {
    let mut items = slot.as_array_mut().map(std::mem::take).unwrap_or_default();
    // Entra sets `emails[type eq "work"].value` also when there is no such address yet.
    if op != Op::Remove && !items.iter().any(|item| filter.matches(item)) {
        items.push(
            filter
                .0
                .iter()
                .filter_map(|(path, value)| Some((path.keys.concat(), value.clone()?)))
                .collect(),
        );
    }
    for item in items.iter_mut().filter(|item| filter.matches(item)) {
        let keys = then.map_or(&[][..], std::slice::from_ref);
        within(item, keys, &mut |slot| {
            if op == Op::Remove { *slot = Value::Null } else { set(slot, op, value) }
        });
    }
    items.retain(|item| !item.is_null());
    *slot = items.into();
}

fn set(slot: &mut Value, op: Op, value: &Value) {
    match (&mut *slot, value) {
        (Value::Array(items), Value::Array(more)) if op == Op::Add => {
            let present: HashSet<_> = items.iter().map(identity).collect();
            items.extend(more.iter().filter(|item| !present.contains(&identity(item))).cloned());
        }
        (Value::Array(_), Value::Object(_)) => set(slot, op, &json!([value])),
        (Value::Object(_), Value::Object(more)) => {
            for (key, value) in more {
                within(slot, std::slice::from_ref(key), &mut |slot| *slot = value.clone());
            }
        }
        _ => *slot = value.clone(),
    }
}

/// What makes two items of a list the same one.
fn identity(item: &Value) -> String {
    get(item, "value").unwrap_or(item).to_string()
}

/// Edits the value that `keys` lead to. What is missing starts as null, and what ends up empty goes.
fn within(value: &mut Value, keys: &[String], edit: &mut dyn FnMut(&mut Value)) {
    let Some((key, rest)) = keys.split_first() else { return edit(value) };
    let mut members = match value.take() {
        Value::Object(members) => members,
        _ => Map::new(),
    };
    let spelling =
        members.keys().find(|known| known.eq_ignore_ascii_case(key)).unwrap_or(key).clone();
    let mut inner = take(&mut members, key).unwrap_or_default();
    within(&mut inner, rest, edit);
    if !(inner.is_null() || inner == json!([]) || inner == json!({})) {
        members.insert(spelling, inner);
    }
    *value = members.into();
}
