use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// Globs in which `*` also crosses `/`. An empty set matches nothing.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    written: Vec<String>,
    set: GlobSet,
}

impl Patterns {
    pub fn new(written: &[String]) -> Result<Self, String> {
        Self::normalized(written, str::to_owned)
    }

    /// Patterns for text that goes through `normalize` before it is matched.
    pub fn normalized(written: &[String], normalize: fn(&str) -> String) -> Result<Self, String> {
        let mut set = GlobSetBuilder::new();
        for pattern in written {
            let pattern = normalize(pattern);
            let mut glob = GlobBuilder::new(&pattern);
            glob.literal_separator(false).backslash_escape(true);
            set.add(glob.build().map_err(|error| error.to_string())?);
        }
        let set = set.build().map_err(|error| error.to_string())?;
        Ok(Self { written: written.to_vec(), set })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.set.is_match(text)
    }

    pub fn is_empty(&self) -> bool {
        self.written.is_empty()
    }

    pub fn written(&self) -> &[String] {
        &self.written
    }
}

/// A client id or redirect URI with wildcards in its path only, so that no pattern lets in another
/// host by accident. A final `*` stands for any rest, any other for one segment.
#[derive(Clone, Debug)]
pub struct UrlPattern(String);

impl UrlPattern {
    pub fn matches(&self, url: &str) -> bool {
        let (pattern, any_rest) = match self.0.strip_suffix("/*") {
            Some(prefix) => (prefix, true),
            None => (&*self.0, false),
        };
        let mut segments = url.split('/');
        let mut wanted = pattern.split('/');
        wanted.all(|wanted| segments.next().is_some_and(|found| wanted == found || wanted == "*"))
            && segments.next().is_some() == any_rest
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::str::FromStr for UrlPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_misplaced = |(index, segment): (usize, &str)| {
            segment.contains('*') && (segment != "*" || index < 3)
        };
        if text != "https://*" && text.split('/').enumerate().any(is_misplaced) {
            return Err(format!("`{text}`: a `*` must be a whole segment of the URL's path"));
        }
        Ok(Self(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_wildcards_stay_in_the_path() {
        let matches = |pattern: &str, url| pattern.parse::<UrlPattern>().unwrap().matches(url);
        assert!(matches("https://a.example/*", "https://a.example/x/y"));
        assert!(!matches("https://a.example/*", "https://a.example.evil.example/x"));
        assert!(matches("https://a.example/*/c.json", "https://a.example/x/c.json"));
        assert!(!matches("https://a.example/*/c.json", "https://a.example/x/y/c.json"));
        assert!(matches("https://*", "https://b.example"));
        assert!(!matches("https://*", "http://b.example"));
        assert!("https://*.a.example/cb".parse::<UrlPattern>().is_err());
    }
}
