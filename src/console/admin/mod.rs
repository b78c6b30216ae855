//! `/admin`. It shows the config and never edits it. Every handler takes a [`Console`], which only
//! an administrator's request can become.

mod acts;
mod chart;
mod explain;
mod lists;
mod overview;
mod servers;
mod trail;

use actix_web::{
    FromRequest, HttpRequest, HttpResponse,
    dev::Payload,
    error::InternalError,
    http::{Method, StatusCode},
    web,
};
use askama::Template;
use futures_util::future::LocalBoxFuture;

use super::Frame;
use crate::{
    admin::Admin,
    model::{Event, Kind, User},
    pages::{self, Browser, Errand, Problem},
    store::StoreError,
    web::{Params, Visit},
};

type Page = Result<HttpResponse, Box<Problem>>;

pub fn routes(routes: &mut web::ServiceConfig) {
    routes
        .service(page("/admin", overview::show))
        .service(page("/admin/", overview::show))
        .service(page("/admin/servers", servers::list))
        .service(page("/admin/servers/{server}", servers::show))
        .service(page("/admin/users", lists::users))
        .service(page("/admin/clients", lists::clients))
        .service(page("/admin/grants", lists::grants))
        .service(page("/admin/audit", trail::search))
        .service(page("/admin/audit.csv", trail::export))
        .service(page("/admin/observed", trail::observed))
        .service(page("/admin/explain", explain::show))
        .service(web::resource("/admin/do/{act}").post(acts::submit));
}

fn page(path: &str, show: impl AsyncFn(&Console) -> Page + Copy + 'static) -> actix_web::Resource {
    web::resource(path)
        .get(move |console: Console| async move { console.conclude(show(&console).await).await })
}

pub struct Console {
    visit: Visit,
    user: User,
    admin: Admin,
    query: Params,
}

impl FromRequest for Console {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let visit = Visit::from_request(request, payload);
        Box::pin(async move {
            let refused =
                |response| InternalError::from_response("not an administrator", response).into();
            Self::admit(visit.await?).await.map_err(refused)
        })
    }
}

impl Console {
    async fn admit(visit: Visit) -> Result<Self, HttpResponse> {
        let (mut event, app) = (visit.event(Kind::Admin, "console"), &visit.app);
        let refusal = match Browser::of(&visit)
            .signed_in()
            .await
            .map(|found| found.map(|found| found.user))
        {
            Ok(Some(user)) if app.config.is_admin(&user) => {
                let (config, store, address) =
                    (app.config.clone(), app.store.clone(), Some(visit.address));
                let admin = Admin {
                    config,
                    store,
                    signature: format!("by {} in the console", user.name),
                    address,
                };
                return Ok(Self { query: visit.query(), visit, user, admin });
            }
            Ok(Some(user)) => {
                event.set_user(&user);
                let problem = Problem::new(
                    StatusCode::FORBIDDEN,
                    "For administrators only",
                    "your account is not among this gateway’s administrators",
                );
                problem.refer(&visit).link("Go to your account".into(), "/account".into())
            }
            Ok(None) if visit.request.method() == Method::GET => {
                let here =
                    visit.request.uri().path_and_query().map_or("/admin", |here| here.as_str());
                return Err(Errand::to(if here.len() < 1024 { here } else { "/admin" })
                    .sign_in_first(&visit));
            }
            Ok(None) => Problem::expired(),
            Err(error) => error.into(),
        };
        Err(pages::conclude(&visit, event, Err(refusal)).await)
    }

    /// A parameter of the URL, or nothing.
    fn asked(&self, name: &'static str) -> &str {
        self.query.all(name).next().unwrap_or_default().trim()
    }

    fn given(&self, name: &'static str) -> Option<String> {
        Some(self.asked(name).to_owned()).filter(|value| !value.is_empty())
    }

    /// This page's URL, with these parameters replaced. An empty one is left out.
    fn url_with(&self, changes: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let present = form_urlencoded::parse(self.visit.request.query_string().as_bytes());
        let is_kept =
            |name: &str| name != "done" && changes.iter().all(|(changed, _)| *changed != name);
        query.extend_pairs(present.filter(|(name, value)| is_kept(name) && !value.is_empty()));
        query.extend_pairs(changes.iter().filter(|(_, value)| !value.is_empty()));
        format!("{}?{}", self.visit.request.path(), query.finish())
    }

    fn show<T: Template>(&self, place: &'static str, page: impl FnOnce(Frame) -> T) -> Page {
        let browser = Browser::of(&self.visit);
        Ok(browser
            .show(StatusCode::OK, &page(Frame::new(&self.visit, &browser, &self.user, place))))
    }

    /// Records a failure. What succeeds has recorded itself, if it changed anything.
    async fn conclude(&self, page: Page) -> HttpResponse {
        let mut event: Event<'_> = self.visit.event(Kind::Admin, "console");
        event.set_user(&self.user);
        match page {
            Ok(response) => response,
            failure => pages::conclude(&self.visit, event, failure).await,
        }
    }
}

fn problem(error: anyhow::Error) -> Box<Problem> {
    match error.downcast::<StoreError>() {
        Ok(error) => error.into(),
        Err(error) => {
            Problem::new(StatusCode::BAD_REQUEST, "That did not work", format!("{error:#}"))
        }
    }
}

/// For a value in a URL's query.
fn encoded(value: impl AsRef<str>) -> String {
    form_urlencoded::byte_serialize(value.as_ref().as_bytes()).collect()
}
