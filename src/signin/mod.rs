//! The pages on which people prove who they are.

mod new_password;
mod password;
mod provider;
mod setup;
mod totp;

use actix_web::{HttpResponse, web};

use crate::{
    model::{Event, Kind},
    pages::{self, Browser, Errand, Form, Problem},
    web::{SmallBody, Visit},
};

pub fn routes(routes: &mut web::ServiceConfig) {
    routes
        .service(web::resource("/signin").get(password::show).post(password::submit))
        .service(web::resource("/signout").post(sign_out))
        .service(web::resource("/signin/{provider}").post(provider::begin))
        .service(web::resource("/signin/{provider}/callback").get(provider::callback))
        .service(web::resource("/totp/{step}").post(totp::submit))
        .service(
            web::resource(["/setup/password", "/account/password"])
                .get(new_password::show)
                .post(new_password::submit),
        )
        .service(web::resource("/setup").get(setup::show).post(setup::submit));
}

async fn sign_out(visit: Visit, body: SmallBody) -> HttpResponse {
    pages::submitted(&visit, body, visit.event(Kind::Signin, "sign out"), end_signin).await
}

async fn end_signin(
    visit: &Visit,
    browser: Browser<'_>,
    form: Form,
    event: &mut Event<'_>,
) -> Result<HttpResponse, Box<Problem>> {
    browser.signed_in().await?.iter().for_each(|signed_in| event.set_user(&signed_in.user));
    // Signing out works however long the page was open.
    let errand = Errand::open(visit, form.field("errand")).unwrap_or_else(|_| Errand::to("/"));
    Ok(browser.sign_out(&errand).await?)
}
