//! Turns the flags of `matrix` into its plan, and into the flags of a `run` for each configuration.

use std::path::PathBuf;

use super::checks::refuse;
use super::variables::{self, Combination};
use super::{
    RunOptions, at_concurrency, launched_concurrencies, placeholders, resolve, secrets, settings, values,
};
use crate::base::error::{Error, Result};
use crate::client::Secrets;
use crate::model::metric::Metric;
use crate::model::record::{FORMAT_VERSION, MatrixPlan, PlannedConfiguration, PlannedLaunch, Tool};
use crate::model::settings::Settings;
use crate::session::out_folder;

const DEFAULT_LAUNCHES: u32 = 3;
const NAME_WITHOUT_VARIABLES: &str = "default";
const MAX_FOLDER_BYTES: usize = 100;

pub(crate) struct MatrixSpec {
    pub plan: MatrixPlan,
    pub folder: PathBuf,
    /// For each configuration of the plan.
    runs: Vec<RunOptions>,
}

impl MatrixSpec {
    pub fn options_of(&self, launch: PlannedLaunch) -> RunOptions {
        let all_loads = &self.runs[launch.configuration];
        let mut options =
            launch.concurrency.map_or_else(|| all_loads.clone(), |load| at_concurrency(all_loads, load));
        options.out = Some(self.folder.join(&self.plan.configurations[launch.configuration].folder));
        // A server that is never restarted would have the same prompts in its cache.
        if options.serve.is_some() {
            options.nonce = Some(self.plan.nonce.clone());
        }
        options
    }
}

pub(crate) fn resolve_matrix(options: &RunOptions) -> Result<MatrixSpec> {
    let secrets = secrets::given_in(options);
    matrix_spec(options).map_err(|error| error.map(|message| secrets.redact_name(message)))
}

fn matrix_spec(options: &RunOptions) -> Result<MatrixSpec> {
    check(options)?;
    let variables = variables::parse(&options.vary)?;
    let mut used: Vec<Combination<'_>> = Vec::new();
    let mut runs = Vec::new();
    for combination in variables::combinations(&variables)? {
        let (run, used_part) = with_values(options, &combination)?;
        // A variable that only another's value names does not multiply the configurations without that value.
        if !used.contains(&used_part) {
            used.push(used_part);
            runs.push(run);
        }
    }
    if let Some(unused) =
        variables.iter().find(|variable| used.iter().flatten().all(|(name, _)| *name != variable.name))
    {
        let name = &unused.name;
        return refuse(format!(
            "--vary {name} changes nothing: put {{{name}}} in --serve, --model, --reasoning-effort or --extra-body"
        ));
    }

    let secrets = secrets::given_in_any(runs.iter().chain([options]));
    let mut configurations = Vec::new();
    for (run, combination) in runs.iter_mut().zip(&used) {
        let configuration = planned(run, combination, &secrets, &configurations);
        let prefix = options.label.as_ref().map(|label| format!("{label} ")).unwrap_or_default();
        run.label = Some(format!("{prefix}{}", configuration.name));
        run.meta.extend(configuration.values.clone());
        // As a dry run, since that takes all the loads at once.
        resolve(RunOptions { dry_run: true, ..run.clone() })?;
        configurations.push(configuration);
    }
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
    let new_folder = || out_folder(None).join(format!("{time}-matrix"));
    let plan = MatrixPlan {
        format_version: FORMAT_VERSION,
        tool: Tool::this(),
        settings: settings_to_store(options, &secrets),
        nonce: options.nonce_or_new(),
        launches: options.launches.unwrap_or(DEFAULT_LAUNCHES),
        objective: options.objective.unwrap_or(super::resolve::main_metrics(options).throughput).to_string(),
        configurations,
    };
    Ok(MatrixSpec {
        plan,
        folder: options.resume.clone().or(options.out.clone()).unwrap_or_else(new_folder),
        runs,
    })
}

fn check(options: &RunOptions) -> Result<()> {
    if options.shard.is_some() {
        return refuse("matrix has no --shard: leave it out, or use `bench-serving run`");
    }
    if options.objective == Some(Metric::Goodput) && options.slo.is_empty() {
        return refuse("--objective goodput_per_s needs an --slo to count by, such as --slo 'ttft_p95<=2s'");
    }
    Ok(())
}

/// The flags of one configuration's runs, and the variables that they use.
fn with_values<'a>(
    options: &RunOptions,
    combination: &Combination<'a>,
) -> Result<(RunOptions, Combination<'a>)> {
    let mut run =
        RunOptions { vary: Vec::new(), launches: None, objective: None, resume: None, ..options.clone() };
    let templates = [
        &mut run.serve,
        &mut run.stop,
        &mut run.model,
        &mut run.reasoning_effort,
        &mut run.extra_body_template,
    ];
    let used = variables::fill(&mut templates.into_iter().flatten().collect::<Vec<_>>(), combination)?;
    for flag in [&mut run.model, &mut run.reasoning_effort, &mut run.extra_body_template, &mut run.stop] {
        flag.take_if(|text| text.trim().is_empty());
    }
    let extra_body = run.extra_body_template.take().as_deref().map(values::json_object).transpose();
    run.extra_body = extra_body
        .map_err(|fix| Error::Input(format!("--extra-body, with its variables filled in: {fix}")))?;
    let request_texts = [
        run.model.clone(),
        run.reasoning_effort.clone(),
        run.extra_body.as_ref().map(|body| serde_json::json!(body).to_string()),
    ];
    if request_texts.iter().flatten().any(|text| placeholders::has(text, placeholders::CONCURRENCY)) {
        return refuse("{concurrency} is filled in only in --serve and --stop");
    }
    Ok((run, used))
}

fn planned(
    run: &RunOptions,
    combination: &Combination<'_>,
    secrets: &Secrets,
    earlier: &[PlannedConfiguration],
) -> PlannedConfiguration {
    let values: Vec<(String, String)> =
        combination.iter().map(|(name, value)| (name.to_string(), secrets.redact(&value.label))).collect();
    let pairs: Vec<String> = values.iter().map(|(name, label)| format!("{name}={label}")).collect();
    let mut name = if pairs.is_empty() { NAME_WITHOUT_VARIABLES.to_owned() } else { pairs.join(" ") };
    let is_plain = |letter: char| letter.is_alphanumeric() || "=._-".contains(letter);
    let plain: Vec<String> = pairs.iter().map(|pair| pair.replace(|letter| !is_plain(letter), "-")).collect();
    let mut folder = if plain.is_empty() { name.clone() } else { plain.join(",") };
    folder.truncate(folder.floor_char_boundary(MAX_FOLDER_BYTES));
    let number = earlier.len() + 1;
    if earlier.iter().any(|other| other.name == name) {
        name += &format!(" #{number}");
    }
    // Some file systems ignore case.
    if earlier.iter().any(|other| other.folder.to_lowercase() == folder.to_lowercase()) {
        folder += &format!("+{number}");
    }
    PlannedConfiguration {
        name,
        values: values.into_iter().collect(),
        folder,
        command: run.serve.as_ref().map(|command| secrets.redact(command)),
        concurrencies: launched_concurrencies(run),
    }
}

/// `secrets` has those that show only once the variables are filled in.
fn settings_to_store(options: &RunOptions, secrets: &Secrets) -> Settings {
    let mut stored = settings::to_store(options);
    stored.extend(
        options.extra_body_template.clone().map(|template| ("extra-body".to_owned(), template.into())),
    );
    for name in ["serve", "stop", "vary", "extra-body"] {
        stored.entry(name).and_modify(|value| secrets.redact_json(value));
    }
    stored
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::flags::parse_matrix;

    fn spec(flags: &[&str]) -> Result<MatrixSpec> {
        resolve_matrix(&parse_matrix(&flags.iter().map(OsString::from).collect::<Vec<_>>())?)
    }

    fn commands(flags: &[&str]) -> Vec<String> {
        let configurations = spec(flags).unwrap().plan.configurations;
        configurations.into_iter().map(|one| format!("{}: {}", one.name, one.command.unwrap())).collect()
    }

    #[test]
    fn a_variable_multiplies_only_the_configurations_that_use_it() {
        let flags = [
            "--serve=s {port} {draft}",
            "--vary=draft.off=",
            r#"--vary=draft.eagle=-c '{"n":{n},"a":1}'"#,
            "--vary=n=2, 3",
        ];
        let expected = [
            "draft=off: s {port} ",
            r#"draft=eagle n=2: s {port} -c '{"n":2,"a":1}'"#,
            r#"draft=eagle n=3: s {port} -c '{"n":3,"a":1}'"#,
        ];
        assert_eq!(commands(&flags), expected);
    }

    #[test]
    fn variables_reach_the_request_and_only_a_restarted_server_gets_the_same_nonce() {
        let flags = [
            "--base-url=h",
            "--model=m{k}",
            "--reasoning-effort={e}",
            r#"--extra-body={"top_k":{k}}"#,
            "--vary=k=5",
            "--vary=e.none=",
        ];
        let first = |spec: MatrixSpec| spec.options_of(spec.plan.all_launches()[0]);
        let options = first(spec(&flags).unwrap());
        assert_eq!(
            (options.model.as_deref(), options.reasoning_effort, options.nonce),
            (Some("m5"), None, None)
        );
        assert_eq!(options.extra_body.unwrap()["top_k"], 5);
        assert!(first(spec(&["--serve=s {port}"]).unwrap()).nonce.is_some());
    }

    #[test]
    fn a_profiles_variables_yield_to_typed_ones_of_their_name() {
        let profile = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&profile, "serve = 's {port} {n} {d}'\n[vary]\nn = [1, 2]\n[vary.d]\noff = ''\n")
            .unwrap();
        let profile = format!("--profile={}", profile.path().display());
        assert_eq!(commands(&[&profile]).len(), 2);
        assert_eq!(commands(&[&profile, "--vary=n=7"]), ["d=off n=7: s {port} 7 "]);
    }

    #[test]
    fn a_secret_that_shows_only_in_the_filled_command_is_not_stored() {
        let plan = spec(&["--serve=s {port} --api-key {k}", "--vary=k=hunter22a,hunter22b"]).unwrap().plan;
        assert!(!serde_json::json!(plan).to_string().contains("hunter22"));
        assert_ne!(plan.configurations[0].name, plan.configurations[1].name);
        assert_ne!(plan.configurations[0].folder, plan.configurations[1].folder);
    }

    #[test]
    fn mistakes_are_refused_with_the_fix() {
        for (flag, fix) in [
            ("--vary=slots=1,4", "put {slots} in --serve"),
            ("--vary=n", "NAME=A,B"),
            ("--vary=n=1,1", "--launches"),
            ("--vary=n=1,", "n.off="),
            (r#"--vary=n={"a":1,"b":2}"#, "a label"),
            ("--vary=n.a={n}", "names itself"),
            ("--vary=concurrency=1,2", "--concurrency"),
            ("--extra-body={", "JSON object"),
            ("--objective=goodput_per_s", "--slo"),
            ("--objective=failed", "--slo"),
            ("--serve=s", "{port}"),
        ] {
            let message = spec(&["--serve=s {port} {n}", flag]).err().unwrap().to_string();
            assert!(message.contains(fix), "{flag}: {message}");
        }
    }

    #[test]
    fn the_example_profiles_are_valid_matrices() {
        for (name, count) in [("vllm-eagle3", 4), ("llama-server", 4), ("trtllm-docker", 2)] {
            let profile = format!("--profile={}/profiles/matrix/{name}.toml", env!("CARGO_MANIFEST_DIR"));
            assert_eq!(commands(&[&profile]).len(), count, "{name}");
        }
    }
}
