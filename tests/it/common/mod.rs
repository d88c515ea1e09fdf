//! Runs the binary in a scratch folder, against the simulator or a scripted server.

pub mod mock;
pub mod packing;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// Far longer than any test needs; it turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A child that does not outlive its test.
pub struct Process(pub Child);

impl Process {
    fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn binary(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bench-serving"));
    command.args(arguments.split_whitespace()).env_remove("OPENAI_API_KEY").stdin(Stdio::null());
    command
}

pub struct Running {
    pub process: Process,
    pub folder: TempDir,
}

pub fn start(mut command: Command) -> Running {
    let folder = tempfile::tempdir().unwrap();
    let file = |name| File::create(folder.path().join(name)).unwrap();
    let child =
        command.current_dir(folder.path()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
    Running { process: Process(child), folder }
}

impl Running {
    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    /// Waits until a record of that point's measurement is on disk, and returns the run's folder.
    pub fn wait_for_record_of(&self, point: &str) -> PathBuf {
        let wanted = format!(r#""point":"{point}","attempt":1,"phase":"measured""#);
        let has_it = |run: &PathBuf| {
            std::fs::read_to_string(run.join("requests.jsonl")).is_ok_and(|all| all.contains(&wanted))
        };
        wait_until(&format!("{point} has a record"), || results_in(self.folder.path()).iter().any(has_it));
        results_in(self.folder.path()).into_iter().find(has_it).unwrap()
    }

    pub fn finish(mut self) -> Run {
        wait_until("the run has ended", || self.process.0.try_wait().unwrap().is_some());
        let read = |name| std::fs::read_to_string(self.folder.path().join(name)).unwrap();
        let code = self.process.0.wait().unwrap().code();
        Run { code, stdout: read("stdout"), stderr: read("stderr"), folder: self.folder }
    }
}

/// What `ls` shows.
pub fn results_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder.join("results")).into_iter().flatten();
    let shown =
        entries.map(Result::unwrap).filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    shown.map(|entry| entry.path()).collect()
}

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub folder: TempDir,
}

pub fn execute(arguments: &str) -> Run {
    start(binary(arguments)).finish()
}

/// A command with a path after its other arguments.
pub fn on(arguments: &str, path: &Path) -> Run {
    let mut command = binary(arguments);
    command.arg(path);
    start(command).finish()
}

pub fn run_command(url: &str, flags: &str) -> Command {
    binary(&format!("run --base-url {url} --format json {flags}"))
}

/// `run` against `url`, with JSON output.
pub fn run(url: &str, flags: &str) -> Run {
    start(run_command(url, flags)).finish()
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn shows(self, words: &str) -> Self {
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
        self.json()["points"].as_array().unwrap().clone()
    }

    pub fn results(&self) -> Vec<PathBuf> {
        results_in(self.folder.path())
    }

    pub fn archive(&self) -> PathBuf {
        self.results()
            .into_iter()
            .find(|path| path.extension().is_some_and(|end| end == "gz"))
            .expect("an archive")
    }

    /// The archive's files, in order.
    pub fn files(&self) -> Vec<(String, String)> {
        packing::unpack(&self.archive())
    }

    pub fn file(&self, name: &str) -> String {
        self.files().into_iter().find(|file| file.0 == name).unwrap().1
    }

    /// The records of one phase, in the order of sending.
    pub fn records(&self, phase: &str) -> Vec<Value> {
        let mut all: Vec<Value> =
            self.file("requests.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        all.retain(|record| record["phase"] == phase);
        all.sort_by_key(|record| record["sent_us"].as_u64());
        all
    }
}

/// The codes of a summary's or a point's findings of one severity.
pub fn findings(of: &Value, severity: &str) -> Vec<String> {
    let chosen = of["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == severity);
    chosen.map(|finding| finding["code"].as_str().unwrap().to_owned()).collect()
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

/// The body of a plain GET.
pub fn get(url: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// The simulator in a process of its own.
pub struct Sim {
    pub url: String,
    process: Process,
}

impl Sim {
    pub fn start(flags: &str) -> Self {
        let port = if flags.contains("--port") { "" } else { "--port 0" };
        let mut child = binary(&format!("sim {port} {flags}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let url = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .expect("the simulator starts")
            .unwrap();
        Self { url, process: Process(child) }
    }

    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    pub fn truth(&self) -> Value {
        serde_json::from_str(&get(&self.url, "/truth")).unwrap()
    }
}
