//! How to reach one server: its URL, its protocol, the credentials and the TLS settings.

use std::path::PathBuf;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue,
    USER_AGENT,
};
use url::Url;

use super::{Secrets, Target};
use crate::base::error::{Error, Result};
use crate::base::urls;
use crate::protocol::Protocol;

#[derive(Clone, Default)]
pub(crate) struct AccessOptions {
    pub protocol: Protocol,
    /// Absent to take `$OPENAI_API_KEY`, and empty to send none.
    pub api_key: Option<String>,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub ca_cert: Option<PathBuf>,
    pub insecure: bool,
    pub secrets: Secrets,
}

#[derive(Clone)]
pub(crate) struct Access {
    pub target: Target,
    pub protocol: Protocol,
    pub ca_cert: Option<PathBuf>,
    pub insecure: bool,
    pub secrets: Secrets,
    /// The user's headers and the credentials.
    given_headers: HeaderMap,
}

impl Access {
    /// A page that may lie at another origin, and so gets none of the server's credentials.
    pub fn for_page(url: &str, options: &AccessOptions) -> Result<(Url, Self)> {
        let (mut url, login) = urls::parse(url, "--metrics-url")?;
        if url.path() == "/" {
            url.set_path("metrics");
        }
        let anonymous =
            AccessOptions { api_key: Some(String::new()), headers: Vec::new(), ..options.clone() };
        Ok((url.clone(), Self::to(Target::at(url), login, &anonymous)?))
    }

    pub fn new(base_url: &str, options: &AccessOptions) -> Result<Self> {
        let (target, login) = Target::parse(base_url)?;
        Self::to(target, login, options)
    }

    fn to(target: Target, login: Option<String>, options: &AccessOptions) -> Result<Self> {
        let protocol = options.protocol;
        let mut given_headers = HeaderMap::new();
        for header in &options.headers {
            let (name, value) = header.split_once(':').unwrap_or_default();
            let name = HeaderName::try_from(name.trim()).map_err(|_| {
                Error::Input("--header takes a name, a colon and a value, like 'X-Team: a'".into())
            })?;
            let parsed = sensitive(value.trim(), &format!("--header {name}"))?;
            given_headers.append(name, parsed);
        }
        for (name, value) in credentials(protocol, options.api_key.as_deref(), login.as_deref()) {
            given_headers.entry(name).or_insert(sensitive(&value, "the API key")?);
        }
        Ok(Self {
            target,
            protocol,
            ca_cert: options.ca_cert.clone(),
            insecure: options.insecure,
            secrets: options.secrets.clone(),
            given_headers,
        })
    }

    /// Where requests for generation go.
    pub fn generation_url(&self) -> Url {
        self.target.endpoint(self.protocol)
    }

    pub fn header_names(&self) -> Vec<String> {
        self.given_headers.keys().map(|name| name.to_string()).collect()
    }

    pub fn has_credentials(&self) -> bool {
        self.protocol.authorization("").iter().any(|(name, _)| self.given_headers.contains_key(name))
    }

    pub fn asks_to_close(&self) -> bool {
        self.given_headers
            .get(CONNECTION)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"))
    }

    pub fn allows_compression(&self) -> bool {
        self.given_headers.get(ACCEPT_ENCODING).is_some_and(|value| value != "identity")
    }

    /// The headers of every request.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = self.given_headers.clone();
        for (name, value) in [
            (CONTENT_TYPE, "application/json"),
            (ACCEPT, "*/*"),
            // Without this header a proxy is free to compress.
            (ACCEPT_ENCODING, "identity"),
            (USER_AGENT, concat!("bench-serving/", env!("CARGO_PKG_VERSION"))),
        ] {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        for &(name, value) in self.protocol.capabilities().fixed_headers {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        headers
    }
}

/// `--api-key` wins over a login in the URL, and that over `$OPENAI_API_KEY`.
fn credentials(protocol: Protocol, api_key: Option<&str>, login: Option<&str>) -> Vec<(HeaderName, String)> {
    let key = match (api_key, login) {
        (Some(key), _) => key.to_owned(),
        (None, Some(_)) => String::new(),
        (None, None) => std::env::var("OPENAI_API_KEY").unwrap_or_default(),
    };
    if !key.trim().is_empty() {
        return protocol.authorization(key.trim());
    }
    login
        .map(|login| (AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login))))
        .into_iter()
        .collect()
}

fn sensitive(value: &str, what: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(value).map_err(|_| {
        Error::Input(format!("{what} holds a line break or another character that HTTP forbids"))
    })?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_wins_over_a_login_and_loses_its_line_end() {
        let options = AccessOptions { api_key: Some("sk-123456\n".into()), ..Default::default() };
        assert_eq!(
            Access::new("http://ann:pw@h", &options).unwrap().headers()[AUTHORIZATION],
            "Bearer sk-123456"
        );
    }

    #[test]
    fn a_login_in_the_url_becomes_basic_authentication() {
        let access = Access::new("http://ann:pw@h", &AccessOptions::default()).unwrap();
        assert_eq!(access.headers()[AUTHORIZATION], "Basic YW5uOnB3");
    }

    #[test]
    fn a_bad_header_is_refused_without_being_quoted() {
        let options = AccessOptions { headers: vec!["Bearer sk-123456".into()], ..Default::default() };
        let message = Access::new("h", &options).err().unwrap().to_string();
        assert!(message.contains("--header"));
        assert!(!message.contains("sk-123456"));
    }
}
