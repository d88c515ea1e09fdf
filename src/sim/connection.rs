//! TCP connections that a reply can end in the ways that HTTP libraries avoid.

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

use super::server::Server;

/// Thousands of clients may connect at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;

pub(super) struct Listener {
    socket: TcpListener,
    room: Arc<Semaphore>,
    server: Arc<Server>,
}

impl Listener {
    pub(super) fn bind(server: Arc<Server>, address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let limit = server.config.max_connections.map_or(Semaphore::MAX_PERMITS, |limit| limit as usize);
        Ok(Self { socket: socket.listen(BACKLOG)?, room: Arc::new(Semaphore::new(limit)), server })
    }
}

impl serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            let (stream, peer) = serve::Listener::accept(&mut self.socket).await;
            // Setting an option fails only if the peer has gone already.
            if let Ok(place) = Arc::clone(&self.room).try_acquire_owned() {
                let _ = stream.set_nodelay(true);
                return (
                    Connection { stream, hangup: Hangup::default(), closed: false, _place: place },
                    peer,
                );
            }
            let _ = stream.set_zero_linger();
            self.server.truth().count(|totals| totals.connections_reset += 1);
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

/// A request's handle on how its connection ends.
#[derive(Clone, Default)]
pub(super) struct Hangup(Arc<Wishes>);

#[derive(Default)]
struct Wishes {
    reset: AtomicBool,
    close: AtomicBool,
}

impl Hangup {
    /// When the connection is dropped, the peer gets a RST instead of a FIN.
    pub(super) fn reset_on_drop(&self) {
        self.0.reset.store(true, Relaxed);
    }

    /// Closes once all that is pending has been written, without a `Connection: close` to warn of it.
    pub(super) fn close_after_flush(&self) {
        self.0.close.store(true, Relaxed);
    }
}

impl Connected<IncomingStream<'_, Listener>> for Hangup {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().hangup.clone()
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    hangup: Hangup,
    closed: bool,
    _place: OwnedSemaphorePermit,
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.hangup.0.reset.load(Relaxed) {
            let _ = self.stream.set_zero_linger();
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.closed {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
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
        if !self.closed && self.hangup.0.close.load(Relaxed) {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            self.closed = true;
            // The next read ends the connection, and nothing else may come to prompt it.
            context.waker().wake_by_ref();
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
