//! Makes what is known about a run fit to be kept: short, and without secrets.

use serde_json::Value;

use crate::analysis::setup::{self, Difference};
use crate::client::Secrets;
use crate::error::{Error, Result};
use crate::plan::Earlier;
use crate::record::RunInfo;
use crate::text;

const EXAMPLE_BYTES: usize = 600;
const EXAMPLE_IDS: usize = 8;
/// For a name that a server gives.
const NAME_BYTES: usize = 1000;

/// Covers every text that comes from the user or from a server. The settings and the example come without secrets.
pub(super) fn strike_secrets(run: &mut RunInfo, secrets: &Secrets) {
    secrets.strike_fields(&mut run.plan.request.fields);
    run.meta.values_mut().for_each(|value| *value = secrets.strike(value));
    let server = &mut run.server;
    let gpus = server.gpus.iter_mut().flat_map(|gpu| gpu.driver.iter_mut().chain([&mut gpu.name]));
    let errors = run.metrics.iter_mut().flat_map(|source| &mut source.error);
    let names = [&mut run.label, &mut server.model]
        .into_iter()
        .chain(&mut server.model_root)
        .chain(&mut server.version);
    names
        .chain(gpus)
        .chain(errors)
        .for_each(|name| *name = text::shortened(&secrets.strike(name), NAME_BYTES));
}

pub(super) fn shorten_prompt(request: &mut Value, keep_start: bool) {
    let shorten = |prompt: &mut Value| {
        *prompt = match &*prompt {
            _ if !keep_start => "…".into(),
            Value::Array(ids) if ids.len() > EXAMPLE_IDS => ids[..EXAMPLE_IDS]
                .iter()
                .cloned()
                .chain([format!("… {} ids in all", ids.len()).into()])
                .collect(),
            Value::String(words) => text::shortened(words, EXAMPLE_BYTES).into(),
            short => short.clone(),
        };
    };
    request.get_mut("prompt").into_iter().for_each(shorten);
    let messages = request.get_mut("messages").and_then(Value::as_array_mut);
    messages.into_iter().flatten().filter_map(|message| message.get_mut("content")).for_each(shorten);
}

/// What a run that repeats an earlier one must say about itself.
///
/// An archive may name any file of this machine as its dataset, so the file must be the one that it had.
pub(super) fn against_earlier(run: &RunInfo, earlier: &Earlier) -> Result<Option<String>> {
    let (now, then) = (&run.dataset, &earlier.run.dataset);
    let names_a_file = earlier.names_the_prompts
        && (run.plan.dataset.is_some() || run.plan.corpus.as_ref().is_some_and(|corpus| corpus != "random"));
    let is_the_same = (now.sha256.is_some() && now.sha256 == then.sha256)
        || (now.prompts_sha256.is_some() && now.prompts_sha256 == then.prompts_sha256);
    if names_a_file && !is_the_same {
        let flag = if run.plan.is_synthetic() { "--corpus" } else { "--dataset" };
        return Err(Error::Input(format!(
            "{} is not the file that the stored run had. Name the right one with {flag}, or this one to use it anyway",
            now.name
        )));
    }
    let listed: Vec<String> =
        setup::differences(&earlier.run, run).iter().map(Difference::to_string).collect();
    Ok((!listed.is_empty())
        .then(|| format!("The stored run differs from this one in {}.", listed.join(", "))))
}
