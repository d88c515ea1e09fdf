//! Starts the real servers: on loopback, on a free port, and with their state in a temporary folder.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::common::*;

pub const OLLAMA_CONTEXT_LENGTH: u64 = 1024;

/// A path among what `scripts/real-server` has installed.
pub fn installed(path: &str) -> PathBuf {
    let home = std::env::var_os("REAL_SERVER_HOME").expect("run these with scripts/real-server test");
    Path::new(&home).join(path)
}

pub struct Server {
    pub url: String,
    pub process: Process,
    folder: TempDir,
}

impl Server {
    /// llama-server with SmolLM2, and four slots of 2,048 tokens unless the flags say otherwise.
    pub fn llama(flags: &str) -> Self {
        Self::from_script("serve", flags)
    }

    /// The same with the scripted Harmony model.
    pub fn scripted_llama(flags: &str) -> Self {
        Self::from_script("harmony", flags)
    }

    /// `embeddings` and `rerank` each have their own model.
    pub fn from_script(subcommand: &str, flags: &str) -> Self {
        Self::start(|port, _| {
            let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/real-server"));
            command.env("REAL_SERVER_HOME", installed(""));
            command.args([subcommand, "--port", &port.to_string()]).args(flags.split_whitespace());
            command
        })
    }

    /// Ollama with SmolLM2.
    pub fn ollama() -> Self {
        let model = installed("smollm2-135m-q8_0.gguf");
        let modelfile = temp_file(format!("FROM {}\nPARAMETER num_thread 1\n", model.display()));
        Self::ollama_with("smollm2", modelfile.path())
    }

    /// Ollama with the scripted Harmony model.
    pub fn scripted_ollama() -> Self {
        Self::ollama_with("gpt-oss-scripted", &installed("scripted/Modelfile"))
    }

    fn ollama_with(model: &str, modelfile: &Path) -> Self {
        let ollama = |url: &str, home: &Path| {
            let mut command = Command::new(installed("ollama/bin/ollama"));
            // The developer's own OLLAMA_MODELS and the like must not apply.
            command.env_clear().env("HOME", home).env("OLLAMA_HOST", url).env("OLLAMA_NO_CLOUD", "1");
            command.env("OLLAMA_CONTEXT_LENGTH", OLLAMA_CONTEXT_LENGTH.to_string());
            command
        };
        let server = Self::start(|port, folder| {
            let mut command = ollama(&url_of(port), folder);
            command.arg("serve");
            command
        });
        let mut create = ollama(&server.url, server.folder.path());
        create.args(["create", model, "--file"]).arg(modelfile);
        start(create).finish().exits(0);
        server
    }

    /// nginx in front of this server, with its defaults but for the `directives`.
    pub fn behind_nginx(&self, directives: &str) -> Self {
        Self::start(|port, folder| {
            let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|module| format!("{module}_temp_path {module};"))
                .concat();
            let location = format!("location / {{ proxy_pass {}; {directives} }}", self.url);
            let config = format!(
                "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
                 http {{ access_log off; {temp_paths} server {{ listen 127.0.0.1:{port}; {location} }} }}"
            );
            fs::write(folder.join("nginx.conf"), config).unwrap();
            let mut command = Command::new("nginx");
            command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
            command
        })
    }

    /// Returns once the port is open, which may be before the model is loaded.
    fn start(command_for: impl FnOnce(u16, &Path) -> Command) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let mut command = command_for(port, folder.path());
        let log = File::create(folder.path().join("log")).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let mut server = Self { url: url_of(port), process: Process(child), folder };
        wait_until("the server listens", || {
            assert!(!server.process.has_exited(), "{command:?} ended: {}", server.log());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        server
    }

    pub fn run(&self, flags: &str) -> Run {
        run(&self.url, &format!("--wait-ready 1m {flags}"))
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into_owned()
    }
}

impl Drop for Server {
    /// Ollama's model runs in a child process, which `Process`'s SIGKILL would leave behind.
    fn drop(&mut self) {
        if self.process.has_exited() {
            return;
        }
        self.process.signal(Signal::TERM);
        for _ in 0..1000 {
            if self.process.has_exited() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

fn url_of(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}
