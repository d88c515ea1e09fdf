//! A simulated LLM server that records its own true timings.
//!
//! The client is checked against it, so it shares no parsing, tokenizing or statistics with the client.

mod api_error;
mod arithmetic;
mod batch;
mod cache;
#[cfg(test)]
mod capture_tests;
mod config;
mod connection;
mod conversation;
mod discovery;
mod engine;
mod events;
mod fault;
mod generation;
mod hash;
mod iterations;
mod json;
mod log;
mod lru;
mod metrics;
mod parser;
mod pooling;
mod reply;
mod request;
mod routes;
mod schema;
mod speculation;
mod state;
mod tei;
#[cfg(test)]
mod test_client;
mod tokenizer;
#[cfg(test)]
mod tool_tests;
mod truth;
mod vocabulary;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use axum::serve::Listener as _;
use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;

pub(crate) use config::{Config, Slowdown, preset_names};
pub(crate) use engine::Dialect;
pub(crate) use fault::InjectedFault;
pub(crate) use log::ServerLog;
pub(crate) use reply::HarmonyCase;
pub(crate) use speculation::Speculation;

use connection::{CloseHandle, LimitedListener};
use state::SimState;

/// Every response carries this header, so that no run against the simulator can pass for a real one.
pub(crate) const SIMULATED_HEADER: &str = "x-bench-serving-simulated";

/// The threads that read long prompts. They are few, to leave the cores to the streams and to the client.
const PARSER_THREADS: usize = 2;

/// A running server. Dropping it stops it and closes its connections.
#[derive(Debug)]
pub(crate) struct Simulator {
    address: SocketAddr,
    /// `None` only during drop.
    thread: Option<ServerThread>,
}

#[derive(Debug)]
struct ServerThread {
    /// Dropping this ends the thread.
    shutdown: oneshot::Sender<()>,
    handle: JoinHandle<()>,
}

impl Simulator {
    /// Serves on a thread and a runtime of its own, so that a busy caller cannot delay a token.
    pub(crate) fn start(config: Config, address: SocketAddr) -> io::Result<Self> {
        let (bound_sender, bound_receiver) = mpsc::channel();
        let (shutdown, shutdown_receiver) = oneshot::channel();
        let handle = thread::Builder::new()
            .name("simulator".to_owned())
            .spawn(move || serve(config, address, &bound_sender, shutdown_receiver))?;
        let address = bound_receiver.recv().map_err(io::Error::other)??;
        Ok(Self { address, thread: Some(ServerThread { shutdown, handle }) })
    }

    /// The base URL for a client on this machine.
    pub(crate) fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        format!("http://{address}")
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            drop(thread.shutdown);
            let _ = thread.handle.join();
        }
    }
}

/// Sends the bound address, or the error from binding, to `bound`. Then serves until `shutdown`.
fn serve(
    config: Config,
    address: SocketAddr,
    bound: &mpsc::Sender<io::Result<SocketAddr>>,
    shutdown: oneshot::Receiver<()>,
) {
    let state = Arc::new(SimState::new(config));
    let (runtime, listener) = match listen(&state, address) {
        Ok(listening) => listening,
        Err(error) => {
            let _ = bound.send(Err(error));
            return;
        }
    };
    let _ = bound.send(listener.local_addr());
    let service = routes::router(state).into_make_service_with_connect_info::<CloseHandle>();
    runtime.spawn(axum::serve(listener, service).into_future());
    let _ = runtime.block_on(shutdown);
}

fn listen(state: &Arc<SimState>, address: SocketAddr) -> io::Result<(Runtime, LimitedListener)> {
    let runtime =
        runtime::Builder::new_current_thread().max_blocking_threads(PARSER_THREADS).enable_all().build()?;
    let listener = runtime.block_on(async { LimitedListener::bind(Arc::clone(state), address) })?;
    Ok((runtime, listener))
}

#[cfg(test)]
mod tests {
    use super::test_client::*;
    use super::*;

    #[test]
    fn dropping_the_simulator_ends_its_streams() {
        let simulator = start(Config { step_ms: 1e6, ..instant(Dialect::Vllm) });
        let socket = simulator.send(CHAT, &endless_chat());
        simulator.wait_for("output_tokens", 1);
        drop(simulator);
        let response = RawResponse::read(socket);
        assert!(!response.is_complete, "{response:?}");
        assert_eq!(response.error, None, "{response:?}");
    }

    #[test]
    fn a_port_in_use_is_an_error() {
        let first = start(Config::default());
        let error = Simulator::start(Config::default(), first.address).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
    }
}
