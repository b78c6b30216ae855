//! CORS for browser clients. Credentials are never allowed: cookies authorize nothing here.

use actix_web::{
    HttpResponse,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    http::{
        Method,
        header::{self, HeaderMap, HeaderValue},
    },
    middleware::Next,
};

const EXPOSED: &str = "WWW-Authenticate, Mcp-Session-Id, MCP-Protocol-Version, Retry-After, RateLimit, RateLimit-Policy, X-Request-Id";

/// Lets scripts of `origin` read a response, errors included.
pub fn allow(response: &mut HeaderMap, origin: HeaderValue) {
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
    response.insert(header::VARY, HeaderValue::from_static("Origin"));
}

/// Any header may be asked for: `Mcp-Param-*` cannot be listed, and only known ones are read.
pub fn preflight(request: &HeaderMap) -> HttpResponse {
    let mut response = HttpResponse::NoContent();
    response.insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, DELETE"));
    response.insert_header((header::ACCESS_CONTROL_MAX_AGE, "7200"));
    if let Some(asked) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone()));
    }
    response.finish()
}

/// Middleware for what any origin may call.
pub async fn open(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse, actix_web::Error> {
    let mut response = if request.method() == Method::OPTIONS {
        let preflight = preflight(request.headers());
        request.into_response(preflight)
    } else {
        next.call(request).await?.map_into_boxed_body()
    };
    allow(response.headers_mut(), HeaderValue::from_static("*"));
    Ok(response)
}
