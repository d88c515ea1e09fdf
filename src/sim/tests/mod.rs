//! Tests over real loopback sockets, with a client too plain to hide anything.

mod dialects;
mod faults;
mod metrics;
mod model;
mod speculation;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Config, Engine, Fault, Simulator};

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";
const PATIENCE: Duration = Duration::from_secs(20);

fn instant(engine: Engine) -> Config {
    Config { engine, reply_tokens: Some(12), ..Config::preset("instant").unwrap() }
}

fn speculating(engine: Engine) -> Config {
    let mut config = Config { reply_tokens: Some(100), ..instant(engine) };
    config.speculation.acceptance = vec![0.7, 0.35, 0.15];
    config
}

fn start(config: Config) -> Simulator {
    Simulator::start(config, ([127, 0, 0, 1], 0).into()).unwrap()
}

/// A streaming chat request of 16 prompt tokens, with `extra` fields.
fn chat(extra: Value) -> Value {
    streaming(json!({"messages": [{"role": "user", "content": "Hello there"}]}), extra)
}

fn completion(prompt: Value, extra: Value) -> Value {
    streaming(json!({"prompt": prompt}), extra)
}

fn streaming(mut body: Value, extra: Value) -> Value {
    body["stream"] = json!(true);
    body["stream_options"] = json!({"include_usage": true});
    body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    body
}

impl Simulator {
    fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    fn send_with(&self, method: &str, path: &str, headers: &str, body: &str) -> TcpStream {
        let mut socket = self.connect();
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nhost: sim\r\n{headers}content-length: {length}\r\n\r\n{body}"
        );
        socket.write_all(request.as_bytes()).unwrap();
        socket
    }

    fn send(&self, path: &str, body: &Value) -> TcpStream {
        self.send_with("POST", path, "connection: close\r\n", &body.to_string())
    }

    fn post(&self, path: &str, body: &Value) -> Answer {
        Answer::read(self.send(path, body))
    }

    fn get(&self, path: &str) -> Answer {
        Answer::read(self.send_with("GET", path, "connection: close\r\n", ""))
    }

    fn truth(&self) -> Value {
        self.get("/truth").json()
    }

    fn wait_for(&self, count: &str, value: u64) {
        let started = Instant::now();
        while self.truth()[count] != value {
            assert!(started.elapsed() < PATIENCE, "{count} never became {value}: {}", self.truth());
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// All that came before the server closed the connection.
#[derive(Debug)]
struct Answer {
    status: u16,
    head: String,
    body: String,
    /// False if a chunked body lacks its last chunk.
    whole: bool,
    error: Option<io::ErrorKind>,
}

impl Answer {
    fn read(mut socket: TcpStream) -> Self {
        let mut bytes = Vec::new();
        let error = socket.read_to_end(&mut bytes).err().map(|error| error.kind());
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_default();
        let chunked = head.contains("transfer-encoding: chunked");
        Self {
            status: head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap()),
            head: head.to_owned(),
            // Events hold no carriage return, so sizes and data alternate.
            body: if chunked { body.split("\r\n").skip(1).step_by(2).collect() } else { body.to_owned() },
            whole: !chunked || body.ends_with("\r\n0\r\n\r\n"),
            error,
        }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    fn is_done(&self) -> bool {
        self.body.ends_with("data: [DONE]\n\n")
    }

    fn events(&self) -> Vec<Value> {
        let data = self.body.split_terminator("\n\n").map(|event| event.strip_prefix("data: ").unwrap());
        data.filter(|data| *data != "[DONE]").map(|data| serde_json::from_str(data).expect(data)).collect()
    }

    /// The values at `pointer`, from the events that have one.
    fn all(&self, pointer: &str) -> Vec<Value> {
        self.events()
            .iter()
            .filter_map(|event| event.pointer(pointer))
            .filter(|value| !value.is_null())
            .cloned()
            .collect()
    }

    fn last(&self, pointer: &str) -> Value {
        self.all(pointer).pop().unwrap_or_default()
    }

    fn text(&self, key: &str) -> String {
        self.all(&format!("/choices/0/delta/{key}")).iter().filter_map(Value::as_str).collect()
    }

    fn words_per_chunk(&self) -> Vec<usize> {
        self.all("/choices/0/text")
            .iter()
            .map(|text| words(text.as_str().unwrap()))
            .filter(|&n| n > 0)
            .collect()
    }
}

fn words(text: &str) -> usize {
    text.split_whitespace().count()
}
