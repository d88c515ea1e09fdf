//! A simulated LLM server that knows its own true timings.
//!
//! It is the yardstick for the client, so it shares no parsing, tokenizing or statistics with it.

mod batch;
mod cache;
mod config;
mod connection;
mod discovery;
mod engine;
mod fault;
mod generation;
mod hash;
mod iterations;
mod metrics;
mod refusal;
mod reply;
mod request;
mod routes;
mod server;
mod speculation;
mod sums;
#[cfg(test)]
mod tests;
mod tokenizer;
mod truth;
mod wire;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;

pub(crate) use config::{Config, Slide, preset_names};
pub(crate) use engine::Engine;
pub(crate) use fault::Fault;
pub(crate) use speculation::Speculation;

use connection::{Hangup, Listener};
use server::Server;

/// Every response carries it.
pub(crate) const SIMULATED_HEADER: &str = "x-bench-serving-simulated";

/// A running server. Dropping it stops it and closes its connections.
#[derive(Debug)]
pub(crate) struct Simulator {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Simulator {
    /// Serves on a thread and a runtime of its own, so that a busy caller cannot delay a token.
    pub(crate) fn start(config: Config, address: SocketAddr) -> io::Result<Self> {
        let (report, bound) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("simulator".to_owned()).spawn(move || {
            let server = Arc::new(Server::new(config));
            match listen(&server, address) {
                Ok((runtime, listener)) => {
                    let _ = report.send(axum::serve::Listener::local_addr(&listener));
                    let service = routes::router(server).into_make_service_with_connect_info::<Hangup>();
                    runtime.spawn(axum::serve(listener, service).into_future());
                    let _ = runtime.block_on(stopped);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let address = bound.recv().map_err(io::Error::other)??;
        Ok(Self { address, running: Some((stop, thread)) })
    }

    /// Where a client on this machine reaches it.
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
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn listen(server: &Arc<Server>, address: SocketAddr) -> io::Result<(Runtime, Listener)> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { Listener::bind(Arc::clone(server), address) })?;
    Ok((runtime, listener))
}
