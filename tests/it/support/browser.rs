//! A person with a cookie jar, who fills in forms.

use reqwest::RequestBuilder;

use super::{Gate, Got, PASSWORD, Sending, client};

pub const REDIRECT: &str = "http://127.0.0.1:9/callback";
/// The example of RFC 7636, appendix B.
pub const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
pub const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

pub struct Browser {
    pub http: reqwest::Client,
    origin: String,
}

impl Browser {
    pub fn new(gate: &Gate) -> Self {
        Self::with(client(), &gate.origin)
    }

    pub fn with(client: reqwest::ClientBuilder, origin: &str) -> Self {
        Self { http: client.cookie_store(true).build().unwrap(), origin: origin.to_owned() }
    }

    pub async fn signed_in(gate: &Gate, user: &str) -> Self {
        let browser = Self::new(gate);
        browser.try_sign_in(user, PASSWORD).await.is(303);
        browser
    }

    pub async fn try_sign_in(&self, user: &str, password: &str) -> Got {
        self.submit(&self.open("/signin").await, &[("username", user), ("password", password)])
            .await
    }

    /// Opens a URL or a path, and follows the gateway's redirects to its own pages.
    pub async fn open(&self, address: &str) -> Got {
        let url = url::Url::parse(&self.origin).unwrap().join(address).unwrap();
        self.follow(self.http.get(url).got().await).await
    }

    pub async fn follow(&self, mut got: Got) -> Got {
        while got.header("location").starts_with('/') {
            got = self.http.get(format!("{}{}", self.origin, got.header("location"))).got().await;
        }
        got
    }

    /// The page's first form, with its hidden fields unless `fields` replaces them.
    pub fn form(&self, page: &Got, fields: &[(&str, &str)]) -> RequestBuilder {
        self.form_to(page, "", fields)
    }

    /// The page's first form whose action begins with `action`; for a password, the one that has room.
    pub fn form_to(&self, page: &Got, action: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        fn attribute<'a>(tag: &'a str, name: &str) -> &'a str {
            tag.split_once(&format!(" {name}=\"")).unwrap().1.split('"').next().unwrap()
        }
        let mut forms = page
            .text
            .split("<form method=\"post\"")
            .skip(1)
            .map(|form| form.split("</form>").next().unwrap());
        let takes_password =
            fields.iter().any(|(name, _)| *name == "password") && page.text.contains("password");
        let form = forms.find(|form| {
            attribute(form, "action").starts_with(action)
                && (!takes_password || form.contains("password"))
        });
        let form = form.unwrap_or_else(|| panic!("no form in {page:?}"));
        let hidden = form
            .split("<input type=\"hidden\"")
            .skip(1)
            .map(|tag| (attribute(tag, "name"), attribute(tag, "value")));
        let kept = hidden.filter(|(name, _)| fields.iter().all(|(given, _)| given != name));
        let all: Vec<_> = kept.chain(fields.iter().copied()).collect();
        self.http.post(format!("{}{}", self.origin, attribute(form, "action"))).form(&all)
    }

    pub async fn submit(&self, page: &Got, fields: &[(&str, &str)]) -> Got {
        self.form(page, fields).got().await
    }

    /// A valid authorization request of the client `app`, with `changes`; an empty value leaves out.
    pub async fn authorize(&self, changes: &[(&str, &str)]) -> Got {
        let usual = [
            ("response_type", "code"),
            ("client_id", "app"),
            ("redirect_uri", REDIRECT),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("state", "a b&c"),
        ];
        let kept =
            usual.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(kept.chain(changes))
            .finish();
        self.open(&format!("/authorize?{query}")).await
    }

    pub async fn allow(&self, page: &Got) -> Got {
        self.submit(page, &[("decision", "allow")]).await.is(303)
    }

    pub async fn code(&self, changes: &[(&str, &str)]) -> String {
        self.allow(&self.authorize(changes).await.is(200)).await.redirected("code").unwrap()
    }
}
