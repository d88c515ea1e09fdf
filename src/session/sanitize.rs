//! Makes the description of a run fit to be stored: short, and without secrets.

use serde_json::Value;

use crate::base::text::shortened;
use crate::client::Secrets;
use crate::model::plan::Plan;
use crate::model::record::RunInfo;
use crate::protocol::OwnField;

const MAX_EXAMPLE_BYTES: usize = 600;
const MAX_EXAMPLE_MESSAGES: usize = 250;
const MAX_EXAMPLE_INPUTS: usize = 4;
const MAX_EXAMPLE_TOKEN_IDS: usize = 8;
/// For a name or a message that a server gives.
const MAX_NAME_BYTES: usize = 1000;
const MAX_VERSION_BYTES: usize = 100;

/// Covers every text from the user or a server, but the settings, the metrics' URLs and the example request,
/// which are already redacted.
pub(super) fn redact_run(run: &mut RunInfo, secrets: &Secrets) {
    secrets.redact_fields(&mut run.plan.request.fields);
    run.meta = run.meta.iter().map(|(key, value)| (secrets.redact_url(key), secrets.redact(value))).collect();
    for url in urls(run) {
        *url = secrets.redact_url(url);
    }
    for name in paths_and_ids(run) {
        *name = secrets.redact_name(name);
    }
    if let Some(launch) = &mut run.launch {
        for command in launch.stop.iter_mut().chain([&mut launch.command]) {
            *command = secrets.redact(command);
        }
    }
    if let Some(version) = &mut run.server.version {
        *version = shortened(&secrets.redact(version), MAX_VERSION_BYTES);
    }

    let mut names = vec![&mut run.label, &mut run.server.model];
    names.extend(&mut run.server.model_root);
    for gpu in &mut run.server.gpus {
        names.push(&mut gpu.name);
        names.extend(&mut gpu.driver);
    }
    names.extend(run.metrics.iter_mut().filter_map(|source| source.error.as_mut()));
    for name in names {
        *name = shortened(&secrets.redact(name), MAX_NAME_BYTES);
    }
}

fn urls(run: &mut RunInfo) -> Vec<&mut String> {
    let mut urls = vec![&mut run.plan.base_url];
    urls.extend(&mut run.plan.replicas);
    urls.extend(&mut run.plan.metrics_urls);
    urls
}

fn paths_and_ids(run: &mut RunInfo) -> Vec<&mut String> {
    let RunInfo { plan, dataset, tokenizer, host, checkout, ci, settings, .. } = run;
    let mut names = vec![&mut dataset.name, &mut dataset.layout];
    names.extend(dataset.skipped.iter_mut().map(|skipped| &mut skipped.reason));
    names.extend(dataset.unused_fields.iter_mut().map(|field| &mut field.name));
    names.extend(&mut plan.profile);
    names.extend(&mut plan.dataset);
    names.extend(&mut plan.prompt_column);
    names.extend(&mut plan.tokenizer);
    names.extend(&mut plan.corpus);
    names.extend(&mut plan.workload_options.trace);
    // A random nonce holds no secret, and a resumed run makes its prompts from it.
    if settings.contains_key("nonce") {
        names.push(&mut plan.nonce);
    }
    names.extend(tokenizer.iter_mut().flat_map(|tokenizer| &mut tokenizer.name));
    names.extend(&mut host.name);
    names.extend(checkout.iter_mut().flat_map(|checkout| &mut checkout.branch));
    names.extend(ci.iter_mut().flat_map(|job| job.name.iter_mut().chain(&mut job.url)));
    names
}

/// Cuts each prompt in a request's body to its start, or to nothing, and likewise what came with the prompt.
pub(super) fn shorten_prompts(request: &mut Value, plan: &Plan, keep_start: bool) {
    for prompt in plan.protocol.prompts_in(request) {
        shorten(prompt, keep_start);
    }
    // The same field may also hold a setting of the whole run.
    let is_common = |name: &str, value: &Value| plan.request.fields.get(name) == Some(value);
    let items = if plan.is_pooling() { "inputs" } else { "messages" };
    let max_items = if plan.is_pooling() { MAX_EXAMPLE_INPUTS } else { MAX_EXAMPLE_MESSAGES };
    let fields = request.as_object_mut().into_iter().flatten();
    for (name, value) in fields.filter(|(name, value)| !is_common(name, value)) {
        if OwnField::ALL.into_iter().any(|own| plan.protocol.name_of(own) == name) {
            let json = value.to_string();
            if !keep_start || json.len() > MAX_EXAMPLE_BYTES {
                *value = json.into();
                shorten(value, keep_start);
            }
        } else if let Value::Array(messages) = value
            && messages.len() > max_items
        {
            let count = messages.len();
            messages.truncate(max_items);
            messages.push(format!("… {count} {items} in all").into());
        }
    }
}

fn shorten(prompt: &mut Value, keep_start: bool) {
    if !keep_start {
        *prompt = "…".into();
        return;
    }
    match prompt {
        Value::Array(ids) if ids.len() > MAX_EXAMPLE_TOKEN_IDS => {
            let count = ids.len();
            ids.truncate(MAX_EXAMPLE_TOKEN_IDS);
            ids.push(format!("… {count} ids in all").into());
        }
        Value::String(text) => *text = shortened(text, MAX_EXAMPLE_BYTES),
        _ => {}
    }
}
