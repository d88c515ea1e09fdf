//! Starts the binary, and checks what it printed and wrote.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::packing::{self, Files};
use super::{Signal, array, assert_contains, json_lines, string, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_bench-serving");

/// A child that does not outlive its test.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The arguments are split at whitespace. Add any that contain it with `Command::arg`.
pub fn binary(arguments: &str) -> Command {
    with_arguments(Command::new(BINARY), arguments)
}

/// The binary under a shell's `ulimit`, with a limit such as `-n 64`.
pub fn binary_with_ulimit(limit: &str, arguments: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#), BINARY]);
    with_arguments(shell, arguments)
}

fn with_arguments(mut command: Command, arguments: &str) -> Command {
    command.args(arguments.split_whitespace()).stdin(Stdio::null());
    // A test must neither send the developer's key nor write to the summary of the CI job.
    command.env_remove("OPENAI_API_KEY").env_remove("GITHUB_STEP_SUMMARY");
    command.env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").env("HF_HUB_OFFLINE", "0");
    command
}

/// `bench-serving run` against `url`, with JSON output.
pub fn run_command(url: &str, flags: &str) -> Command {
    binary(&format!("run --base-url {url} --format json {flags}"))
}

/// Starts it in a new scratch folder, with its output in the files `stdout` and `stderr` there.
pub fn start(mut command: Command) -> Running {
    let folder = tempfile::tempdir().unwrap();
    let file = |name| File::create(folder.path().join(name)).unwrap();
    let child =
        command.current_dir(folder.path()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
    Running { process: Process(child), folder }
}

pub fn execute(arguments: &str) -> Run {
    start(binary(arguments)).finish()
}

/// With `path` as the last argument.
pub fn execute_on(arguments: &str, path: &Path) -> Run {
    let mut command = binary(arguments);
    command.arg(path);
    start(command).finish()
}

/// Executes [`run_command`].
pub fn run(url: &str, flags: &str) -> Run {
    start(run_command(url, flags)).finish()
}

/// What is in the folder's `results`, less hidden files.
pub fn results_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.join("results")).into_iter().flatten();
    let visible =
        entries.map(Result::unwrap).filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    visible.map(|entry| entry.path()).collect()
}

pub fn archive_in(folder: &Path) -> Option<PathBuf> {
    results_in(folder).into_iter().find(|path| path.extension().is_some_and(|end| end == "gz"))
}

pub struct Running {
    pub process: Process,
    pub folder: TempDir,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Waits until a measured request of that point is on disk, and returns the unfinished run's folder.
    pub fn wait_for_record_of(&self, point: &str) -> PathBuf {
        let wanted = format!(r#""point":"{point}","attempt":1,"phase":"measured""#);
        let has_it = |run: &PathBuf| {
            fs::read_to_string(run.join("requests.jsonl")).is_ok_and(|all| all.contains(&wanted))
        };
        wait_until(&format!("{point} has a record"), || results_in(self.folder.path()).iter().any(has_it));
        results_in(self.folder.path()).into_iter().find(has_it).unwrap()
    }

    pub fn finish(mut self) -> Run {
        wait_until("the run has ended", || self.process.has_exited());
        let read = |name| fs::read_to_string(self.folder.path().join(name)).unwrap();
        let code = self.process.0.wait().unwrap().code();
        Run { code, stdout: read("stdout"), stderr: read("stderr"), folder: self.folder }
    }
}

/// A command that has ended. Its scratch folder is deleted on drop.
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub folder: TempDir,
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn stderr_has(self, words: &str) -> Self {
        assert_contains(&self.stderr, words);
        self
    }

    /// Any run of whitespace counts as one space, since the output is wrapped and aligned.
    #[track_caller]
    pub fn stdout_has(self, words: &str) -> Self {
        let unwrapped = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(unwrapped.contains(words), "no {words:?} in: {}", self.stdout);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {}", self.stderr))
    }

    #[track_caller]
    pub fn points(&self) -> Vec<Value> {
        array(&self.json()["points"]).to_vec()
    }

    #[track_caller]
    pub fn first_point(&self) -> Value {
        self.points().remove(0)
    }

    pub fn results(&self) -> Vec<PathBuf> {
        results_in(self.folder.path())
    }

    /// The archive in this command's own `results`.
    pub fn archive(&self) -> PathBuf {
        archive_in(self.folder.path()).expect("an archive")
    }

    /// The archive that the JSON output names, for a run that was sealed elsewhere.
    pub fn printed_archive(&self) -> PathBuf {
        string(&self.json()["archive"]["path"]).into()
    }

    /// The archive's files, in order.
    pub fn files(&self) -> Files {
        packing::unpack(&self.archive())
    }

    pub fn file(&self, name: &str) -> String {
        packing::contents_of(&self.files(), name).to_owned()
    }

    /// The records of one phase, in the order of sending.
    pub fn records(&self, phase: &str) -> Vec<Value> {
        let mut all = json_lines(&self.file("requests.jsonl"));
        all.retain(|record| record["phase"] == phase);
        all.sort_by_key(|record| record["sent_us"].as_u64());
        all
    }
}
