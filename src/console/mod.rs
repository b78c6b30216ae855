//! Pages for people who are signed in.

mod account;
mod connections;
mod personal_tokens;

use actix_web::web;

use crate::{
    model::{Event, User},
    pages::{self, Browser, Form, Problem},
    web::{SmallBody, Visit},
};

pub fn routes(routes: &mut web::ServiceConfig) {
    routes
        .service(web::resource("/").get(async || pages::redirect("/account")))
        .service(web::resource("/account").get(account::show))
        .service(
            web::resource("/account/connections/{server}")
                .get(connections::show)
                .post(connections::submit),
        )
        .service(web::resource("/account/connections/{server}/callback").get(connections::callback))
        .service(
            web::resource("/account/connections/{server}/client.json")
                .get(connections::client_document),
        )
        .service(web::resource("/account/disconnect").post(connections::disconnect))
        .service(web::resource("/account/tokens").post(personal_tokens::create))
        .service(web::resource("/account/revoke").post(personal_tokens::revoke));
}

/// A form, and the signed-in person who posted it.
async fn posted(
    visit: &Visit,
    body: SmallBody,
    event: &mut Event<'_>,
) -> Result<(User, Form), Box<Problem>> {
    let browser = Browser::of(visit);
    let form = browser.form(body)?;
    let user = browser.signed_in().await?.ok_or_else(Problem::expired)?.user;
    event.set_user(&user);
    Ok((user, form))
}
