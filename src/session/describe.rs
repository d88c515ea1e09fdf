//! Makes what is known about a run fit to be kept: short, and without secrets.

use serde_json::Value;

use crate::analysis::setup::{self, Difference};
use crate::base::text;
use crate::client::Secrets;
use crate::model::record::RunInfo;

const EXAMPLE_BYTES: usize = 600;
const EXAMPLE_IDS: usize = 8;
/// For a name that a server gives.
const NAME_BYTES: usize = 1000;
const VERSION_BYTES: usize = 100;

/// Covers every text that comes from the user or from a server. The settings and the example come without secrets.
pub(super) fn strike_secrets(run: &mut RunInfo, secrets: &Secrets) {
    secrets.redact_fields(&mut run.plan.request.fields);
    run.meta.values_mut().for_each(|value| *value = secrets.redact(value));
    let server = &mut run.server;
    server.version =
        server.version.as_ref().map(|version| text::shortened(&secrets.redact(version), VERSION_BYTES));
    let gpus = server.gpus.iter_mut().flat_map(|gpu| gpu.driver.iter_mut().chain([&mut gpu.name]));
    let errors = run.metrics.iter_mut().flat_map(|source| &mut source.error);
    let names = [&mut run.label, &mut server.model].into_iter().chain(&mut server.model_root);
    names
        .chain(gpus)
        .chain(errors)
        .for_each(|name| *name = text::shortened(&secrets.redact(name), NAME_BYTES));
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
pub(super) fn against_earlier(run: &RunInfo, earlier: &RunInfo) -> Option<String> {
    let listed: Vec<String> = setup::differences(earlier, run).iter().map(Difference::to_string).collect();
    (!listed.is_empty()).then(|| format!("The stored run differs from this one in {}.", listed.join(", ")))
}
