//! Real sockets on loopback, against servers that are scripted byte by byte.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::PrivateKeyDer;
use tokio_util::sync::CancellationToken;

use super::WRITE_PIECE_BYTES;
use super::arrival::STEP_US;
use crate::base::clock::Clock;
use crate::base::runtime;
use crate::client::{
    Access, AccessOptions, Connection, Connector, Exchange, ExchangeOutcome, FailureKind, RequestLimits,
    StreamProgress,
};
use crate::model::record::TimeSource;

const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\" word\"}}]}\n\n";
const ENDING: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";
const HELD_BACK: Duration = Duration::from_millis(100);

trait Socket: Read + Write {}
impl<T: Read + Write> Socket for T {}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

fn whole_reply() -> String {
    [HEAD.to_owned(), chunk(TOKEN), chunk(ENDING), chunk("")].concat()
}

fn write(socket: &mut dyn Socket, text: &str) {
    socket.write_all(text.as_bytes()).unwrap();
    socket.flush().unwrap();
}

/// Its head and its body.
fn read_request(socket: &mut dyn Socket) -> (String, Vec<u8>) {
    // Unbuffered, since a tunnel's bytes may follow.
    let mut reader = BufReader::with_capacity(1, &mut *socket);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(reader.read_line(&mut head).unwrap(), 0);
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    socket.read_exact(&mut body).unwrap();
    (head, body)
}

/// Serves one connection, and gives the address.
fn serve(script: impl FnOnce(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (socket, _) = listener.accept().unwrap();
        socket.set_nodelay(true).unwrap();
        script(socket);
    });
    address
}

fn with_tls(socket: TcpStream) -> Box<dyn Socket> {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
    let config =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)
            .unwrap();
    Box::new(rustls::StreamOwned::new(rustls::ServerConnection::new(Arc::new(config)).unwrap(), socket))
}

fn connection(url: &str, proxy: &str, clock: Clock) -> Connection {
    let options =
        AccessOptions { insecure: true, api_key: Some("sk-server".into()), ..AccessOptions::default() };
    let proxies = Matcher::builder().all(proxy.to_owned()).build();
    let connector = Connector::with_proxies(Access::new(url, &options).unwrap(), &proxies, clock).unwrap();
    // Linux takes a moment to begin stamping packets, which a run spends on its pre-flight check.
    std::thread::sleep(Duration::from_millis(100));
    connector.connection().unwrap()
}

async fn exchange(connection: &Connection, body: Vec<u8>) -> Exchange {
    let limits =
        RequestLimits { request_us: 30_000_000, idle_us: 30_000_000, cut_at_us: None, silence_fails: false };
    let request = connection.generation_request(body.into());
    connection
        .exchange(request, limits, &StreamProgress::default(), &CancellationToken::new(), None::<()>)
        .await
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    runtime::single_threaded().unwrap().block_on(future)
}

/// The reader's thread is blocked from before the server writes its tokens until well after the last.
/// Gives the exchange, and the times just before and after that last write.
fn with_reader_held_back(is_tls: bool, tokens: usize, clock_step_us: i64) -> (Exchange, [u64; 2]) {
    STEP_US.set(0);
    let clock = Clock::start();
    let (has_request, request_came) = tokio::sync::oneshot::channel();
    let (is_blocked, reader_blocked) = mpsc::channel();
    let (has_written, written) = mpsc::channel();
    let address = serve(move |socket| {
        let mut socket = if is_tls { with_tls(socket) } else { Box::new(socket) };
        read_request(&mut socket);
        has_request.send(()).unwrap();
        reader_blocked.recv().unwrap();
        write(&mut socket, HEAD);
        for _ in 1..tokens {
            write(&mut socket, &chunk(TOKEN));
            std::thread::sleep(Duration::from_millis(5));
        }
        let before_us = clock.now_us();
        write(&mut socket, &[chunk(TOKEN), chunk(ENDING), chunk("")].concat());
        has_written.send([before_us, clock.now_us()]).unwrap();
        let _ = io::copy(&mut socket, &mut io::sink());
    });
    let connection = connection(&format!("{}://{address}", if is_tls { "https" } else { "http" }), "", clock);
    let block_thread = async {
        request_came.await.unwrap();
        is_blocked.send(()).unwrap();
        let written_us = written.recv().unwrap();
        std::thread::sleep(HELD_BACK);
        STEP_US.set(clock_step_us);
        written_us
    };
    block_on(async { tokio::join!(exchange(&connection, b"{}".into()), block_thread) })
}

#[test]
fn a_chunk_that_is_read_late_has_its_time_of_arrival() {
    for is_tls in [false, true] {
        let (exchange, [before_us, after_us]) = with_reader_held_back(is_tls, 1, 0);
        assert_eq!(exchange.outcome, ExchangeOutcome::Ok);
        assert_eq!(exchange.time_source, Some(TimeSource::Kernel));
        // A read's time would be at least `HELD_BACK` after the write.
        let written_us = before_us - 50..after_us + HELD_BACK.as_micros() as u64 / 2;
        assert!(written_us.contains(&exchange.reply.chunks[0].at_us), "{written_us:?} {exchange:?}");
        assert_eq!(exchange.end_us, exchange.reply.chunks[0].at_us);
    }
}

#[test]
fn after_a_step_of_the_wall_clock_a_chunk_has_the_time_of_its_read_and_says_so() {
    for step_us in [20_000, -20_000, 3_600_000_000] {
        let (exchange, [_, after_us]) = with_reader_held_back(false, 1, step_us);
        assert_eq!(exchange.time_source, Some(TimeSource::Clock));
        assert!(exchange.reply.chunks[0].at_us >= after_us + HELD_BACK.as_micros() as u64);
    }
}

#[test]
fn a_connection_that_closed_unseen_by_the_event_loop_is_not_reused() {
    let (close, told_to_close) = mpsc::channel();
    let (has_closed, closed) = mpsc::channel();
    let address = serve(move |mut socket| {
        read_request(&mut socket);
        write(&mut socket, &whole_reply());
        told_to_close.recv().unwrap();
        drop(socket);
        has_closed.send(()).unwrap();
    });
    let connection = connection(&format!("http://{address}"), "", Clock::start());
    block_on(async {
        assert_eq!(exchange(&connection, b"{}".into()).await.outcome, ExchangeOutcome::Ok);
        connection.keep(connection.take_kept().expect("it is still open")).await;
        close.send(()).unwrap();
        closed.recv().unwrap();
        std::thread::sleep(Duration::from_millis(20));
        assert!(connection.take_kept().is_none());
    });
}

#[test]
fn chunks_that_piled_up_share_the_last_ones_time() {
    for is_tls in [false, true] {
        let (exchange, [before_us, _]) = with_reader_held_back(is_tls, 3, 0);
        let times: Vec<u64> = exchange.reply.chunks.iter().map(|chunk| chunk.at_us).collect();
        assert_eq!(times, [exchange.end_us; 3]);
        assert!(exchange.end_us + 50 >= before_us);
    }
}

#[test]
fn a_large_body_arrives_whole_and_the_thread_does_other_work_between_its_pieces() {
    let body: Vec<u8> = (0..8 * WRITE_PIECE_BYTES).map(|index| (index % 251) as u8).collect();
    for is_tls in [false, true] {
        let expected = body.clone();
        let address = serve(move |socket| {
            let mut socket = if is_tls { with_tls(socket) } else { Box::new(socket) };
            for _ in 0..2 {
                assert!(read_request(&mut socket).1 == expected);
                write(&mut socket, &whole_reply());
            }
        });
        let clock = Clock::start();
        let connection =
            connection(&format!("{}://{address}", if is_tls { "https" } else { "http" }), "", clock);
        let mut polls_us = Vec::new();
        let second = block_on(async {
            exchange(&connection, body.clone()).await;
            let mut second = pin!(exchange(&connection, body.clone()));
            std::future::poll_fn(|context| {
                polls_us.push(clock.now_us());
                second.as_mut().poll(context)
            })
            .await
        });
        assert_eq!((&second.outcome, second.connected_us), (&ExchangeOutcome::Ok, None));
        polls_us.retain(|&at_us| at_us <= second.written_us.unwrap());
        assert!(polls_us.len() >= 8, "{polls_us:?}");
    }
}

#[test]
fn a_proxy_is_sent_the_whole_url_and_its_own_login() {
    let (has_head, head) = mpsc::channel();
    let proxy = serve(move |mut socket| {
        has_head.send(read_request(&mut socket).0).unwrap();
        write(&mut socket, &whole_reply());
    });
    let connection =
        connection("http://127.0.0.1:9/v1?a=b", &format!("http://ann:pw@{proxy}"), Clock::start());
    assert_eq!(block_on(exchange(&connection, b"{}".into())).outcome, ExchangeOutcome::Ok);
    let head = head.recv().unwrap();
    assert!(head.starts_with("POST http://127.0.0.1:9/v1/chat/completions?a=b HTTP/1.1\r\n"), "{head}");
    assert!(
        head.contains("host: 127.0.0.1:9\r\n") && head.contains("proxy-authorization: Basic YW5uOnB3\r\n")
    );
}

#[test]
fn through_a_tunnel_each_side_gets_only_its_own_credentials() {
    let (has_head, heads) = mpsc::channel();
    let proxy = serve(move |mut socket| {
        has_head.send(read_request(&mut socket).0).unwrap();
        write(&mut socket, "HTTP/1.1 200 OK\r\n\r\n");
        let mut server = with_tls(socket);
        has_head.send(read_request(&mut server).0).unwrap();
        write(&mut server, &whole_reply());
    });
    let connection = connection("https://127.0.0.1:9", &format!("http://ann:pw@{proxy}"), Clock::start());
    let exchange = block_on(exchange(&connection, b"{}".into()));
    assert_eq!((exchange.outcome, exchange.time_source), (ExchangeOutcome::Ok, Some(TimeSource::Kernel)));
    let [to_proxy, to_server] = [heads.recv().unwrap(), heads.recv().unwrap()];
    assert!(to_proxy.starts_with("CONNECT 127.0.0.1:9 HTTP/1.1\r\n"), "{to_proxy}");
    assert!(to_proxy.contains("YW5uOnB3") && !to_proxy.contains("sk-server"));
    assert!(to_server.starts_with("POST /v1/chat/completions HTTP/1.1\r\n"), "{to_server}");
    assert!(to_server.contains("sk-server") && !to_server.contains("YW5uOnB3"));
}

#[test]
fn a_proxy_that_refuses_the_tunnel_is_a_failure_to_connect() {
    let proxy = serve(|mut socket| {
        read_request(&mut socket);
        write(&mut socket, "HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    });
    let connection = connection("https://127.0.0.1:9", &format!("http://{proxy}"), Clock::start());
    let ExchangeOutcome::Failed(error) = block_on(exchange(&connection, b"{}".into())).outcome else {
        panic!()
    };
    assert_eq!(error.kind, FailureKind::Connect);
    assert!(error.message.contains("proxy authorization required"), "{}", error.message);
}
