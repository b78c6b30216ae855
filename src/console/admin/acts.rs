//! What an administrator changes. Each is a posted form, and each leaves an event.

use std::time::Duration;

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;

use super::{Console, Frame, Page, problem, servers};
use crate::{
    admin::Attributes,
    identity::PasswordLink,
    model::{Secret, User, text},
    pages::{self, Browser, Form, Problem},
    store::{GrantFilter, UserChange},
    web::SmallBody,
};

const CHECKUP_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Template)]
#[template(path = "admin/link.html")]
struct LinkPage<'a> {
    frame: Frame,
    user: &'a User,
    link: Secret,
    lifetime: String,
}

pub async fn submit(console: Console, body: SmallBody) -> HttpResponse {
    let page = async { act(&console, &Browser::of(&console.visit).form(body)?).await };
    console.conclude(page.await).await
}

async fn act(console: &Console, form: &Form) -> Page {
    let (admin, app, subject) = (&console.admin, &console.visit.app, form.field("subject"));
    let act = console.visit.request.match_info().query("act");
    // By id, since a name may have been given to someone else since the page was shown.
    let user = async || {
        let user = app.store.user(subject.parse().map_err(Problem::bad_request)?).await?;
        user.ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, "Nothing here", "there is no such user")
        })
    };
    match act {
        "disable" if user().await?.id == console.user.id => {
            return Err(Problem::bad_request("you cannot disable yourself"));
        }
        "disable" => admin.change_user(&user().await?, UserChange::Disable).await?,
        "enable" => admin.change_user(&user().await?, UserChange::Enable).await?,
        "totp" => admin.change_user(&user().await?, UserChange::RemoveTotp).await?,
        "reset" => return link(console, &user().await?).await,
        "invite" => return link(console, &invite(console, form).await.map_err(problem)?).await,
        "revoke" => {
            let id = Some(subject.parse().map_err(Problem::bad_request)?);
            admin.revoke(&GrantFilter { id, ..GrantFilter::default() }).await?;
        }
        "remove" => admin.remove_client(subject).await.map_err(problem)?,
        "check" => {
            _ = app
                .checkup(servers::named(console, subject)?, &console.user, true, CHECKUP_PATIENCE)
                .await
        }
        _ => {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                "Nothing here",
                "there is no such action",
            ));
        }
    }
    app.access.catch_up().await?;
    let is_ours = |back: &&str| {
        back.starts_with("/admin/")
            && back.contains('?')
            && back.bytes().all(|byte| byte.is_ascii_graphic())
    };
    let back = Some(form.field("back")).filter(is_ours).unwrap_or("/admin?");
    Ok(pages::redirect(&format!("{back}{}done={act}", if back.ends_with('?') { "" } else { "&" })))
}

async fn invite(console: &Console, form: &Form) -> anyhow::Result<User> {
    anyhow::ensure!(console.admin.config.local.enabled, "local sign-in is off");
    let groups = form.field("groups").split(',').map(str::trim).filter(|group| !group.is_empty());
    let attributes = Attributes {
        email: Some(form.field("email").trim().to_owned()),
        group: groups.map(str::to_owned).collect(),
        claim: Vec::new(),
        admin: !form.field("admin").is_empty(),
    };
    let user =
        attributes.applied_to(User::local(form.field("name")).map_err(anyhow::Error::msg)?)?;
    console.admin.add_user(&user, None).await.map(|()| user)
}

async fn link(console: &Console, user: &User) -> Page {
    let link = console.admin.password_link(&console.visit.app.keys, user).await.map_err(problem)?;
    let lifetime = text::wait_in_words(PasswordLink::LIFETIME);
    console.show("/admin/users", |frame| LinkPage { frame, user, link, lifetime })
}
