//! The one way in which a page fails: a message for the person, and an event for the trail.

use actix_web::{
    HttpResponse,
    http::{Method, StatusCode},
};
use askama::Template;

use super::{Browser, Form};
use crate::{
    model::{Event, Kind, Outcome, RequestId},
    store::StoreError,
    web::{Repeated, SmallBody, Visit},
};

#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    title: &'static str,
    message: String,
    advice: Option<String>,
    /// A label and a URL.
    link: Option<(String, String)>,
    /// For the trail, where it says more than the message.
    cause: Option<String>,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    problem: &'a Problem,
    request_id: Option<RequestId>,
}

impl Problem {
    pub fn new(status: StatusCode, title: &'static str, message: impl ToString) -> Box<Self> {
        let mut message = message.to_string();
        if let Some(first) = message.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        if !message.ends_with('.') {
            message.push('.');
        }
        Box::new(Self { status, title, message, advice: None, link: None, cause: None })
    }

    pub fn bad_request(message: impl ToString) -> Box<Self> {
        Self::new(StatusCode::BAD_REQUEST, "This request is not valid", message)
    }

    pub fn expired() -> Box<Self> {
        Self::new(
            StatusCode::FORBIDDEN,
            "This page has expired",
            "it was open for too long, or in another browser",
        )
        .advise(
            "Go back to your application and connect again. Cookies must be allowed for this site.",
        )
    }

    pub fn flood() -> Box<Self> {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            "Try again in a moment",
            "too many sign-ins came from your network",
        )
    }

    pub fn advise(mut self: Box<Self>, advice: &'static str) -> Box<Self> {
        self.advice = Some(advice.to_owned());
        self
    }

    /// Says whom to ask.
    pub fn refer(mut self: Box<Self>, visit: &Visit) -> Box<Self> {
        let contact = visit.app.config.contact.as_deref().unwrap_or("whoever runs this gateway");
        self.advice = Some(format!("For help, ask {contact}, and give them the request id below."));
        self
    }

    pub fn link(mut self: Box<Self>, label: String, url: String) -> Box<Self> {
        self.link = Some((label, url));
        self
    }

    pub fn because(mut self: Box<Self>, cause: impl ToString) -> Box<Self> {
        self.cause = Some(cause.to_string());
        self
    }

    pub fn page(&self, request_id: Option<RequestId>) -> HttpResponse {
        super::render(self.status, &ProblemPage { problem: self, request_id })
    }
}

impl From<StoreError> for Box<Problem> {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "cannot serve a page");
        Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "Try again in a moment",
            "the gateway cannot reach its database",
        )
        .because(error)
    }
}

impl From<Repeated> for Box<Problem> {
    fn from(error: Repeated) -> Self {
        Problem::bad_request(error)
    }
}

/// Ends a request. `event` is recorded if there is a problem, or if it is an act: a POST, a
/// grant or a sign-in.
pub async fn conclude(
    visit: &Visit,
    mut event: Event<'_>,
    result: Result<HttpResponse, Box<Problem>>,
) -> HttpResponse {
    let response = result.unwrap_or_else(|problem| {
        let outcome = match problem.status {
            StatusCode::FORBIDDEN => Outcome::Denied,
            StatusCode::TOO_MANY_REQUESTS => Outcome::Limited,
            status if status.is_server_error() => Outcome::Failed,
            _ => Outcome::Invalid,
        };
        event.refuse(outcome, problem.cause.as_ref().unwrap_or(&problem.message).clone());
        problem.page(Some(visit.id))
    });
    let is_act = visit.request.method() == Method::POST
        || event.grant.is_some()
        || event.kind == Kind::Signin && event.user.is_some();
    if event.outcome != Outcome::Ok || is_act {
        visit.record(event).await;
    }
    response
}

/// Has `act` deal with a form that one of our own pages posted, and records how that ended.
pub async fn submitted(
    visit: &Visit,
    body: SmallBody,
    mut event: Event<'static>,
    act: impl AsyncFnOnce(
        &Visit,
        Browser<'_>,
        Form,
        &mut Event<'static>,
    ) -> Result<HttpResponse, Box<Problem>>,
) -> HttpResponse {
    let browser = Browser::of(visit);
    let result = match browser.form(body) {
        Ok(form) => act(visit, browser, form, &mut event).await,
        Err(problem) => Err(problem),
    };
    conclude(visit, event, result).await
}
