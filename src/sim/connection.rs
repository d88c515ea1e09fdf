//! TCP connections that a reply can reset, or close without warning, which axum has no way to do.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use axum::extract::connect_info::Connected;
use axum::serve::{self, IncomingStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::state::SimState;

/// Thousands of clients may connect at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;

/// Resets new connections while `Config::max_connections` are open.
pub(super) struct LimitedListener {
    socket: TcpListener,
    permits: Arc<Semaphore>,
    state: Arc<SimState>,
}

impl LimitedListener {
    pub(super) fn bind(state: Arc<SimState>, address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let limit = state.config.max_connections.map_or(Semaphore::MAX_PERMITS, |limit| limit as usize);
        Ok(Self { socket: socket.listen(BACKLOG)?, permits: Arc::new(Semaphore::new(limit)), state })
    }
}

impl serve::Listener for LimitedListener {
    type Io = ClosableStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (ClosableStream, SocketAddr) {
        loop {
            let (stream, peer) = serve::Listener::accept(&mut self.socket).await;
            // Errors from socket options are ignored: setting one fails only if the peer has gone already.
            let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else {
                // With zero linger, dropping the stream sends a RST.
                let _ = stream.set_zero_linger();
                self.state.truth().update_totals(|totals| totals.connections_reset += 1);
                continue;
            };
            let _ = stream.set_nodelay(true);
            let connection = ClosableStream {
                stream,
                close_handle: CloseHandle::default(),
                closed: false,
                _permit: permit,
            };
            return (connection, peer);
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

/// Lets a request choose how its connection is closed.
#[derive(Clone, Default)]
pub(super) struct CloseHandle(Arc<CloseFlags>);

#[derive(Default)]
struct CloseFlags {
    reset_on_drop: AtomicBool,
    close_after_flush: AtomicBool,
}

impl CloseHandle {
    /// When the connection is dropped, the peer gets a RST instead of a FIN.
    pub(super) fn reset_on_drop(&self) {
        self.0.reset_on_drop.store(true, Relaxed);
    }

    /// Closes once all that is pending has been written, without a `Connection: close` to warn of it.
    pub(super) fn close_after_flush(&self) {
        self.0.close_after_flush.store(true, Relaxed);
    }
}

impl Connected<IncomingStream<'_, LimitedListener>> for CloseHandle {
    fn connect_info(stream: IncomingStream<'_, LimitedListener>) -> Self {
        stream.io().close_handle.clone()
    }
}

/// Returns the body error that makes hyper drop the connection.
pub(super) async fn drop_connection() -> io::Result<()> {
    // hyper flushes the events that it has buffered only when the body is pending.
    tokio::task::yield_now().await;
    Err(io::ErrorKind::ConnectionAborted.into())
}

pub(super) struct ClosableStream {
    stream: TcpStream,
    close_handle: CloseHandle,
    closed: bool,
    _permit: OwnedSemaphorePermit,
}

impl Drop for ClosableStream {
    fn drop(&mut self) {
        if self.close_handle.0.reset_on_drop.load(Relaxed) {
            let _ = self.stream.set_zero_linger();
        }
    }
}

impl AsyncRead for ClosableStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.closed {
            // Reading no bytes means end-of-file.
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for ClosableStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.closed && self.close_handle.0.close_after_flush.load(Relaxed) {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            self.closed = true;
            // hyper ends the connection on its next read, but a silent peer would never wake it to read.
            context.waker().wake_by_ref();
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read, Write};
    use std::net::TcpStream;

    use serde_json::json;

    use crate::sim::test_client::*;
    use crate::sim::{Config, Dialect};

    #[test]
    fn llama_server_closes_a_connection_that_it_promised_to_keep() {
        let simulator = start(instant(Dialect::LlamaServer));
        let response = RawResponse::read(simulator.send_raw("POST", CHAT, "", &chat(json!({})).to_string()));
        assert!(response.head.contains("keep-alive: timeout=5"), "{response:?}");
        assert!(!response.head.contains("connection: close"), "{response:?}");
        assert!(response.is_complete, "{response:?}");
        assert!(response.ends_with_done(), "{response:?}");
        assert_eq!(response.error, None, "{response:?}");
    }

    #[test]
    fn connections_past_the_limit_are_reset() {
        let simulator = start(Config { max_connections: Some(2), ..instant(Dialect::Vllm) });
        let _first = simulator.connect();
        let mut second = simulator.connect();
        // On loopback the reset can arrive before `connect` returns.
        let third = TcpStream::connect(simulator.address).and_then(|mut socket| {
            socket.set_read_timeout(Some(TIMEOUT))?;
            socket.read(&mut [0])
        });
        assert_eq!(third.unwrap_err().kind(), ErrorKind::ConnectionReset);
        second.write_all(b"GET /truth HTTP/1.1\r\nconnection: close\r\n\r\n").unwrap();
        assert_eq!(RawResponse::read(second).json()["connections_reset"], 1);
    }
}
