//! Between a resource's JSON and what is stored. Attributes are kept as they were sent, known or
//! not: refusing an odd one could lose the deactivation that came with it.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{Request, ScimError};
use crate::{
    model::{Id, Time, text},
    store::{Resource, ResourceKind},
};

const MAX_ATTRIBUTES_SIZE: usize = 64 << 10;
const MAX_NAME: usize = 512;

/// Ours to set, or never to be stored: Okta sends a password even when it is told not to.
const IGNORED: [&str; 5] = ["id", "meta", "schemas", "groups", "password"];

pub fn schema_of(kind: ResourceKind) -> String {
    format!("urn:ietf:params:scim:schemas:core:2.0:{}", kind.name())
}

pub fn name_attribute(kind: ResourceKind) -> &'static str {
    if kind == ResourceKind::User { "userName" } else { "displayName" }
}

/// Attribute names are case-insensitive (RFC 7643 §2.1).
pub fn get<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    value
        .as_object()?
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

pub fn take(attributes: &mut Map<String, Value>, name: &str) -> Option<Value> {
    let key = attributes.keys().find(|key| key.eq_ignore_ascii_case(name))?.clone();
    attributes.remove(&key)
}

/// The resource that `json` describes, in place of `old` if there is one.
pub fn read(
    kind: ResourceKind,
    json: Value,
    old: Option<&Resource>,
    now: Time,
) -> Result<Resource, ScimError> {
    let Value::Object(mut attributes) = json else {
        return Err(ScimError::syntax("the body is not a JSON object"));
    };
    attributes.retain(|key, value| {
        !value.is_null() && !IGNORED.iter().any(|ignored| key.eq_ignore_ascii_case(ignored))
    });
    let members = take(&mut attributes, "members").filter(|_| kind == ResourceKind::Group);
    let members = member_ids(&members.unwrap_or_default())?;

    let mut text = |name: &str| {
        let Some(value) = take(&mut attributes, name).filter(|value| value != "") else {
            return Ok(None);
        };
        let text = as_name(&value).ok_or_else(|| {
            ScimError::value(format!("{name} is a string of at most {MAX_NAME} bytes"))
        })?;
        attributes.insert(name.to_owned(), value);
        Ok::<_, ScimError>(Some(text))
    };
    let name = text(name_attribute(kind))?
        .ok_or_else(|| ScimError::value(format!("{} is required", name_attribute(kind))))?;
    // Okta's PUT leaves it out, and it may be all that ties a deactivation to its user.
    let external_id = text("externalId")?
        .or(old.filter(|_| kind == ResourceKind::User).and_then(|old| old.external_id.clone()));
    // Entra sends "False".
    let active = take(&mut attributes, "active")
        .map(|flag| flag.as_bool().or_else(|| flag.as_str()?.to_lowercase().parse().ok()));
    let active = active
        .map(|flag| flag.ok_or_else(|| ScimError::value("active is true or false")))
        .transpose()?;
    attributes.extend(active.map(|active| ("active".to_owned(), active.into())));
    if json!(attributes).to_string().len() > MAX_ATTRIBUTES_SIZE {
        return Err(ScimError::value("a resource's attributes take at most 64 KiB"));
    }
    Ok(Resource {
        id: old.map_or_else(Id::random, |old| old.id),
        // Leaving `active` out must not bring anyone back.
        active: active.unwrap_or(old.is_none_or(|old| old.active)),
        members,
        created_at: old.map_or(now, |old| old.created_at),
        modified_at: now,
        kind,
        name,
        external_id,
        attributes,
    })
}

/// The ids in a list of members, or in one member.
pub fn member_ids(members: &Value) -> Result<BTreeSet<String>, ScimError> {
    let members = members.as_array().map_or(std::slice::from_ref(members), Vec::as_slice);
    let ids = members
        .iter()
        .filter(|member| !member.is_null())
        .map(|member| as_name(get(member, "value")?));
    ids.collect::<Option<_>>().ok_or_else(|| ScimError::value("each member has a value"))
}

fn as_name(value: &Value) -> Option<String> {
    value
        .as_str()
        .filter(|name| name.len() <= MAX_NAME && !name.contains(text::is_deceptive))
        .map(str::to_owned)
}

pub fn location(request: &Request<'_>, resource: &Resource) -> String {
    request.url(&format!("{}s/{}", resource.kind.name(), resource.id))
}

pub fn render(request: &Request<'_>, resource: &Resource) -> Value {
    let extensions = resource.attributes.keys().filter(|key| key.starts_with("urn:")).cloned();
    let mut json = Value::Object(resource.attributes.clone());
    if !resource.members.is_empty() {
        json["members"] = resource.members.iter().map(|id| json!({ "value": id })).collect();
    }
    json["schemas"] = [schema_of(resource.kind)].into_iter().chain(extensions).collect();
    json["id"] = json!(resource.id);
    json["meta"] = json!({
        "resourceType": resource.kind.name(),
        "created": resource.created_at,
        "lastModified": resource.modified_at,
        "location": location(request, resource),
    });
    json
}
