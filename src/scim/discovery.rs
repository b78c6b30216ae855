//! What the service says about itself (RFC 7644 §4).

use actix_web::{
    HttpResponse,
    http::{Method, StatusCode},
};
use serde_json::{Value, json};

use super::{Request, ScimError, list_response, read::MAX_RESULTS, resource::schema_of, respond};
use crate::store::ResourceKind;

const CORE: &str = "urn:ietf:params:scim:schemas:core:2.0";

pub fn describe(
    request: &Request<'_>,
    endpoint: &str,
    id: Option<&str>,
) -> Result<HttpResponse, ScimError> {
    let kinds = [ResourceKind::User, ResourceKind::Group];
    let (kind, documents) = match endpoint {
        "ServiceProviderConfig" => (endpoint, vec![service_provider_config()]),
        "ResourceTypes" => ("ResourceType", kinds.map(resource_type).into()),
        "Schemas" => ("Schema", kinds.map(schema).into()),
        _ => return Err(ScimError::NotFound),
    };
    if request.visit.request.method() != Method::GET {
        return Err(ScimError::WrongMethod);
    }
    let mut documents = documents.into_iter().map(|mut document: Value| {
        let path =
            document["id"].as_str().map_or(endpoint.to_owned(), |id| format!("{endpoint}/{id}"));
        document["schemas"] = json!([format!("{CORE}:{kind}")]);
        document["meta"] = json!({ "resourceType": kind, "location": request.url(&path) });
        document
    });
    if id.is_none() && kind != endpoint {
        return Ok(list_response(documents.len(), 1, documents.collect()));
    }
    Ok(respond(
        StatusCode::OK,
        &documents.find(|document| document["id"].as_str() == id).ok_or(ScimError::NotFound)?,
    ))
}

fn service_provider_config() -> Value {
    let unsupported = json!({ "supported": false });
    json!({
        "patch": { "supported": true },
        "filter": { "supported": true, "maxResults": MAX_RESULTS },
        "bulk": { "supported": false, "maxOperations": 0, "maxPayloadSize": 0 },
        "changePassword": unsupported,
        "sort": unsupported,
        "etag": unsupported,
        "authenticationSchemes": [{ "type": "oauthbearertoken", "name": "Bearer token", "description": "The provider's scim_token" }],
    })
}

fn resource_type(kind: ResourceKind) -> Value {
    json!({ "id": kind.name(), "name": kind.name(), "endpoint": format!("/{}s", kind.name()), "schema": schema_of(kind) })
}

fn schema(kind: ResourceKind) -> Value {
    let attribute = |name: &str, kind: &str| {
        json!({
            "name": name,
            "type": kind,
            "multiValued": false,
            "required": false,
            "caseExact": false,
            "mutability": "readWrite",
            "returned": "default",
            "uniqueness": "none",
        })
    };
    let text = |name| attribute(name, "string");
    let complex = |name, is_list: bool, parts: Vec<Value>| {
        let mut complex = attribute(name, "complex");
        (complex["multiValued"], complex["subAttributes"]) = (is_list.into(), parts.into());
        complex
    };
    let mut name = text(super::resource::name_attribute(kind));
    (name["required"], name["uniqueness"]) = (true.into(), "server".into());
    let attributes = match kind {
        ResourceKind::User => vec![
            name,
            text("displayName"),
            attribute("active", "boolean"),
            complex("name", false, vec![text("formatted"), text("givenName"), text("familyName")]),
            complex(
                "emails",
                true,
                vec![text("value"), text("type"), attribute("primary", "boolean")],
            ),
        ],
        ResourceKind::Group => vec![name, complex("members", true, vec![text("value")])],
    };
    json!({ "id": schema_of(kind), "name": kind.name(), "attributes": attributes })
}
