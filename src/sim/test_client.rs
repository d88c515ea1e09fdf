//! Helpers for testing the simulator over loopback sockets. They speak raw HTTP, because a client library
//! would hide how a response or a connection ends.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde_json::{Value, json};

use super::{Config, Dialect, Simulator};

pub(super) const CHAT: &str = "/v1/chat/completions";
pub(super) const COMPLETIONS: &str = "/v1/completions";
pub(super) const RESPONSES: &str = "/v1/responses";
pub(super) const MESSAGES: &str = "/v1/messages";
pub(super) const EMBEDDINGS: &str = "/v1/embeddings";
pub(super) const RERANK: &str = "/v1/rerank";
pub(super) const CONNECTION_CLOSE: &str = "connection: close\r\n";
pub(super) const TIMEOUT: Duration = Duration::from_secs(20);

/// No delays, and replies of 12 tokens.
pub(super) fn instant(engine: Dialect) -> Config {
    Config { engine, reply_tokens: Some(12), ..Config::preset("instant").unwrap() }
}

/// No delays, replies of 100 tokens, and drafts of 3.
pub(super) fn speculating(engine: Dialect) -> Config {
    let mut config = Config { reply_tokens: Some(100), ..instant(engine) };
    config.speculation.acceptance = vec![0.7, 0.35, 0.15];
    config
}

/// The dialects that have routes for generation.
pub(super) fn generating_dialects() -> impl Iterator<Item = Dialect> {
    Dialect::value_variants().iter().copied().filter(|&engine| engine != Dialect::Tei)
}

pub(super) fn start(config: Config) -> Simulator {
    Simulator::start(config, ([127, 0, 0, 1], 0).into()).unwrap()
}

/// A streaming chat request of 16 prompt tokens, with `extra` fields.
pub(super) fn chat(extra: Value) -> Value {
    streaming(json!({"messages": [{"role": "user", "content": "Hello there"}]}), extra)
}

/// A chat request whose reply goes on until the context is full.
pub(super) fn endless_chat() -> Value {
    chat(json!({"ignore_eos": true}))
}

pub(super) fn completion(prompt: Value, extra: Value) -> Value {
    streaming(json!({"prompt": prompt}), extra)
}

fn streaming(mut body: Value, extra: Value) -> Value {
    body["stream"] = json!(true);
    body["stream_options"] = json!({"include_usage": true});
    body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    body
}

/// A file under `tests/captures`.
pub(super) fn capture_text(path: &str) -> String {
    let path = format!("{}/tests/captures/{path}", env!("CARGO_MANIFEST_DIR"));
    fs::read_to_string(&path).expect(&path)
}

pub(super) fn captured_request(capture: &str) -> Value {
    serde_json::from_str(&capture_text(&format!("{capture}.request.json"))).unwrap()
}

impl Simulator {
    pub(super) fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    /// Each line of `headers` must end with CRLF.
    pub(super) fn send_raw(&self, method: &str, path: &str, headers: &str, body: &str) -> TcpStream {
        let mut socket = self.connect();
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nhost: sim\r\n{headers}content-length: {length}\r\n\r\n{body}"
        );
        socket.write_all(request.as_bytes()).unwrap();
        socket
    }

    pub(super) fn send(&self, path: &str, body: &Value) -> TcpStream {
        self.send_raw("POST", path, CONNECTION_CLOSE, &body.to_string())
    }

    pub(super) fn post(&self, path: &str, body: &Value) -> RawResponse {
        RawResponse::read(self.send(path, body))
    }

    pub(super) fn get(&self, path: &str) -> RawResponse {
        RawResponse::read(self.send_raw("GET", path, CONNECTION_CLOSE, ""))
    }

    pub(super) fn truth(&self) -> Value {
        self.get("/truth").json()
    }

    pub(super) fn reset_truth(&self) {
        RawResponse::read(self.send_raw("DELETE", "/truth", CONNECTION_CLOSE, ""));
    }

    /// Polls `/truth` until its `key` has this value.
    pub(super) fn wait_for(&self, key: &str, value: u64) {
        let started = Instant::now();
        while self.truth()[key] != value {
            assert!(started.elapsed() < TIMEOUT, "{key} never became {value}: {}", self.truth());
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Everything that was received until the connection closed or a read failed.
#[derive(Debug)]
pub(super) struct RawResponse {
    /// 0 if no response arrived.
    pub(super) status: u16,
    pub(super) head: String,
    pub(super) body: String,
    /// False if a chunked body lacks its last chunk.
    pub(super) is_complete: bool,
    pub(super) error: Option<io::ErrorKind>,
}

impl RawResponse {
    pub(super) fn read(mut socket: TcpStream) -> Self {
        let mut bytes = Vec::new();
        let error = socket.read_to_end(&mut bytes).err().map(|error| error.kind());
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_default();
        let chunked = head.contains("transfer-encoding: chunked");
        Self {
            status: status_of(head),
            head: head.to_owned(),
            // Events hold no carriage return, so the lines alternate between a chunk's size and its data.
            body: if chunked { body.split("\r\n").skip(1).step_by(2).collect() } else { body.to_owned() },
            is_complete: !chunked || body.ends_with("\r\n0\r\n\r\n"),
            error,
        }
    }

    /// A real server's response, which is stored with its chunks joined.
    pub(super) fn captured(capture: &str) -> Self {
        let text = capture_text(&format!("{capture}.http"));
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self {
            status: status_of(head),
            head: head.to_owned(),
            body: body.to_owned(),
            is_complete: true,
            error: None,
        }
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub(super) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub(super) fn ends_with_done(&self) -> bool {
        self.body.ends_with("data: [DONE]\n\n")
    }

    pub(super) fn events(&self) -> Vec<Value> {
        let data = self.body.split_terminator("\n\n").map(|event| event.split_once("data: ").unwrap().1);
        data.filter(|data| *data != "[DONE]").map(|data| serde_json::from_str(data).expect(data)).collect()
    }

    /// The values at `pointer`, from the events that have one.
    pub(super) fn all(&self, pointer: &str) -> Vec<Value> {
        self.events()
            .iter()
            .filter_map(|event| event.pointer(pointer))
            .filter(|value| !value.is_null())
            .cloned()
            .collect()
    }

    pub(super) fn last(&self, pointer: &str) -> Value {
        self.all(pointer).pop().unwrap_or_default()
    }

    /// The text under `key` in the chat deltas, joined.
    pub(super) fn delta_text(&self, key: &str) -> String {
        self.all(&format!("/choices/0/delta/{key}")).iter().filter_map(Value::as_str).collect()
    }

    /// The words in each event of a completions stream that has any.
    pub(super) fn words_per_chunk(&self) -> Vec<usize> {
        self.all("/choices/0/text")
            .iter()
            .map(|text| word_count(text.as_str().unwrap()))
            .filter(|&count| count > 0)
            .collect()
    }
}

fn status_of(head: &str) -> u16 {
    head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap())
}

pub(super) fn integer(object: &Value, key: &str) -> u64 {
    object[key].as_u64().unwrap()
}

pub(super) fn word_count(text: &str) -> usize {
    text.split_whitespace().count()
}
