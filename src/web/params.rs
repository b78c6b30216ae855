//! Query and form parameters as OAuth 2.1 §3.1 reads them: empty ones are absent, unknown ones are
//! ignored, and one that is asked for may not be repeated.

use crate::model::text;

#[derive(Debug, thiserror::Error)]
#[error("the parameter {0} is repeated")]
pub struct Repeated(&'static str);

pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(
            form_urlencoded::parse(encoded)
                .into_owned()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        )
    }

    pub fn get(&self, name: &'static str) -> Result<Option<&str>, Repeated> {
        let mut values = self.all(name);
        let first = values.next();
        values.next().map_or(Ok(first), |_| Err(Repeated(name)))
    }

    /// Of a redirect from an authorization server: the code, or what it said instead.
    pub fn authorization_code(&self) -> Result<Result<&str, String>, Repeated> {
        let said: Vec<_> = self.all("error").chain(self.all("error_description")).collect();
        let code = self.get("code")?.filter(|_| said.is_empty());
        Ok(code.ok_or_else(|| text::printable(text::clip(&said.join(": "), 300))))
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}
