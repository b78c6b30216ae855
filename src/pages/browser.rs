//! A browser's cookies, and what they prove: which browser it is, and who signed in there.

use std::time::Duration;

use actix_web::{
    HttpResponse,
    cookie_0_18::{self as cookie, Cookie, SameSite},
    http::{StatusCode, header},
};
use askama::Template;
use serde::{Deserialize, Serialize};

use super::{Problem, redirect, render};
use crate::{
    identity::{DEVICE_LIFETIME, SIGNIN_LIFETIME},
    keys::Purpose,
    model::{Digest, Secret, User},
    store::StoreError,
    web::{Params, SmallBody, Visit},
};

const ERRAND_LIFETIME: Duration = Duration::from_hours(1);

pub struct Browser<'a> {
    visit: &'a Visit,
    /// Random, and known to nobody else. Forms are sealed to it.
    secret: Secret,
    is_new: bool,
}

pub struct SignedIn {
    pub user: User,
    /// Names this sign-in.
    pub digest: Digest,
}

/// The fields of a form that this browser got from us.
pub struct Form(Params);

impl Form {
    /// A field's value, which is empty if it was left out.
    pub fn field(&self, name: &'static str) -> &str {
        self.0.all(name).next().unwrap_or_default()
    }

    pub fn ticked(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.all(name)
    }
}

/// Why someone is signing in, and where they go afterwards.
#[derive(Clone, Serialize, Deserialize)]
pub struct Errand {
    /// One of our own paths.
    pub path: String,
    /// The client's name, its redirect host and the server's title.
    pub connecting: Option<[String; 3]>,
    /// Whether they want another account than last time, which a provider must be told.
    pub switches_account: bool,
}

impl Errand {
    pub fn to(path: &str) -> Self {
        Self { path: path.to_owned(), connecting: None, switches_account: false }
    }

    pub fn seal(&self, visit: &Visit) -> String {
        visit.app.keys.seal_value(Purpose::Errand, b"", visit.now + ERRAND_LIFETIME, self)
    }

    /// No errand leads to the front page; one that is not ours, or too old, is a problem.
    pub fn open(visit: &Visit, sealed: &str) -> Result<Self, Box<Problem>> {
        match sealed {
            "" => Ok(Self::to("/")),
            _ => visit
                .app
                .keys
                .open_value(Purpose::Errand, b"", visit.now, sealed)
                .ok_or_else(Problem::expired),
        }
    }

    /// The way here through the connection page of each of `servers`, or with `at_once` past the
    /// first one's button.
    pub fn after_connecting(&self, visit: &Visit, servers: &[&str], at_once: bool) -> String {
        let Some((first, rest)) = servers.split_first() else { return self.path.clone() };
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(rest.iter().map(|server| ("then", server)))
            .append_pair("errand", &self.seal(visit));
        query.extend_pairs(at_once.then(|| ("form", Browser::of(visit).form_token())));
        format!("/account/connections/{first}?{}", query.finish())
    }

    pub fn sign_in_first(&self, visit: &Visit) -> HttpResponse {
        redirect(&format!("/signin?errand={}", self.seal(visit)))
    }
}

impl<'a> Browser<'a> {
    pub fn of(visit: &'a Visit) -> Self {
        let sent = read_cookie(visit, "browser");
        Self {
            visit,
            is_new: sent.is_none(),
            secret: sent.map_or_else(|| Secret::generate(""), Secret::from),
        }
    }

    /// The value for the hidden field `form` of each form on a page.
    pub fn form_token(&self) -> String {
        self.visit.app.keys.seal(Purpose::Form, self.secret.expose().as_bytes(), b"")
    }

    /// Renders a page that has forms.
    pub fn show(&self, status: StatusCode, page: &impl Template) -> HttpResponse {
        let mut response = render(status, page);
        if self.is_new {
            self.set_cookie(&mut response, "browser", self.secret.expose(), None);
        }
        response
    }

    /// Reads a posted form, unless another site made the browser post it.
    pub fn form(&self, body: SmallBody) -> Result<Form, Box<Problem>> {
        let (visit, app) = (self.visit, &self.visit.app);
        let origin = visit.request.headers().get(header::ORIGIN);
        if origin.is_some_and(|origin| {
            !origin.to_str().is_ok_and(|origin| app.config.site.is_own_origin(origin))
        }) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "This form came from another site",
                "nothing was changed",
            )
            .because("the form's Origin is not `public_url`"));
        }
        let form = Form(Params::parse(&body.0.map_err(Problem::bad_request)?));
        match self.was_given(form.field("form")) {
            true => Ok(form),
            false => Err(Problem::expired().because("the form was not given to this browser")),
        }
    }

    pub fn was_given(&self, form_token: &str) -> bool {
        let keys = &self.visit.app.keys;
        keys.open(Purpose::Form, self.secret.expose().as_bytes(), form_token.as_bytes()).is_some()
    }

    pub async fn signed_in(&self) -> Result<Option<SignedIn>, StoreError> {
        let Some(digest) = read_cookie(self.visit, "signin").map(Digest::of) else {
            return Ok(None);
        };
        let user = self.visit.app.store.signed_in_user(&digest, self.visit.now).await?;
        let user = user.filter(|user| self.visit.app.config.lets_in(user).is_ok());
        Ok(user.map(|user| SignedIn { user, digest }))
    }

    /// The mark left by an earlier sign-in here.
    pub fn device_mark(&self) -> Option<String> {
        read_cookie(self.visit, "device")
    }

    /// Signs `user` in under a new cookie, which goes out with `response`.
    pub async fn sign_in(
        &self,
        user: &User,
        mut response: HttpResponse,
    ) -> Result<HttpResponse, StoreError> {
        let (identity, now) = (&self.visit.app.identity, self.visit.now);
        self.forget_signin().await?;
        let secret = identity.begin_signin(user, now).await?;
        self.set_cookie(&mut response, "signin", secret.expose(), Some(SIGNIN_LIFETIME));
        if user.provider().is_none() {
            self.set_cookie(
                &mut response,
                "device",
                &identity.device_mark(user, now),
                Some(DEVICE_LIFETIME),
            );
        }
        Ok(response)
    }

    /// A name for something that only this browser can name again.
    pub fn key_for(&self, thing: &str) -> Digest {
        Digest::of(format!("{} {thing}", self.secret.expose()))
    }

    pub async fn sign_out(&self, errand: &Errand) -> Result<HttpResponse, StoreError> {
        self.forget_signin().await?;
        let mut response =
            Errand { switches_account: true, ..errand.clone() }.sign_in_first(self.visit);
        self.set_cookie(&mut response, "signin", "", Some(Duration::ZERO));
        Ok(response)
    }

    async fn forget_signin(&self) -> Result<(), StoreError> {
        match read_cookie(self.visit, "signin") {
            Some(secret) => self.visit.app.store.end_signin(&Digest::of(secret)).await,
            None => Ok(()),
        }
    }

    fn set_cookie(
        &self,
        response: &mut HttpResponse,
        role: &str,
        value: &str,
        lifetime: Option<Duration>,
    ) {
        let mut cookie = Cookie::new(cookie_name(self.visit, role), value);
        cookie.set_path("/");
        cookie.set_http_only(true);
        cookie.set_same_site(SameSite::Lax);
        cookie.set_secure(self.visit.app.config.site.is_https);
        cookie.set_max_age(
            lifetime.and_then(|lifetime| cookie::time::Duration::try_from(lifetime).ok()),
        );
        // Fails only for characters that a header cannot hold, and these are base64.
        _ = response.add_cookie_0_18(&cookie);
    }
}

fn read_cookie(visit: &Visit, role: &str) -> Option<String> {
    // `HttpRequest::cookie` finds nothing at all if another program on this host set an odd one.
    let name = cookie_name(visit, role);
    let lines = visit
        .request
        .headers()
        .get_all(header::COOKIE)
        .map(|line| String::from_utf8_lossy(line.as_bytes()));
    let found = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name);
    found.map(|cookie| cookie.value().to_owned())
}

/// Cookies ignore ports, so on loopback each gateway needs names of its own.
fn cookie_name(visit: &Visit, role: &str) -> String {
    match &visit.app.config.site {
        site if site.is_loopback => {
            format!("mcpgate-{:.8}-{role}", Digest::of(site.issuer()).as_str())
        }
        _ => format!("__Host-mcpgate-{role}"),
    }
}
