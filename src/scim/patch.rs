//! PATCH (RFC 7644 §3.5.2), in the dialects of Okta and Entra.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::{
    ScimError,
    filter::{Filter, Path},
    resource::{get, take},
};

const MAX_OPERATIONS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Add,
    Replace,
    Remove,
}

pub fn apply(resource: &mut Value, request: &Value) -> Result<(), ScimError> {
    let operations = get(request, "Operations")
        .and_then(Value::as_array)
        .filter(|all| all.len() <= MAX_OPERATIONS);
    for operation in
        operations.ok_or_else(|| ScimError::syntax("Operations is a list of at most 1000"))?
    {
        let text =
            |name| get(operation, name).and_then(Value::as_str).filter(|text| !text.is_empty());
        let op = match text("op").map(str::to_ascii_lowercase).as_deref() {
            Some("add") => Op::Add,
            Some("replace") => Op::Replace,
            Some("remove") => Op::Remove,
            _ => return Err(ScimError::syntax("op is add, replace or remove")),
        };
        match (text("path"), get(operation, "value").unwrap_or(&Value::Null)) {
            (Some(path), value) => change(resource, op, &Path::parse(path)?, value),
            // Entra writes paths as the keys here.
            (None, Value::Object(values)) if op != Op::Remove => {
                for (path, value) in values {
                    change(resource, op, &Path::parse(path)?, value);
                }
            }
            (None, _) => {
                return Err(ScimError::Invalid("noTarget", "this operation needs a path".into()));
            }
        }
    }
    Ok(())
}

fn change(resource: &mut Value, op: Op, path: &Path, value: &Value) {
    within(resource, &path.keys, &mut |slot| match (&path.select, op) {
        (Some(filter), _) => change_selected(slot, op, filter, path.then.as_ref(), value),
        // Entra lists the members to remove in the value.
        (None, Op::Remove) => match (slot.as_array_mut(), value.as_array()) {
            (Some(items), Some(listed)) => {
                let listed: HashSet<_> = listed.iter().map(identity).collect();
                items.retain(|item| !listed.contains(&identity(item)));
            }
            _ => *slot = Value::Null,
        },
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
