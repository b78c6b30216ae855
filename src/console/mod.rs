//! Pages for people who are signed in.

mod account;

use actix_web::web;

use crate::pages;

pub fn routes(routes: &mut web::ServiceConfig) {
    routes
        .service(web::resource("/").get(async || pages::redirect("/account")))
        .service(web::resource("/account").get(account::show));
}
