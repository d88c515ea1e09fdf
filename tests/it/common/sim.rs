//! The standalone simulator.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::Value;

use super::{Process, Signal, binary};

/// The body of a plain GET.
pub fn http_get(url: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// The simulator in a process of its own, which is killed on drop.
pub struct Sim {
    pub url: String,
    process: Process,
}

impl Sim {
    /// On a free port, unless the flags name one.
    pub fn start(flags: &str) -> Self {
        let port = if flags.contains("--port") { "" } else { "--port 0" };
        let mut command = binary(&format!("sim {port} {flags}"));
        let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let stdout = BufReader::new(process.0.stdout.take().unwrap());
        let url = stdout.lines().next().expect("the simulator starts").unwrap();
        Self { url, process }
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// The simulator's own record of what it served.
    pub fn truth(&self) -> Value {
        serde_json::from_str(&http_get(&self.url, "/truth")).unwrap()
    }
}
