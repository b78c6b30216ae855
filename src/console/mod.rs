//! Pages for people who are signed in.

mod account;
mod personal_tokens;

use actix_web::web;

use crate::pages;

pub fn routes(routes: &mut web::ServiceConfig) {
    routes
        .service(web::resource("/").get(async || pages::redirect("/account")))
        .service(web::resource("/account").get(account::show))
        .service(web::resource("/account/tokens").post(personal_tokens::create))
        .service(web::resource("/account/revoke").post(personal_tokens::revoke));
}
