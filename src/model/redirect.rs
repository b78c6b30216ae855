//! Redirect URIs are compared as text, so that no normalisation can make two of them equal.

use url::Url;

pub const MAX_LENGTH: usize = 2048;

/// Where a redirect URI sends the browser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Https,
    /// Plain HTTP to the person's own machine (RFC 8252 §7.3).
    Loopback,
    /// An application that claimed a URI scheme (RFC 8252 §7.1).
    PrivateScheme,
}

/// Classifies `uri`, or says why nobody may register it.
pub fn destination(uri: &str) -> Result<Destination, &'static str> {
    if uri.len() > MAX_LENGTH || !uri.bytes().all(|b| b.is_ascii_graphic() && b != b'\\') {
        return Err("a redirect URI is at most 2048 visible ASCII characters, without backslashes");
    }
    let url = Url::parse(uri).map_err(|_| "a redirect URI must be absolute")?;
    if url.fragment().is_some() || !url.username().is_empty() || url.password().is_some() {
        return Err("a redirect URI has no fragment and no user name");
    }
    if has_dot_segment(uri) {
        return Err("a redirect URI has no `.` or `..` in its path");
    }
    match url.scheme() {
        "https" if uri.starts_with("https://") => Ok(Destination::Https),
        "http" if without_loopback_port(uri).is_some() => Ok(Destination::Loopback),
        "http" | "https" => Err("a redirect URI starts with https://, or is on localhost"),
        "javascript" | "data" | "file" | "blob" | "vbscript" | "about" | "ftp" | "ws" | "wss" => {
            Err("that scheme cannot be redirected to")
        }
        _ => Ok(Destination::PrivateScheme),
    }
}

/// Whether `sent` is the `registered` URI. On loopback the port, and nothing else, may differ.
pub fn matches(registered: &str, sent: &str) -> bool {
    registered == sent
        || without_loopback_port(sent).is_some_and(|s| Some(s) == without_loopback_port(registered))
}

/// What a person needs to see of a redirect URI: its host, and its scheme if that is not the web's.
pub fn shown_host(uri: &str) -> String {
    let Ok(url) = Url::parse(uri) else { return String::new() };
    match url.scheme() {
        "http" | "https" => url.authority().to_owned(),
        scheme => format!("{scheme}://{}", url.authority()),
    }
}

/// Whether a browser would resolve part of the path away, and so leave an allowed prefix.
pub fn has_dot_segment(uri: &str) -> bool {
    let path = uri.split('?').next().unwrap_or_default().to_ascii_lowercase().replace("%2e", ".");
    path.split('/').any(|segment| matches!(segment, "." | ".."))
}

/// A loopback URI without its port; `None` for any other URI.
pub fn without_loopback_port(uri: &str) -> Option<String> {
    let rest = uri.strip_prefix("http://")?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host =
        ["localhost", "127.0.0.1", "[::1]"].into_iter().find(|h| authority.starts_with(h))?;
    let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
    let port = &authority[host.len()..];
    (port.is_empty() || port.strip_prefix(':').is_some_and(is_port))
        .then(|| format!("http://{host}{tail}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_loopback_port_may_differ() {
        assert!(matches("http://localhost/cb", "http://localhost:58135/cb"));
        assert!(matches("http://127.0.0.1:33418/", "http://127.0.0.1:60005/"));
        assert!(matches("http://[::1]/cb?a=1", "http://[::1]:9/cb?a=1"));
        for sent in [
            "http://127.0.0.1:1/cb",
            "http://localhost:1/cb/",
            "http://localhost:1/cb?x",
            "http://localhost.evil.example/cb",
            "http://localhost:1@evil.example/cb",
            "http://localhost:99999/cb",
            "http://localhost:/cb",
            "https://localhost:1/cb",
        ] {
            assert!(!matches("http://localhost/cb", sent), "{sent}");
        }
        assert!(!matches("https://app.example/cb", "https://app.example:444/cb"));
    }

    #[test]
    fn unsafe_uris_have_no_destination() {
        assert_eq!(destination("https://app.example/cb?x=1"), Ok(Destination::Https));
        assert_eq!(destination("http://localhost:1/cb"), Ok(Destination::Loopback));
        assert_eq!(destination("com.example.app:/cb"), Ok(Destination::PrivateScheme));
        for uri in [
            "/cb",
            "http://app.example/cb",
            "https:app.example/cb",
            "https://app.example/cb#x",
            "https://app.example@evil.example/",
            "https://evil.example\\.app.example/",
            "https://app.example/a b",
            "https://app.example/cb/%2E./other",
            "JavaScript:alert(1)",
        ] {
            assert!(destination(uri).is_err(), "{uri}");
        }
    }
}
