//! Client ID metadata documents: a client's id is the URL of its metadata.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode, header};
use quick_cache::{Weighter, sync::Cache};
use tokio::sync::Semaphore;

use super::Metadata;
use crate::{
    config::{Budget, Config, Period},
    limits::{Rate, network_of},
    model::{
        Client, Time,
        redirect::{self, Destination},
        text,
    },
    outbound::{FetchError, Outbound, Trust},
};

const DEFAULT_LIFETIME: Duration = Duration::from_mins(5);
const LONGEST_LIFETIME: Duration = Duration::from_hours(24);
const CACHE_BYTES: u64 = 8 << 20;
const CONCURRENT_FETCHES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    /// It may be back soon, so the last good copy still counts.
    #[error("the client's metadata document could not be fetched: {0}")]
    Unavailable(String),
    #[error("the client's metadata document is not acceptable: {0}")]
    Invalid(String),
    /// The URL now describes another client, which ends the grants of this one.
    #[error("the client's metadata document names another client_id")]
    Disowned,
}

#[derive(Clone)]
struct Cached {
    client: Arc<Client>,
    size: u64,
    fresh_until: Time,
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, Cached> for BySize {
    fn weight(&self, _: &String, cached: &Cached) -> u64 {
        cached.size + 1024
    }
}

pub struct Documents {
    cache: Cache<String, Cached, BySize>,
    fetches: Rate,
    fetching: Semaphore,
    /// Of stored clients whose document was refused, so that an outage does not bring them back.
    pub withdrawn: Cache<String, ()>,
}

impl Default for Documents {
    fn default() -> Self {
        Self {
            cache: Cache::with_weighter(256, CACHE_BYTES, BySize),
            withdrawn: Cache::new(4096),
            fetches: Rate::guard(Budget::new(120, Period::Minute), 120),
            fetching: Semaphore::new(CONCURRENT_FETCHES),
        }
    }
}

impl Documents {
    pub fn cached(&self, url: &str, now: Time) -> Option<Arc<Client>> {
        self.cache.get(url).filter(|cached| now < cached.fresh_until).map(|cached| cached.client)
    }

    /// Fetches a document for someone at `address`, or with none for a client that is known. Only a valid one is cached.
    pub async fn fetch(
        &self,
        config: &Config,
        outbound: &Outbound,
        url: &str,
        address: Option<IpAddr>,
        now: Time,
    ) -> Result<Arc<Client>, DocumentError> {
        let too_many = || DocumentError::Unavailable("too many documents are being fetched".into());
        self.fetches.take(address.map(network_of).ok_or(url)).map_err(|_| too_many())?;
        let _turn = self.fetching.try_acquire().map_err(|_| too_many())?;
        let response = outbound
            .get(url, Trust::Stranger, config.cimd.max_size.get())
            .await
            .map_err(|error| match error {
                FetchError::TooLarge(_) => DocumentError::Invalid(error.to_string()),
                _ => DocumentError::Unavailable(error.to_string()),
            })?;

        let (status, headers) = (response.status(), response.headers());
        let media_type = headers
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or("no type");
        if status != StatusCode::OK || !is_json(media_type) {
            let answer = format!("its host answered {status} with {}", text::clip(media_type, 64));
            // A 403 or an HTML page is usually a bot check, which says nothing about the client.
            let is_gone = status.is_redirection()
                || matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE);
            return Err(if is_gone {
                DocumentError::Invalid(answer)
            } else {
                DocumentError::Unavailable(answer)
            });
        }
        let invalid = |error: super::MetadataError| DocumentError::Invalid(error.to_string());
        let metadata = Metadata::parse(response.body()).map_err(invalid)?;
        match &metadata.client_id {
            None => return Err(invalid("client_id is missing".into())),
            Some(id) if id != url => return Err(DocumentError::Disowned),
            Some(_) => {}
        }
        let client = Arc::new(metadata.published(config, url).map_err(invalid)?);
        let cached = Cached {
            client: client.clone(),
            size: response.body().len() as u64,
            fresh_until: now + lifetime(headers),
        };
        self.cache.insert(url.to_owned(), cached);
        Ok(client)
    }
}

/// Checks the id as it is written, since parsing it would hide dot segments.
pub fn check_url(config: &Config, id: &str) -> Result<(), &'static str> {
    let path =
        id.strip_prefix("https://").and_then(|rest| rest.split_once('/')).map(|(_, path)| path);
    if redirect::destination(id) != Ok(Destination::Https)
        || id.contains('?')
        || path.is_none_or(str::is_empty)
    {
        return Err(
            "a client_id URL is https and has a path, and no query, fragment, user name or dot segment",
        );
    }
    if id.split('/').nth(2).is_some_and(|authority| authority.contains(['@', '%']))
        || config.site.path_of(id).is_some()
    {
        return Err("that URL cannot be a client_id");
    }
    if !config.cimd.allows(id) {
        return Err("this gateway does not accept client metadata from there");
    }
    Ok(())
}

fn is_json(media_type: &str) -> bool {
    media_type.parse::<mime::Mime>().is_ok_and(|media| {
        media.type_() == mime::APPLICATION
            && (media.subtype() == mime::JSON || media.suffix() == Some(mime::JSON))
    })
}

/// RFC 9111 §4.2, within our own bounds.
fn lifetime(headers: &HeaderMap) -> Duration {
    let values =
        headers.get_all(header::CACHE_CONTROL).into_iter().filter_map(|value| value.to_str().ok());
    let directives = values
        .flat_map(|value| value.split(','))
        .map(|directive| directive.trim().to_ascii_lowercase());
    let seconds = directives.filter_map(|directive| match directive.as_str() {
        "no-store" | "no-cache" => Some(0),
        other => other.strip_prefix("max-age=")?.parse::<u64>().ok(),
    });
    let age = headers.get(header::AGE).and_then(|age| age.to_str().ok()?.parse().ok()).unwrap_or(0);
    let stated = seconds.min().map(|seconds| Duration::from_secs(seconds.saturating_sub(age)));
    stated.unwrap_or(DEFAULT_LIFETIME).min(LONGEST_LIFETIME)
}
