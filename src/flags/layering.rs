//! Gathers a command's flags: the typed ones win over a profile's, and both over those of a resumed run.

use std::ffi::OsString;
use std::path::Path;

use clap::{ArgMatches, Command, CommandFactory, FromArgMatches};

use super::options::GivenFlags;
use super::stored_flags::StoredFlags;
use super::{
    RunOptions, adapt_command, adapt_to_matrix, describe_mistake, json_files, pooling, profile, resolve,
    secrets,
};
use crate::base::error::{Error, Result};
use crate::model::plan::GoalKind;
use crate::model::settings::Settings;

/// Parses the flags of `run`.
pub(crate) fn parse(arguments: &[OsString]) -> Result<RunOptions> {
    parse_as(GoalKind::Sweep, arguments)
}

/// Parses a command's flags, filling in what their profile gives, and then what a resumed run had.
pub(crate) fn parse_as(goal: GoalKind, arguments: &[OsString]) -> Result<RunOptions> {
    let redact = |message: &str| secrets::in_arguments(arguments).redact_name(message);
    gather(goal, arguments).map_err(|error| error.map(redact))
}

/// Like `parse_as`, for `matrix`.
pub(crate) fn parse_matrix(arguments: &[OsString]) -> Result<RunOptions> {
    let redact = |message: &str| secrets::in_arguments(arguments).redact_name(message);
    gather_for_matrix(arguments).map_err(|error| error.map(redact))
}

fn gather_for_matrix(arguments: &[OsString]) -> Result<RunOptions> {
    let command = adapt_to_matrix(RunOptions::command());
    let mut flags = ParsedFlags::new(GoalKind::Sweep, command, arguments.to_vec())
        .map_err(Error::Input)?
        .over_profile()?;
    if let Some(path) = flags.options.resume.clone() {
        flags = flags.over_resumed(&StoredFlags::of_matrix(&path)?, &path)?;
    }
    let template = flags.matches.get_raw("extra_body").and_then(Iterator::last);
    let extra_body_template = template
        .map(|typed| json_files::extra_body_text(&typed.to_string_lossy()))
        .transpose()
        .map_err(|why| Error::Input(format!("--extra-body: {why}")))?;
    Ok(RunOptions { extra_body_template, ..flags.options })
}

fn gather(goal: GoalKind, arguments: &[OsString]) -> Result<RunOptions> {
    let command_of = |goal| adapt_command(goal, RunOptions::command());
    let mut flags = ParsedFlags::new(goal, command_of(goal), arguments.to_vec()).map_err(Error::Input)?;
    let Some(path) = flags.options.resume.clone() else {
        return Ok(flags.over_profile()?.options);
    };
    let resumed = StoredFlags::open(&path)?;
    // Whichever command was typed, the run is finished with the goal that it began with.
    flags.options.goal = resumed.run.plan.goal.kind();
    flags.command = command_of(flags.options.goal);
    Ok(flags.over_profile()?.over_resumed(&resumed, &path)?.options)
}

/// The flags so far, from all their sources.
struct ParsedFlags {
    command: Command,
    arguments: Vec<OsString>,
    matches: ArgMatches,
    options: RunOptions,
}

impl ParsedFlags {
    fn new(goal: GoalKind, command: Command, arguments: Vec<OsString>) -> Result<Self, String> {
        let describe = |error: clap::Error| first_paragraph(&describe_mistake(error, &arguments));
        let matches =
            command.clone().no_binary_name(true).try_get_matches_from(&arguments).map_err(describe)?;
        let options = RunOptions { goal, ..RunOptions::from_arg_matches(&matches).map_err(describe)? };
        Ok(Self { command, arguments, matches, options })
    }

    fn given(&self) -> GivenFlags<'_> {
        GivenFlags(&self.matches)
    }

    fn over_profile(mut self) -> Result<Self> {
        let Some(name) = self.options.profile.clone() else { return Ok(self) };
        let in_profile = |problem| Error::Input(format!("profile {name}: {problem}"));
        let path = Path::new(&name);
        if profile::is_built_in(&name) || !StoredFlags::is_at(path) {
            let mut profile = profile::read(&name)?;
            let is_pooling =
                resolve::given_protocol(&self.options).is_some_and(|protocol| protocol.task().is_pooling());
            if is_pooling && profile::is_built_in(&name) {
                pooling::adapt_built_in_profile(&mut profile.settings);
            }
            return self.over(&profile.settings, profile.folder).map_err(in_profile);
        }
        let stored = StoredFlags::open(path)?;
        stored.check_repeatable_as(self.options.goal)?;
        let settings = stored.settings(self.given())?;
        self.options.repeated_run = Some(Box::new(stored.run));
        self.over(&settings, stored.working_folder.as_deref()).map_err(in_profile)
    }

    fn over_resumed(self, resumed: &StoredFlags, path: &Path) -> Result<Self> {
        let settings = resumed.settings(self.given())?;
        self.over(&settings, resumed.working_folder.as_deref())
            .map_err(|problem| Error::Input(format!("--resume {}: {problem}", path.display())))
    }

    /// With `settings` for whatever these leave open. Files that they name may lie in `folder`.
    fn over(self, settings: &Settings, folder: Option<&Path>) -> Result<Self, String> {
        let mut arguments = profile::to_arguments(settings, self.given(), folder)?;
        arguments.extend(self.arguments);
        let mut combined = Self::new(self.options.goal, self.command, arguments)?;
        combined.options.repeated_run = self.options.repeated_run;
        Ok(combined)
    }
}

fn first_paragraph(message: &str) -> String {
    let paragraph = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    paragraph.split_whitespace().collect::<Vec<_>>().join(" ")
}
