//! Finding out whether a sign-in could work, without anyone signing in.

use oauth2::PkceCodeChallenge;

use super::{Provider, ProviderError};
use crate::{keys::jwt, model::Time, outbound::Trust};

impl Provider {
    /// The error is a cause and its fix.
    pub async fn examine(&self) -> Result<(), (String, &'static str)> {
        if !self.is_github() {
            let fix = "Set `issuer` to exactly what the provider publishes, and let the gateway reach it (see `[outbound]`).";
            let found = self.discovered().await.map_err(|error| (error.to_string(), fix))?;
            let url = found.metadata.jwks_uri().as_str();
            let keys = self.outbound.get(url, Trust::Operator, 1 << 20).await;
            let keys = keys.map_err(|error| {
                (format!("{url}: {error}"), "Let the gateway reach it (see `[outbound]`).")
            })?;
            if !jwt::has_usable_key(&serde_json::from_slice(keys.body()).unwrap_or_default()) {
                let fix = "Give the application an RSA or EC signing key at the provider.";
                return Err((format!("{url} has no key that can check an ID token"), fix));
            }
            let date = keys
                .headers()
                .get(http::header::DATE)
                .filter(|_| !keys.headers().contains_key(http::header::AGE));
            let theirs = date.and_then(|date| {
                jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()
            });
            let skew =
                theirs.map_or(0, |theirs| theirs.as_second().abs_diff(Time::now().seconds()));
            if skew > jwt::CLOCK_SKEW.as_secs() {
                return Err((
                    format!("its clock and this one are {skew} seconds apart"),
                    "Set the clock that is wrong.",
                ));
            }
        }
        // A provider looks at the client before the code, so refusing the code is its yes.
        match self.exchange_code("mcpgate-doctor", PkceCodeChallenge::new_random_sha256().1).await {
            Err(ProviderError::Unavailable(said)) if said.contains("client") => {
                Err((said, "Check `client_id` and `client_secret`; a secret may have expired."))
            }
            Err(ProviderError::Unavailable(said)) if !said.starts_with("invalid_request") => Err((
                format!("its token endpoint failed: {said}"),
                "Let the gateway reach it (see `[outbound]`).",
            )),
            _ => Ok(()),
        }
    }
}
