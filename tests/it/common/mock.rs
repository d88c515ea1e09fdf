//! A scripted server on a real socket, with a thread for each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// Pre-flight and warm-up requests ask for no more tokens than this, which tells them from measured ones.
const MAX_UNMEASURED_TOKENS: u64 = 8;

#[derive(Clone, Debug)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
    /// Which connection it came on.
    pub connection: usize,
    /// Its place among the measured requests, from 0. `None` for any other request.
    pub number: Option<usize>,
}

impl Request {
    pub fn is_post(&self) -> bool {
        self.head.starts_with("POST")
    }

    pub fn is_get(&self) -> bool {
        self.head.starts_with("GET")
    }

    /// With the query.
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn prompt(&self) -> &str {
        self.body["prompt"].as_str().or(self.body["messages"][0]["content"].as_str()).unwrap_or_default()
    }
}

pub trait Socket: Read + Write + Send {}
impl<T: Read + Write + Send> Socket for T {}

pub struct Responder<'a>(&'a mut dyn Socket);

impl Responder<'_> {
    /// Writes the bytes as they are, without HTTP framing.
    pub fn raw(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.write_all(bytes.as_ref())
    }

    /// A whole response that is not streamed.
    pub fn respond(&mut self, status: u16, body: &str) -> io::Result<()> {
        self.raw(format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
    }

    pub fn begin_stream(&mut self) -> io::Result<()> {
        self.raw("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    }

    pub fn chunk(&mut self, text: &str) -> io::Result<()> {
        self.raw(format!("{:x}\r\n{text}\r\n", text.len()))
    }

    pub fn end_stream(&mut self) -> io::Result<()> {
        self.chunk("")
    }

    pub fn token(&mut self) -> io::Result<()> {
        self.chunk("data: {\"choices\":[{\"delta\":{\"content\":\" word\"}}]}\n\n")
    }

    /// Sends the usage and ends the stream. It counts a prompt's words as its tokens, and adds 7 for a
    /// template.
    pub fn finish(&mut self, request: &Request, tokens: usize) -> io::Result<()> {
        let prompt_tokens = 7 + request.prompt().split_whitespace().count();
        let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": tokens});
        let last = json!({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage});
        self.chunk(&format!("data: {last}\n\ndata: [DONE]\n\n"))?;
        self.end_stream()
    }

    /// A whole reply of this text, which the model ended by itself.
    pub fn say(&mut self, text: &str) -> io::Result<()> {
        let usage = json!({"prompt_tokens": 50, "completion_tokens": 1});
        let event =
            json!({"choices": [{"delta": {"content": text}, "finish_reason": "stop"}], "usage": usage});
        self.begin_stream()?;
        self.chunk(&format!("data: {event}\n\ndata: [DONE]\n\n"))?;
        self.end_stream()
    }

    /// What a healthy server with the one model `a` answers.
    pub fn respond_normally(&mut self, request: &Request) -> io::Result<()> {
        match request.path().split('?').next().unwrap() {
            path if path.ends_with("/v1/models") => self.respond(200, r#"{"data":[{"id":"a"}]}"#),
            path if path.ends_with("/completions") => {
                self.begin_stream()?;
                self.token()?;
                self.finish(request, 1)
            }
            _ => self.respond(404, "{}"),
        }
    }

    /// Sends nothing more until the client disconnects.
    pub fn hang(&mut self) -> io::Result<()> {
        io::copy(self.0, &mut io::sink())?;
        Ok(())
    }
}

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

type Script = dyn Fn(&Request, &mut Responder<'_>) -> io::Result<()> + Send + Sync;

impl Mock {
    /// The script answers every request. An error from it closes the connection.
    pub fn start(
        script: impl Fn(&Request, &mut Responder<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::wrapped(|socket| Box::new(socket), script)
    }

    /// The script answers only the measured requests, and gets each one's [`Request::number`].
    pub fn measuring(
        script: impl Fn(usize, &Request, &mut Responder<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::start(move |request, responder| match request.number {
            Some(number) => script(number, request, responder),
            None => responder.respond_normally(request),
        })
    }

    pub fn healthy() -> Self {
        Self::start(|request, responder| responder.respond_normally(request))
    }

    /// Answers that many measured requests, and hangs on all later ones.
    pub fn hanging_after(answered: usize) -> Self {
        Self::measuring(move |number, request, responder| {
            if number < answered { responder.respond_normally(request) } else { responder.hang() }
        })
    }

    /// `wrap` puts a layer such as TLS around each accepted socket.
    pub fn wrapped(
        wrap: impl Fn(TcpStream) -> Box<dyn Socket> + Send + 'static,
        script: impl Fn(&Request, &mut Responder<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let seen = mock.seen.clone();
        let script = Arc::new(script);
        std::thread::spawn(move || {
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                socket.set_nodelay(true).unwrap();
                let socket = wrap(socket);
                let seen = seen.clone();
                let script = script.clone();
                std::thread::spawn(move || serve(socket, connection, &seen, &*script));
            }
        });
        mock
    }

    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    pub fn measured(&self) -> Vec<Request> {
        self.seen().into_iter().filter(|request| request.number.is_some()).collect()
    }
}

fn serve(
    socket: Box<dyn Socket>,
    connection: usize,
    seen: &Mutex<Vec<Request>>,
    script: &Script,
) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        socket.read_exact(&mut body)?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let mut all = seen.lock().unwrap();
        let number = if body["max_tokens"].as_u64() > Some(MAX_UNMEASURED_TOKENS) {
            Some(all.iter().rev().find_map(|earlier| earlier.number).map_or(0, |last| last + 1))
        } else {
            None
        };
        let request = Request { head, body, connection, number };
        all.push(request.clone());
        drop(all);
        script(&request, &mut Responder(socket.get_mut()))?;
        socket.get_mut().flush()?;
    }
}
