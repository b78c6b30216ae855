//! From a provider's claims to a profile. Only the subject has to be right; the rest is read loosely.

use serde_json::Value;

use super::ProviderError;
use crate::{
    config::Provider,
    model::{Claims, Profile, text},
};

const MAX_NAME: usize = 320;
const MAX_GROUPS: usize = 5000;
const MAX_CLAIM: usize = 2048;
const MAX_CLAIMS: usize = 100;
/// About one token or one sign-in, not about the person.
const PASSING_CLAIMS: &str = "acr aio amr at_hash aud auth_time azp c_hash client_id exp iat iss jti nbf nonce resource rh s_hash scope session_state sid typ uti ver";

pub fn profile(provider: &Provider, mut claims: Claims) -> Result<Profile, ProviderError> {
    let preset = &provider.preset;
    let text = |name: &str| claims.get(name).and_then(Value::as_str).filter(|text| is_name(text));
    let subject =
        text("sub").ok_or_else(|| ProviderError::Invalid("it names no subject".into()))?.to_owned();
    let tenant = preset.tenant_claim.and_then(text).map(str::to_ascii_lowercase);
    if preset.tenant_claim.is_some()
        && !provider.tenants.is_empty()
        && !tenant.as_ref().is_some_and(|tenant| provider.tenants.contains(tenant))
    {
        return Err(ProviderError::Refused(
            "the account is not in one of this gateway's `tenants`".into(),
        ));
    }

    // Entra often sends the address only as the username.
    let username = text("preferred_username");
    let address = text("email")
        .or(username.filter(|_| provider.trust_email))
        .filter(|text| text.contains('@'));
    let address = address.map(str::to_ascii_lowercase);
    let says_verified =
        claims.get(preset.verified_claim).is_some_and(|flag| flag == true || flag == "true");
    let is_managed = |address: &str| {
        let domain = address.rsplit('@').next();
        domain == tenant.as_deref() || domain == Some("gmail.com") || !provider.tenants.is_empty()
    };
    let email = address.filter(|address| {
        provider.trust_email || says_verified && (!preset.email_needs_tenant || is_managed(address))
    });

    let listed: Vec<_> = match groups_value(provider, &claims) {
        Some(Value::Array(groups)) => groups.iter().collect(),
        other => other.into_iter().collect(),
    };
    let groups: Vec<_> = listed
        .iter()
        .filter_map(|group| group.as_str().filter(|name| is_name(name)))
        .take(MAX_GROUPS)
        .collect();
    // Entra's overage: the token points to the groups instead of listing them. We never follow it.
    let points_elsewhere =
        |name: &String| claims.get("_claim_names").is_some_and(|names| names.get(name).is_some());
    let is_overage = provider.groups_claim.first().is_some_and(points_elsewhere)
        || listed.is_empty() && claims.contains_key("hasgroups");

    let profile = Profile {
        external_id: text(preset.external_id_claim).unwrap_or(&subject).to_owned(),
        // An address that nobody vouches for is no name to match a SCIM user by.
        login: username.map(str::to_ascii_lowercase).or(email.clone()),
        groups_unknown: is_overage || groups.len() < listed.len(),
        groups: groups.into_iter().map(str::to_owned).collect(),
        claims: Claims::new(),
        subject,
        email,
    };
    claims.retain(|name, value| {
        !PASSING_CLAIMS.split(' ').any(|passing| passing == name)
            && name.len() + value.to_string().len() <= MAX_CLAIM
    });
    Ok(Profile { claims: claims.into_iter().take(MAX_CLAIMS).collect(), ..profile })
}

pub fn has_groups(provider: &Provider, claims: &Claims) -> bool {
    groups_value(provider, claims).is_some()
}

fn groups_value<'a>(provider: &Provider, claims: &'a Claims) -> Option<&'a Value> {
    let (first, rest) = provider.groups_claim.split_first()?;
    rest.iter()
        .try_fold(claims.get(first)?, |value, name| value.get(name))
        .filter(|value| !value.is_null())
}

pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME).contains(&text.len()) && !text.contains(text::is_deceptive)
}
