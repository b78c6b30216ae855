//! Finding a server's own authorization server (RFC 9728, RFC 8414), and becoming its client
//! (RFC 7591). Every URL found here was chosen by that server, so it is fetched as a stranger's
//! unless it is on an origin that the operator named.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, header};
use oauth2::{AuthType, ClientId, ClientSecret, TokenUrl};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use url::Url;

use super::{CredentialError, Credentials, Vault};
use crate::{
    config::{Upstream, is_loopback},
    mcp::{Draft, Method},
    model::{Secret, Time, text},
    outbound::{Trust, tokens},
};

const MAX_DOCUMENT: usize = 256 << 10;
const MAX_URL: usize = 2048;
/// Also how long one registration serves new connections. Each keeps the one that it was made with.
const REMEMBERED_FOR: Duration = Duration::from_hours(12);

pub type Remembered = Mutex<Option<(Arc<Authority>, Time)>>;

pub struct Authority {
    pub client: Client,
    pub authorize_url: Option<String>,
    pub issuer: Option<String>,
    /// Whether it promises to name itself in the redirect (RFC 9207).
    pub sends_issuer: bool,
    pub scopes: Vec<String>,
}

/// The gateway as a client there.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    /// Only that of a registration. A configured one is read from the config each time.
    secret: Option<String>,
    pub is_configured: bool,
    secret_in_body: bool,
    token_url: String,
    pub trust: Trust,
    pub resource: Option<String>,
}

impl Authority {
    pub fn params<'a>(
        &'a self,
        upstream: &'a Upstream,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let own = upstream.params.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        own.chain(self.client.resource.as_deref().map(|resource| ("resource", resource)))
    }
}

impl Client {
    pub fn at_token_endpoint(
        &self,
        configured: Option<&Secret>,
    ) -> Result<tokens::Client, CredentialError> {
        let client = oauth2::Client::new(ClientId::new(self.id.clone()))
            .set_auth_type(if self.secret_in_body {
                AuthType::RequestBody
            } else {
                AuthType::BasicAuth
            })
            .set_token_uri(TokenUrl::new(self.token_url.clone()).map_err(unavailable)?);
        let configured = configured.filter(|_| self.is_configured).map(Secret::expose);
        Ok(match self.secret.as_deref().or(configured) {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.to_owned())),
            None => client,
        })
    }
}

impl Credentials {
    pub(super) async fn authority(
        &self,
        vault: &Vault,
        upstream: &Upstream,
    ) -> Result<Arc<Authority>, CredentialError> {
        let mut remembered = self.authority.lock().await;
        match &*remembered {
            Some((authority, at)) if Time::now() < *at + REMEMBERED_FOR => Ok(authority.clone()),
            _ => {
                let url =
                    self.server.remote().and_then(|remote| remote.url.to_string().parse().ok());
                let authority =
                    Arc::new(Search { credentials: self, vault, upstream, url }.run().await?);
                Ok(remembered.insert((authority, Time::now())).0.clone())
            }
        }
    }
}

struct Search<'a> {
    credentials: &'a Credentials,
    vault: &'a Vault,
    upstream: &'a Upstream,
    /// The server's, unless it is a program.
    url: Option<Url>,
}

impl Search<'_> {
    async fn run(&self) -> Result<Authority, CredentialError> {
        let upstream = self.upstream;
        let (mut resource, mut metadata) = (Value::Null, Value::Null);
        if upstream.token_url.is_none() {
            resource = self.resource_metadata().await?;
            let named = resource["authorization_servers"][0].as_str().map(str::to_owned);
            // Revision 2025-03-26 has it at the server's own origin.
            let origin = self.url.as_ref().map(|url| url.origin().ascii_serialization());
            metadata = self
                .server_metadata(&upstream.issuer.clone().or(named).or(origin).unwrap_or_default())
                .await?;
        }
        let endpoint = |configured: &Option<String>, key| match (configured, metadata[key].as_str())
        {
            (Some(url), _) => Ok(Some((url.clone(), Trust::Operator))),
            (None, found) => {
                found.map(|url| self.vet(url).map(|(url, trust)| (url.into(), trust))).transpose()
            }
        };
        let (token_url, trust) = endpoint(&upstream.token_url, "token_endpoint")?
            .ok_or_else(|| unavailable("it has no token endpoint"))?;
        let lists = |key, value: &str| {
            metadata[key].as_array().is_some_and(|all| all.contains(&json!(value)))
        };
        if self.credentials.server.needs_connection()
            && !metadata.is_null()
            && !lists("code_challenge_methods_supported", "S256")
        {
            return Err(unavailable(
                "its metadata does not offer PKCE with S256; give `authorize_url` and `token_url` if it has it",
            ));
        }
        let methods = "token_endpoint_auth_methods_supported";
        let only_posts =
            lists(methods, "client_secret_post") && !lists(methods, "client_secret_basic");
        let found_resource = resource["resource"]
            .as_str()
            .map(str::to_owned)
            .or(self.url.as_ref().map(Url::to_string));
        let mut client = Client {
            id: upstream.client_id.clone().unwrap_or_default(),
            secret: None,
            is_configured: upstream.client_id.is_some(),
            secret_in_body: upstream.secret_in_body.unwrap_or(only_posts),
            resource: upstream
                .resource
                .clone()
                .or(found_resource)
                .filter(|resource| !resource.is_empty()),
            token_url,
            trust,
        };
        if !client.is_configured {
            self.register(&metadata, &mut client).await?;
        }
        let named_scopes =
            resource["scopes_supported"].as_array().into_iter().flatten().filter_map(Value::as_str);
        // Without it some issue no refresh token.
        let offline = (self.credentials.server.needs_connection()
            && lists("scopes_supported", "offline_access"))
        .then_some("offline_access");
        let mut scopes: Vec<_> = named_scopes.map(str::to_owned).collect();
        scopes.extend(
            offline
                .map(str::to_owned)
                .filter(|offline| !scopes.is_empty() && !scopes.contains(offline)),
        );
        Ok(Authority {
            authorize_url: endpoint(&upstream.authorize_url, "authorization_endpoint")?
                .map(|(url, _)| url),
            issuer: metadata["issuer"].as_str().map(str::to_owned),
            sends_issuer: metadata["authorization_response_iss_parameter_supported"] == true,
            // Nobody is asked to consent to what the operator's own secret buys.
            scopes: upstream
                .scopes
                .clone()
                .or(self.credentials.server.needs_connection().then_some(scopes))
                .unwrap_or_default(),
            client,
        })
    }

    /// `Null` if the server has none. The scopes of its challenge take the place of the listed ones.
    async fn resource_metadata(&self) -> Result<Value, CredentialError> {
        let Some(url) = &self.url else { return Ok(Value::Null) };
        let mut ping = Draft::message(Method::Ping.name(), json!({}));
        ping.set(&["id"], 0);
        let answer = self
            .vault
            .outbound
            .fetch(post(url, ping.bytes())?, Trust::Operator, MAX_DOCUMENT)
            .await
            .map_err(unavailable)?;
        let challenges = answer
            .headers()
            .get_all(header::WWW_AUTHENTICATE)
            .into_iter()
            .filter_map(|value| value.to_str().ok());
        let challenges: Vec<_> =
            challenges.flat_map(|value| http_auth::ChallengeParser::new(value).flatten()).collect();
        let param = |name: &str| {
            let mut params = challenges
                .iter()
                .filter(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
                .flat_map(|challenge| &challenge.params);
            params
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        let guesses = [url.path().trim_end_matches('/'), ""]
            .map(|path| well_known(url, "oauth-protected-resource", path));
        let Some(mut found) =
            self.first_document(param("resource_metadata").into_iter().chain(guesses)).await?
        else {
            return Ok(Value::Null);
        };
        // RFC 9728 §3.3: or this server could get a token that is meant for another.
        let covers = |named: Url| {
            let below = url.path().strip_prefix(named.path().trim_end_matches('/'));
            named.origin() == url.origin()
                && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        if !found["resource"].as_str().and_then(|named| named.parse().ok()).is_some_and(covers)
            && self.upstream.resource.is_none()
        {
            return Err(unavailable(
                "the server's metadata is about another resource than its `url`",
            ));
        }
        if let Some(scope) = param("scope") {
            found["scopes_supported"] = scope.split_whitespace().collect();
        }
        Ok(found)
    }

    async fn server_metadata(&self, issuer: &str) -> Result<Value, CredentialError> {
        let (url, _) = self.vet(issuer)?;
        let path = url.path().trim_end_matches('/');
        let appended = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let places = ["oauth-authorization-server", "openid-configuration"]
            .map(|name| well_known(&url, name, path));
        let found = self.first_document(places.into_iter().chain([appended])).await?;
        let found = found.ok_or_else(|| {
            unavailable(format!(
                "{url} publishes no metadata; give `authorize_url` and `token_url`"
            ))
        })?;
        // RFC 8414 §3.3.
        match found["issuer"].as_str().map(|named| named.trim_end_matches('/'))
            == Some(issuer.trim_end_matches('/'))
        {
            true => Ok(found),
            false => Err(unavailable(format!("the metadata of {url} names another issuer"))),
        }
    }

    async fn first_document(
        &self,
        places: impl Iterator<Item = String>,
    ) -> Result<Option<Value>, CredentialError> {
        for place in places {
            let (url, trust) = self.vet(&place)?;
            let answer = self.vault.outbound.get(url.as_str(), trust, MAX_DOCUMENT).await;
            let answer = answer.map_err(|error| unavailable(format!("{url}: {error}")))?;
            match serde_json::from_slice::<Value>(answer.body()) {
                Ok(document) if answer.status().is_success() && document.is_object() => {
                    return Ok(Some(document));
                }
                _ if answer.status().is_server_error() => {
                    return Err(unavailable(format!("{url} answered {}", answer.status())));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    async fn register(&self, metadata: &Value, client: &mut Client) -> Result<(), CredentialError> {
        let mut own = self.credentials.client_document(self.vault).unwrap_or_default();
        let document_url =
            own.as_object_mut().and_then(|own| own.remove("client_id")).unwrap_or_default();
        let Some(endpoint) = metadata["registration_endpoint"].as_str() else {
            let takes_documents = metadata["client_id_metadata_document_supported"] == true
                && self.vault.config.site.is_https;
            let id = document_url.as_str().filter(|_| takes_documents);
            client.id = id
                .ok_or_else(|| unavailable("it takes no registrations; give `client_id`"))?
                .to_owned();
            return Ok(());
        };
        let offered = metadata["token_endpoint_auth_methods_supported"].as_array();
        let is_offered =
            |method: &&str| offered.is_some_and(|offered| offered.contains(&json!(method)));
        let method =
            ["client_secret_basic", "client_secret_post", "none"].into_iter().find(is_offered);
        own["token_endpoint_auth_method"] = method.unwrap_or("client_secret_basic").into();
        let (url, trust) = self.vet(endpoint)?;
        let answer = self
            .vault
            .outbound
            .fetch(post(&url, own.to_string().into())?, trust, MAX_DOCUMENT)
            .await
            .map_err(unavailable)?;
        let registered: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        let Some(id) = registered["client_id"].as_str().filter(|_| answer.status().is_success())
        else {
            let said = registered["error_description"]
                .as_str()
                .or(registered["error"].as_str())
                .unwrap_or_default();
            return Err(unavailable(format!(
                "it refused the registration with {}: {said}",
                answer.status()
            )));
        };
        let method = registered
            .get("token_endpoint_auth_method")
            .unwrap_or(&own["token_endpoint_auth_method"]);
        client.secret =
            registered["client_secret"].as_str().filter(|_| method != "none").map(str::to_owned);
        (client.id, client.secret_in_body) = (id.to_owned(), method == "client_secret_post");
        Ok(())
    }

    /// A URL that the gateway may fetch, or send a browser to.
    fn vet(&self, found: &str) -> Result<(Url, Trust), CredentialError> {
        let url = Url::parse(found).ok().filter(|url| {
            found.len() <= MAX_URL && url.fragment().is_none() && !url.authority().contains('@')
        });
        let url = url.ok_or_else(|| unavailable("it names something that is not a plain URL"))?;
        let issuer = self.upstream.issuer.as_ref().and_then(|issuer| Url::parse(issuer).ok());
        let is_named = self.url.iter().chain(&issuer).any(|named| named.origin() == url.origin());
        match url.scheme() {
            "https" => Ok((url, if is_named { Trust::Operator } else { Trust::Stranger })),
            "http" if is_named && is_loopback(&url) => Ok((url, Trust::Operator)),
            _ => Err(unavailable(format!(
                "it names {url}, which is not https; on loopback, give it as `auth.issuer`"
            ))),
        }
    }
}

fn well_known(url: &Url, name: &str, path: &str) -> String {
    format!("{}/.well-known/{name}{path}", url.origin().ascii_serialization())
}

fn post(url: &Url, json: Bytes) -> Result<Request<Bytes>, CredentialError> {
    let request = Request::post(url.as_str()).header(header::CONTENT_TYPE, "application/json");
    request
        .header(header::ACCEPT, "application/json, text/event-stream")
        .body(json)
        .map_err(unavailable)
}

pub(super) fn unavailable(cause: impl ToString) -> CredentialError {
    CredentialError::Unavailable(text::printable(text::clip(&cause.to_string(), 400)))
}
