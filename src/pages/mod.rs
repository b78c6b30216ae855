//! Page plumbing. Pages run no script and load nothing from other hosts, and a posted form can be
//! read only once it is known to come from one of them.

mod browser;
mod problem;

use actix_web::{
    HttpResponse,
    http::{StatusCode, header},
};
use askama::Template;

pub use browser::{Browser, Errand, Form, SignedIn};
pub use problem::{Problem, conclude, submitted};

/// No `form-action`: Chrome applies it to every redirect after the post, up to the client's own.
const POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'";

pub fn render(status: StatusCode, page: &impl Template) -> HttpResponse {
    let Ok(html) = page.render() else { return HttpResponse::InternalServerError().finish() };
    HttpResponse::build(status)
        .content_type(mime::TEXT_HTML_UTF_8)
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_FRAME_OPTIONS, "DENY"))
        // Under `no-referrer` a browser posts our own forms with `Origin: null`.
        .insert_header((header::REFERRER_POLICY, "same-origin"))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(html)
}

/// 303, since a 307 would post the form again to wherever it leads (OAuth 2.1 §7.5.2).
pub fn redirect(location: &str) -> HttpResponse {
    HttpResponse::SeeOther()
        .insert_header((header::LOCATION, location))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header((header::REFERRER_POLICY, "same-origin"))
        .finish()
}

pub async fn stylesheet() -> HttpResponse {
    HttpResponse::Ok()
        .content_type(mime::TEXT_CSS_UTF_8)
        .insert_header((header::CACHE_CONTROL, "max-age=600"))
        .body(concat!(
            include_str!("../../templates/mcpgate.css"),
            include_str!("../../templates/console.css")
        ))
}
