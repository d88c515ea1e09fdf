//! vLLM.

use serde_json::json;

use super::{Engine, GENERIC, Support, Tokenize, text};
use crate::plan::ColdBy;
use crate::record::ServerInfo;

pub(super) const ENGINE: Engine = Engine {
    name: "vllm",
    recognises: |clues| clues.owned_by == "vllm",
    describe: |fetch, server| server.version = text(&fetch("version")["version"]),
    ignore_eos: Support::Yes,
    takes_token_ids: true,
    cache_switch,
    tokenize: Some(Tokenize {
        route: "tokenize",
        body: |model, text, special| json!({"model": model, "prompt": text, "add_special_tokens": special}),
    }),
    ..GENERIC
};

/// Old releases ignore a salt without a word, so one that is old or of unknown age gets the marker.
fn cache_switch(server: &ServerInfo) -> Option<ColdBy> {
    let mut numbers = server.version.as_ref()?.split('.').map(str::parse::<u32>);
    let release = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    (release >= (0, 12)).then_some(ColdBy::CacheSalt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_known_to_honour_the_salt_gets_it() {
        let switch = |version: Option<&str>| {
            cache_switch(&ServerInfo { version: version.map(Into::into), ..ServerInfo::default() })
        };
        assert_eq!(switch(Some("0.32.0+cpu")), Some(ColdBy::CacheSalt));
        assert_eq!(
            [switch(Some("0.8.5")), switch(Some("0.1.dev9")), switch(Some("dev")), switch(None)],
            [None; 4]
        );
    }
}
