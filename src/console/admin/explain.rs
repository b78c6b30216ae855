//! `mcpgate explain`, as a form.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use askama::Template;

use super::{Console, Frame, Page};
use crate::{
    admin::explain::{Answer, Inquiry, Subject, json_object},
    app::Route,
    console::words,
    model::User,
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Template)]
#[template(path = "admin/explain.html")]
struct ExplainPage<'a> {
    frame: Frame,
    console: &'a Console,
    answer: Option<Result<Answer, String>>,
}

pub async fn show(console: &Console) -> Page {
    let answer = match console.given("user").zip(console.given("name")) {
        Some((user, name)) => {
            Some(answer(console, user, &name).await.map_err(|error| format!("{error:#}")))
        }
        None => None,
    };
    console.show("/admin/explain", |frame| ExplainPage { frame, console, answer })
}

async fn answer(console: &Console, user: String, name: &str) -> anyhow::Result<Answer> {
    let (app, kind) = (&console.visit.app, console.given("kind").unwrap_or("tool".into()));
    let [tool, prompt, resource, method] = ["tool", "prompt", "resource", "method"]
        .map(|each| (each == kind).then(|| name.to_owned()));
    let args = console.given("args").map(|text| json_object(&text).map_err(anyhow::Error::msg));
    let inquiry = Inquiry {
        user,
        server: console.given("server"),
        subject: Subject { tool, prompt, resource, method },
        args: args.transpose().context("the arguments are not valid")?,
        client: console.given("client"),
        scope: console.given("scope"),
    };
    // Never with the other person's own account: that is theirs to use.
    let hints_of = async |route: &Arc<Route>, tool: &str, _: Option<&User>| {
        let checkup = app
            .checkup(route, &console.user, false, PATIENCE)
            .await
            .context("the server is still starting")?;
        let offer = checkup.outcome.as_ref().map_err(|cause| anyhow::anyhow!(cause.clone()))?;
        Ok(offer
            .tools
            .iter()
            .find(|listed| listed.name == tool)
            .map(|listed| listed.hints)
            .unwrap_or_default())
    };
    inquiry.answer(&console.admin, &app.routes, hints_of).await
}
