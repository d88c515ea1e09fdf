//! `dataset inspect` and `dataset fetch`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum};

use super::console;
use super::exit::Exit;
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::text::printable;
use crate::dataset::hub::Hub;
use crate::dataset::tokenizer::LocalTokenizer;
use crate::dataset::{DatasetFormat, DatasetSource, RowOptions, inspect};
use crate::flags::values;
use crate::protocol::Protocol;
use crate::render::{self, OutputFormat};

const SHAREGPT: HubFile = HubFile {
    repo_path: "datasets/anon8231489123/ShareGPT_Vicuna_unfiltered",
    revision: "192ab2185289094fc556ec8ce5ce1e8e587154ca",
    file: "ShareGPT_V3_unfiltered_cleaned_split.json",
    sha256: "35f0e213ce091ed9b9af2a1f0755e9d39f9ccec34ab281cd4ca60d70f6479ba4",
};

#[derive(Debug, Subcommand)]
pub(super) enum DatasetCommand {
    /// Show a file's layout, its prompts' lengths, and the rows and fields that would not be sent
    Inspect(InspectArgs),
    /// Download a public dataset at a pinned revision, and check it
    Fetch(FetchArgs),
}

#[derive(Debug, Args)]
pub(super) struct InspectArgs {
    /// ShareGPT, OpenAI messages, JSON, CSV or Parquet with a prompt column, or one prompt a line; or hf:OWNER/NAME
    file: PathBuf,
    /// How to write the result
    #[arg(long, value_enum, default_value_t = OutputFormat::Table)]
    format: OutputFormat,
    /// The column or key that holds the prompts, if it is not recognised
    #[arg(long, value_name = "NAME")]
    prompt_column: Option<String>,
    /// Joins a row's fields into its prompt, like '{context}\n\n{question}'
    #[arg(long, value_name = "TEXT", conflicts_with = "prompt_column", value_parser = values::prompt_template)]
    prompt_template: Option<String>,
    /// How to read the file, if it is taken for something else
    #[arg(long, value_name = "FORMAT")]
    dataset_format: Option<DatasetFormat>,
    /// Read the rows as a run on this endpoint would
    #[arg(long, value_enum, default_value_t)]
    endpoint: Protocol,
    /// How many of the first prompts to show
    #[arg(long, value_name = "N", default_value_t = 3)]
    show: usize,
    /// What counts the tokens: a tokenizer.json, its folder, a Hub id or a tiktoken name
    #[arg(long, default_value = "o200k_base")]
    tokenizer: String,
}

#[derive(Debug, Args)]
pub(super) struct FetchArgs {
    /// Which dataset
    #[arg(value_enum, ignore_case = true)]
    name: DatasetName,
    /// The file to write, or a folder for it [default: the published name, in the current folder]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum DatasetName {
    /// ShareGPT_V3_unfiltered_cleaned_split.json, 673 MB
    Sharegpt,
}

/// A file on the Hugging Face Hub.
struct HubFile<'a> {
    repo_path: &'a str,
    revision: &'a str,
    file: &'a str,
    sha256: &'a str,
}

pub(super) fn run(command: DatasetCommand) -> Result<Exit> {
    let output = match command {
        DatasetCommand::Inspect(arguments) => describe(arguments)?,
        DatasetCommand::Fetch(FetchArgs { name: DatasetName::Sharegpt, out }) => {
            format!("{}\n", fetch(&SHAREGPT, out)?.display())
        }
    };
    console::print(&output)?;
    Ok(Exit::Done)
}

fn describe(arguments: InspectArgs) -> Result<String> {
    let tokenizer = LocalTokenizer::load(&arguments.tokenizer)?;
    let source = DatasetSource::find(&arguments.file, &mut |note: &str| console::say(note))?;
    let options = RowOptions {
        format: arguments.dataset_format,
        column: arguments.prompt_column.as_deref(),
        template: arguments.prompt_template.as_deref(),
        task: arguments.endpoint.task(),
        ..RowOptions::NONE
    };
    let inspection = inspect::inspect(&source, options, arguments.show, &arguments.tokenizer, &mut |text| {
        tokenizer.count(text)
    })?;
    Ok(render::render(&inspection, arguments.format))
}

/// Returns where the file is.
fn fetch(published: &HubFile, out: Option<PathBuf>) -> Result<PathBuf> {
    let path = match out {
        Some(out) if out.is_dir() || out.to_string_lossy().ends_with('/') => out.join(published.file),
        Some(out) => out,
        None => published.file.into(),
    };
    if path.exists() {
        check_present(&path, published)?;
        console::say(&format!("{} is already here, with the right checksum", published.file));
    } else {
        console::say(&format!("downloading {}", published.file));
        let HubFile { repo_path, revision, file, sha256 } = published;
        Hub::from_env().download(repo_path, revision, file, &path, Some(sha256))?;
    }
    Ok(path)
}

/// A file with other contents may be the user's own work, so it is never replaced.
fn check_present(path: &Path, published: &HubFile) -> Result<()> {
    let name = printable(&path.to_string_lossy());
    let unreadable = |cause| Error::Input(format!("cannot read {name}: {cause}"));
    if path.is_file() && digest::of_path(path).map_err(unreadable)? == published.sha256 {
        return Ok(());
    }
    Err(Error::Input(format!(
        "{name} exists and does not have the pinned checksum; remove it, or choose another --out"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_present_file_counts_only_with_the_pinned_checksum() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("abc.txt");
        std::fs::write(&path, "abc").unwrap();
        let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert!(check_present(&path, &HubFile { sha256, ..SHAREGPT }).is_ok());
        assert!(check_present(&path, &SHAREGPT).is_err());
    }
}
