//! Pages for people who are signed in.

mod account;
mod admin;
mod budgets;
mod connections;
mod personal_tokens;
mod words;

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
        .service(web::resource("/account/revoke").post(personal_tokens::revoke))
        .configure(admin::routes);
}

/// What surrounds every page of the console.
struct Frame {
    /// The value of the hidden field `form`.
    form: String,
    username: String,
    is_admin: bool,
    /// The path of the entry in the menu that the page belongs to.
    place: &'static str,
    /// What has just been done.
    notice: Option<&'static str>,
}

impl Frame {
    const MENU: [(&str, &str); 9] = [
        ("/admin", "Overview"),
        ("/admin/servers", "Servers"),
        ("/admin/users", "Users"),
        ("/admin/clients", "Clients"),
        ("/admin/grants", "Grants"),
        ("/admin/audit", "Audit"),
        ("/admin/observed", "Observed"),
        ("/admin/explain", "Explain"),
        ("/account", "Your account"),
    ];

    fn new(visit: &Visit, browser: &Browser<'_>, user: &User, place: &'static str) -> Self {
        // A link can choose among these, and cannot put words of its own on the page.
        let notice = match visit.query().all("done").next().unwrap_or_default() {
            "password" => Some("Your password is saved."),
            "revoke" => Some("Revoked. Its tokens no longer work."),
            "disable" => Some("Disabled. Their grants and sign-ins have ended."),
            "enable" => Some("Enabled. They can sign in again."),
            "totp" => Some("Their authenticator app and recovery codes are removed."),
            "remove" => Some("The client is removed, and its grants have ended."),
            _ => None,
        };
        let (username, is_admin) = (user.shown_name().to_owned(), visit.app.config.is_admin(user));
        Self { form: browser.form_token(), username, is_admin, place, notice }
    }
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
