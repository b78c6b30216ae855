//! Reading and searching (RFC 7644 §3.4).

use actix_web::{HttpResponse, http::StatusCode};
use serde_json::Value;

use super::{
    Request, ScimError,
    filter::{Filter, Path},
    list_response,
    resource::{self, get, name_attribute},
    respond,
};
use crate::{
    model::Id,
    store::{ResourceKind, ResourceSearch},
};

pub const MAX_RESULTS: usize = 1000;
const SCAN_PAGE: usize = 1000;

pub async fn one(
    request: &Request<'_>,
    kind: ResourceKind,
    id: Id,
) -> Result<HttpResponse, ScimError> {
    let (projection, id) = (Projection::of(request)?, id.to_string());
    let search = ResourceSearch {
        id: Some(&id),
        with_members: projection.keeps("members"),
        ..ResourceSearch::default()
    };
    let (_, found) =
        request.visit.app.store.scim_resources((request.provider, kind), &search, (0, 1)).await?;
    Ok(respond(
        StatusCode::OK,
        &projection.apply(resource::render(request, found.first().ok_or(ScimError::NotFound)?)),
    ))
}

pub async fn search(
    request: &Request<'_>,
    kinds: &[ResourceKind],
) -> Result<HttpResponse, ScimError> {
    let number = |name, default| match parameter(request, name)? {
        Some(text) => text
            .parse::<i32>()
            .map(|n| n.max(0) as usize)
            .map_err(|_| ScimError::value(format!("{name} is a whole number"))),
        None => Ok(default),
    };
    let (start, count) =
        (number("startIndex", 1)?.max(1), number("count", MAX_RESULTS)?.min(MAX_RESULTS));
    let filter = parameter(request, "filter")?
        .map(|text| Filter::parse(&text))
        .transpose()?
        .unwrap_or_default();
    let (store, projection) = (&request.visit.app.store, Projection::of(request)?);

    let (mut total, mut page) = (0, Vec::new());
    for &kind in kinds {
        // The store narrows by an indexed attribute; the whole filter is checked here.
        let search = ResourceSearch {
            id: filter.wanted("id"),
            name: filter.wanted(name_attribute(kind)),
            external_id: filter.wanted("externalId"),
            with_members: projection.keeps("members") || filter.reads("members"),
        };
        let fetch = |offset: usize, limit: usize| {
            store.scim_resources((request.provider, kind), &search, (offset as i64, limit as i64))
        };
        if filter.0.is_empty() {
            let (all, found) = fetch((start - 1).saturating_sub(total), count - page.len()).await?;
            total += all as usize;
            page.extend(found.iter().map(|found| resource::render(request, found)));
            continue;
        }
        for offset in (0..).step_by(SCAN_PAGE) {
            let (_, found) = fetch(offset, SCAN_PAGE).await?;
            for json in found
                .iter()
                .map(|found| resource::render(request, found))
                .filter(|json| filter.matches(json))
            {
                total += 1;
                page.extend((total >= start && page.len() < count).then_some(json));
            }
            if found.len() < SCAN_PAGE {
                break;
            }
        }
    }
    Ok(list_response(total, start, page.into_iter().map(|json| projection.apply(json)).collect()))
}

/// From the query, or from the body of a `.search`, where lists are arrays.
fn parameter(request: &Request<'_>, name: &'static str) -> Result<Option<String>, ScimError> {
    Ok(match get(&request.body, name) {
        Some(Value::String(text)) => Some(text.clone()),
        Some(Value::Array(items)) => {
            Some(items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","))
        }
        Some(Value::Number(number)) => Some(number.to_string()),
        _ => request.query.get(name)?.map(str::to_owned),
    })
}

/// `attributes` and `excludedAttributes` (§3.9), by top-level attribute.
struct Projection {
    only: Vec<Path>,
    without: Vec<Path>,
}

impl Projection {
    fn of(request: &Request<'_>) -> Result<Self, ScimError> {
        let paths = |name| -> Result<_, ScimError> {
            parameter(request, name)?
                .unwrap_or_default()
                .split(',')
                .filter(|path| !path.is_empty())
                .map(Path::parse)
                .collect()
        };
        Ok(Self { only: paths("attributes")?, without: paths("excludedAttributes")? })
    }

    fn keeps(&self, attribute: &str) -> bool {
        let names =
            |path: &Path| path.keys.first().is_some_and(|key| key.eq_ignore_ascii_case(attribute));
        matches!(attribute, "id" | "schemas")
            || (self.only.is_empty() || self.only.iter().any(names))
                && !self.without.iter().any(|path| path.keys.len() == 1 && names(path))
    }

    fn apply(&self, mut resource: Value) -> Value {
        resource
            .as_object_mut()
            .into_iter()
            .for_each(|attributes| attributes.retain(|key, _| self.keeps(key)));
        resource
    }
}
