//! How a bundle names what its members have. A name always says whose it is, so that adding a
//! member renames nothing and two members can use one name or URI.

use super::TargetKind;

pub const SEPARATOR: &str = "__";
/// Clients render a template only under this scheme.
const TEMPLATE: &str = "ui://";
const RESOURCE: &str = "mcpgate://";
/// The longest tool name that all common clients and model APIs accept.
pub const LONGEST_PORTABLE_NAME: usize = 64;

/// `kind` is `None` for a task's id.
pub fn qualify(member: &str, kind: Option<TargetKind>, name: &str) -> String {
    match (kind, name.strip_prefix(TEMPLATE)) {
        (Some(TargetKind::Resource), Some(rest)) => [TEMPLATE, member, SEPARATOR, rest].concat(),
        (Some(TargetKind::Resource), None) => [RESOURCE, member, "/", name].concat(),
        _ => [member, SEPARATOR, name].concat(),
    }
}

/// What may be a member's name, and the name that the member knows.
pub fn split(kind: Option<TargetKind>, qualified: &str) -> Option<(&str, String)> {
    match (kind, qualified.strip_prefix(TEMPLATE)) {
        (Some(TargetKind::Resource), Some(rest)) => {
            rest.split_once(SEPARATOR).map(|(member, rest)| (member, [TEMPLATE, rest].concat()))
        }
        (Some(TargetKind::Resource), None) => qualified
            .strip_prefix(RESOURCE)?
            .split_once('/')
            .map(|(member, uri)| (member, uri.to_owned())),
        _ => qualified.split_once(SEPARATOR).map(|(member, name)| (member, name.to_owned())),
    }
}

/// Whether [`split`] finds this name again, whatever follows it.
pub fn can_be_member(name: &str) -> bool {
    !name.contains(SEPARATOR) && !name.ends_with('_')
}
