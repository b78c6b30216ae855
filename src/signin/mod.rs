//! The pages on which people prove who they are.

mod password;
mod setup;

use actix_web::{HttpResponse, web};

use crate::{
    model::{Event, Kind},
    pages::{self, Browser, Errand, Problem},
    web::{SmallBody, Visit},
};

pub fn routes(routes: &mut web::ServiceConfig) {
    routes
        .service(web::resource("/signin").get(password::show).post(password::submit))
        .service(web::resource("/signout").post(sign_out))
        .service(web::resource("/setup").get(setup::show).post(setup::submit));
}

async fn sign_out(visit: Visit, body: SmallBody) -> HttpResponse {
    let mut event = visit.event(Kind::Signin, "sign out");
    let result = end_signin(&visit, body, &mut event).await;
    pages::conclude(&visit, event, result).await
}

async fn end_signin(
    visit: &Visit,
    body: SmallBody,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    let browser = Browser::of(visit);
    let form = browser.form(body)?;
    event.user = browser.signed_in().await?.map(|signed_in| signed_in.user.name.into());
    // Signing out works however long the page was open.
    let errand = Errand::open(visit, form.field("errand")).unwrap_or_else(|_| Errand::to("/"));
    Ok(browser.sign_out(&errand).await?)
}
