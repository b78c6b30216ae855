//! Settings that work, but probably not as their author hopes.

use url::Url;

use super::{Config, Endpoint, Provider, ProviderKind, Server, is_loopback};
use crate::model::Who;

impl Config {
    pub fn warnings(&self) -> Vec<String> {
        let admits_few_clients =
            !self.registration.enabled && (!self.cimd.enabled || self.cimd.allow.is_some());
        let general = [
            (
                self.redis.is_some() && self.database.is_none(),
                "`redis` shares rates between replicas, but replicas need `database`",
            ),
            (
                self.tokens.access_ttl.get().as_secs() < 600,
                "`tokens.access_ttl` is under 10 minutes, so some clients refresh before every call",
            ),
            (
                !self.site.is_loopback && self.tls.is_none() && self.trusted_proxies.is_empty(),
                "`public_url` is https, but there is no `[tls]`; name the proxy in `trusted_proxies`, or all callers share its address",
            ),
            (
                self.trusted_proxies.iter().any(|network| network.prefix_len() == 0),
                "`trusted_proxies` has every address, so each caller can choose its own and escape the throttles",
            ),
            (
                !self.site.is_https && !self.listen.ip().is_loopback(),
                "`listen` is open to the network, in plain HTTP; outside a container, set an https `public_url`",
            ),
            (
                self.has_unverified_database(),
                "`database` is on another host, which is not verified; add `?sslmode=verify-full`",
            ),
            (
                admits_few_clients
                    && self
                        .served()
                        .any(|server| server.personal_tokens && server.clients.is_none()),
                "only some clients may sign in, but any can use a personal token; set `personal_tokens = false`",
            ),
        ];
        let general =
            general.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
        let of_providers = self.providers.iter().filter_map(|provider| of_provider(provider));
        general
            .chain(of_providers)
            .chain(self.servers.iter().filter_map(|server| of_server(server)))
            .collect()
    }

    fn has_unverified_database(&self) -> bool {
        let url = self
            .database
            .as_ref()
            .and_then(|url| Url::parse(self.source.secret(url, 1).ok()?.expose()).ok());
        url.is_some_and(|url| {
            let is_remote = url
                .host_str()
                .is_some_and(|host| !host.starts_with(['%', '/']) && !host.starts_with("127."))
                && !is_loopback(&url);
            is_remote
                && !url
                    .query_pairs()
                    .any(|(_, value)| value.starts_with("verify-") || value == "disable")
        })
    }
}

fn of_provider(provider: &Provider) -> Option<String> {
    let (name, allow) = (&provider.name, &provider.allow);
    let is_open_to_all = provider.preset.is_public && provider.tenants.is_empty()
        || provider.kind == ProviderKind::Auth0;
    if is_open_to_all
        && (allow.0.iter().any(|who| matches!(who, Who::Everyone))
            || allow.has_address("anyone@anywhere.invalid"))
    {
        return Some(format!(
            "`providers.{name}` lets in anyone with a {} account",
            provider.title
        ));
    }
    (provider.kind == ProviderKind::Github && allow.0.iter().any(|who| matches!(who, Who::Email(_)))).then(|| {
        format!("at GitHub an address stays verified after its owner has left; give `providers.{name}` `allow = [\"group:{name}/ORG\"]`")
    })
}

fn of_server(server: &Server) -> Option<String> {
    let remote = server.remote()?;
    let is_exposed = [&remote.url]
        .into_iter()
        .chain(&remote.more_urls)
        .any(|url| !Endpoint(url.clone()).is_protected());
    (is_exposed && server.needs_connection()).then(|| {
        format!(
            "people's own credentials go to `servers.{}` over plain HTTP; give it an https `url`",
            server.name
        )
    })
}
