//! Creating, changing and deleting (RFC 7644 §3.3, §3.5, §3.6). Each has its effect on the users
//! before it is answered.

use actix_web::{
    HttpResponse,
    http::{StatusCode, header},
};

use super::{Request, ScimError, patch, resource, respond};
use crate::{
    model::{Event, Id},
    store::{Resource, ResourceKind, Saved},
};

pub async fn create(
    request: &Request<'_>,
    kind: ResourceKind,
    event: &mut Event<'_>,
) -> Result<HttpResponse, ScimError> {
    let new = resource::read(kind, request.body.clone(), None, request.visit.now)?;
    let saved = conclude(
        request,
        "create",
        request.visit.app.store.add_scim_resource(request.provider, new).await?,
        event,
    )
    .await?;
    let mut response = respond(StatusCode::CREATED, &resource::render(request, &saved));
    if let Ok(location) = resource::location(request, &saved).try_into() {
        response.headers_mut().insert(header::LOCATION, location);
    }
    Ok(response)
}

pub async fn replace(
    request: &Request<'_>,
    kind: ResourceKind,
    id: Id,
    event: &mut Event<'_>,
) -> Result<HttpResponse, ScimError> {
    let edit =
        |old: &Resource| resource::read(kind, request.body.clone(), Some(old), request.visit.now);
    let saved =
        request.visit.app.store.edit_scim_resource((request.provider, kind), id, edit).await?;
    Ok(respond(
        StatusCode::OK,
        &resource::render(request, &conclude(request, "replace", saved, event).await?),
    ))
}

pub async fn modify(
    request: &Request<'_>,
    kind: ResourceKind,
    id: Id,
    event: &mut Event<'_>,
) -> Result<HttpResponse, ScimError> {
    let edit = |old: &Resource| {
        let (mut json, mut members) = (old.attributes.clone().into(), old.members.clone());
        patch::apply(
            &mut json,
            (kind == ResourceKind::Group).then_some(&mut members),
            &request.body,
        )?;
        let name = resource::name_attribute(kind);
        resource::get(&json, name)
            .ok_or_else(|| ScimError::Invalid("mutability", format!("{name} cannot be removed")))?;
        Ok::<_, ScimError>(Resource {
            members,
            ..resource::read(kind, json, Some(old), request.visit.now)?
        })
    };
    let saved =
        request.visit.app.store.edit_scim_resource((request.provider, kind), id, edit).await?;
    let saved = conclude(request, "modify", saved, event).await?;
    // A group can be large, and providers change it one member at a time.
    Ok(match kind {
        ResourceKind::User => respond(StatusCode::OK, &resource::render(request, &saved)),
        ResourceKind::Group => HttpResponse::NoContent().finish(),
    })
}

pub async fn delete(
    request: &Request<'_>,
    kind: ResourceKind,
    id: Id,
    event: &mut Event<'_>,
) -> Result<HttpResponse, ScimError> {
    conclude(
        request,
        "delete",
        request.visit.app.store.delete_scim_resource((request.provider, kind), id).await?,
        event,
    )
    .await?;
    Ok(HttpResponse::NoContent().finish())
}

async fn conclude(
    request: &Request<'_>,
    act: &str,
    saved: Saved,
    event: &mut Event<'_>,
) -> Result<Resource, ScimError> {
    let (resource, users) = match saved {
        Saved::Done(resource, users) => (resource, users),
        Saved::NotFound => return Err(ScimError::NotFound),
        Saved::NameTaken => return Err(ScimError::NameTaken),
    };
    let state = if resource.active || act == "delete" { "" } else { ", as inactive" };
    event.method = Some(format!("scim {act} {}", resource.kind.name().to_lowercase()).into());
    (event.name, event.reason) = (
        Some(resource.name.clone().into()),
        Some(format!("by {}{state}", request.provider).into()),
    );
    // One event for each user whose access changed, so that each one's history is whole.
    let mut users = users.into_iter().map(|user| Some(user.into()));
    event.user = users.next().flatten();
    for user in users {
        request.visit.record(Event { user, ..event.clone() }).await;
    }
    request.visit.app.access.catch_up().await?;
    Ok(resource)
}
