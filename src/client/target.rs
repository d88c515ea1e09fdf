//! Where the server's routes are, from whichever of its URLs the user had at hand.

use std::fmt;

use url::Url;

use crate::base::error::Result;
use crate::base::urls;
use crate::protocol::Protocol;

#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// The parent of `models` and `completions`, with the query and without user or password.
    api: Url,
    /// The protocol whose path the URL ended in, if any.
    pub protocol: Option<Protocol>,
    /// That URL, for embeddings and rerank, which servers have both below `/v1` and beside it.
    pooling_url: Option<Url>,
}

impl Target {
    /// Also returns the URL's `user:password`, if it had one.
    pub fn parse(text: &str) -> Result<(Self, Option<String>)> {
        urls::parse(text, "--base-url").map(|(url, login)| (Self::at(url), login))
    }

    pub fn at(mut api: Url) -> Self {
        let path = api.path().trim_end_matches('/').to_owned();
        // The longest, since `chat/completions` also ends in `completions`.
        let named = Protocol::all()
            .chain([Protocol::TeiEmbed])
            .filter_map(|protocol| Some((protocol, path.strip_suffix(protocol.path())?.strip_suffix('/')?)))
            .max_by_key(|(protocol, _)| protocol.path().len());
        let protocol = named.map(|(protocol, _)| protocol);
        let pooling_url = protocol.is_some_and(|protocol| protocol.task().is_pooling()).then(|| {
            let mut url = api.clone();
            url.set_path(&path);
            url
        });
        match named {
            // vLLM has rerank at `/v2` too, and lists its models only at `/v1`.
            Some((_, "" | "/v2")) if pooling_url.is_some() => api.set_path("/v1"),
            Some((_, parent)) => api.set_path(parent),
            None if path.ends_with("/v1/models") => api.set_path(path.trim_end_matches("/models")),
            None if ends_in_version(&path) => api.set_path(&path),
            None => api.set_path(&format!("{path}/v1")),
        }
        Self { api, protocol, pooling_url }
    }

    /// Where the load goes.
    pub fn endpoint(&self, protocol: Protocol) -> Url {
        match &self.pooling_url {
            Some(url) if self.protocol == Some(protocol) => url.clone(),
            _ if protocol.is_in_tei_dialect() => self.root(protocol.path()),
            _ => self.api(protocol.path()),
        }
    }

    /// A route of the OpenAI API, such as `models`.
    pub fn api(&self, route: &str) -> Url {
        self.under(self.api.path(), route)
    }

    /// A route of the engine's own, beside `/v1`, such as `tokenize`.
    pub fn root(&self, route: &str) -> Url {
        self.under(self.api.path().strip_suffix("/v1").unwrap_or(self.api.path()), route)
    }

    fn under(&self, parent: &str, route: &str) -> Url {
        let mut url = self.api.clone();
        url.set_path(&format!("{}/{route}", parent.trim_end_matches('/')));
        url
    }

    pub fn is_https(&self) -> bool {
        self.api.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        urls::is_loopback(&self.api)
    }
}

/// Such as `/v1`, `/api/v3` or `/v1beta/openai`.
fn ends_in_version(path: &str) -> bool {
    let last = path.trim_end_matches("/openai").rsplit('/').next().unwrap_or_default();
    matches!(last.as_bytes(), [b'v', b'0'..=b'9'] | [b'v', b'0'..=b'9', b'a' | b'b', ..])
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&urls::redacted(&self.api))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_server_gives_the_same_routes() {
        for tail in ["", "/", "/v1", "/v1/", "/v1/models", "/v1/completions", "/v1/chat/completions/"] {
            let (target, _) = Target::parse(&format!("localhost:8000{tail}")).unwrap();
            assert_eq!(target.api("chat/completions").as_str(), "http://localhost:8000/v1/chat/completions");
            assert_eq!(target.root("tokenize").as_str(), "http://localhost:8000/tokenize");
        }
    }

    #[test]
    fn a_gateways_prefix_and_query_are_kept() {
        for (base, completions) in [
            ("https://h/team/llm?tenant=a", "https://h/team/llm/v1/completions?tenant=a"),
            ("https://h/v100", "https://h/v100/v1/completions"),
            ("https://h/v1beta/openai/", "https://h/v1beta/openai/completions"),
            (
                "https://h/deploy/x/chat/completions?api-version=1",
                "https://h/deploy/x/completions?api-version=1",
            ),
            ("https://h/chat/completions", "https://h/completions"),
        ] {
            assert_eq!(Target::parse(base).unwrap().0.api("completions").as_str(), completions);
        }
    }

    #[test]
    fn a_url_of_embeddings_or_rerank_is_used_as_it_is_and_the_models_are_found() {
        for (path, protocol) in [
            ("/v1/embeddings", Protocol::Embeddings),
            ("/embed", Protocol::TeiEmbed),
            ("/rerank", Protocol::Rerank),
            ("/v2/rerank", Protocol::Rerank),
        ] {
            let (target, _) = Target::parse(&format!("h{path}/")).unwrap();
            assert_eq!(target.protocol, Some(protocol));
            assert_eq!([target.endpoint(protocol).path(), target.api("models").path()], [path, "/v1/models"]);
        }
        assert_eq!(Target::parse("h/v1/rerank").unwrap().0.endpoint(Protocol::TeiRerank).path(), "/rerank");
    }

    #[test]
    fn credentials_are_never_shown() {
        let (target, login) = Target::parse("https://ann:p%40ss@h/v1?key=hunter22&api-version=1").unwrap();
        assert_eq!(target.to_string(), "https://h/v1?key=REDACTED&api-version=1");
        assert_eq!(login.as_deref(), Some("ann:p@ss"));
    }

    #[test]
    fn other_schemes_are_refused() {
        assert!(Target::parse("grpc://h:9000").is_err());
        assert!(Target::parse("http://").is_err());
    }
}
