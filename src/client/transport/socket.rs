//! A TCP socket that notes when the kernel received what it reads, and writes large bodies in pieces.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::arrival::{ArrivalClock, ClockPair, ReadStamp};
use super::gathering::GatheredSocket;
use super::receive_times;
use crate::base::clock::Clock;
use crate::client::poll_when_woken::poll_when_woken;

/// Writing this much takes about a tenth of a millisecond. The thread's other sockets are read after each piece.
pub(crate) const WRITE_PIECE_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 32 << 10;

thread_local! {
    /// The caller's own buffer is not initialised, and zeroing it for each read would cost more than copying a chunk.
    static READ_BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

/// What a socket tells the request above hyper and TLS. Both read only once they have used up the last read, so
/// the last read is the one that completed whatever they have just given.
#[derive(Default)]
pub(in crate::client) struct SocketState {
    last_write_us: AtomicU64,
    arrival_us: AtomicU64,
    /// How long after its arrival the last read was made.
    lateness_us: AtomicU64,
    has_clock_time: AtomicBool,
    is_between_pieces: AtomicBool,
    checks_for_close: AtomicBool,
}

impl SocketState {
    pub fn begin_request(&self, not_before_us: u64) {
        self.last_write_us.store(not_before_us, Relaxed);
        self.arrival_us.store(not_before_us, Relaxed);
        self.lateness_us.store(0, Relaxed);
        self.has_clock_time.store(false, Relaxed);
    }

    /// Has the next read ask the kernel, since the server may have closed after the event loop last looked.
    pub fn check_for_close(&self) {
        self.checks_for_close.store(true, Relaxed);
    }

    /// When the last write began.
    pub fn last_write_us(&self) -> u64 {
        self.last_write_us.load(Relaxed)
    }

    /// Of the last read: by the kernel if that tells, and else by the clock at the read.
    pub fn arrival_us(&self) -> u64 {
        self.arrival_us.load(Relaxed)
    }

    pub fn lateness_us(&self) -> u64 {
        self.lateness_us.load(Relaxed)
    }

    /// Whether any read of this request had no time from the kernel.
    pub fn has_clock_time(&self) -> bool {
        self.has_clock_time.load(Relaxed)
    }

    /// Whether it has more to write, and waits for nothing but its turn.
    pub fn is_between_pieces(&self) -> bool {
        self.is_between_pieces.load(Relaxed)
    }
}

pub(super) struct TimedSocket {
    stream: TcpStream,
    state: Arc<SocketState>,
    clock: Clock,
    arrivals: ArrivalClock,
    gathered: GatheredSocket,
    /// Since the last pause or read.
    written_bytes: usize,
    pause: Option<BoxFuture<'static, ()>>,
}

impl TimedSocket {
    pub fn new(stream: TcpStream, state: Arc<SocketState>, clock: Clock) -> Self {
        receive_times::ask_for(&stream);
        Self {
            stream,
            state,
            clock,
            arrivals: ArrivalClock::new(ClockPair::now(clock)),
            gathered: GatheredSocket::default(),
            written_bytes: 0,
            pause: None,
        }
    }

    /// After each piece, waits until the event loop has looked at its sockets, however often hyper or TLS try again.
    fn poll_pause(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.written_bytes >= WRITE_PIECE_BYTES {
            self.written_bytes = 0;
            self.pause = Some(poll_when_woken(tokio::task::yield_now()).boxed());
            self.state.is_between_pieces.store(true, Relaxed);
        }
        if let Some(pause) = &mut self.pause {
            ready!(pause.poll_unpin(context));
            self.pause = None;
            self.state.is_between_pieces.store(false, Relaxed);
        }
        Poll::Ready(())
    }

    fn note_read(&mut self, stamp: ReadStamp) {
        let now = ClockPair::now(self.clock);
        let by_kernel = self.arrivals.arrival_us(stamp, now);
        if by_kernel.is_some() {
            self.gathered.count_read();
        } else {
            self.state.has_clock_time.store(true, Relaxed);
        }
        // A segment that was lost and sent again arrives after those that follow it.
        let arrival_us = by_kernel.unwrap_or(now.run_us).max(self.state.arrival_us());
        self.state.arrival_us.store(arrival_us, Relaxed);
        self.state.lateness_us.store(now.run_us.saturating_sub(arrival_us), Relaxed);
        self.written_bytes = 0;
    }
}

impl AsyncRead for TimedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let wanted = output.remaining().min(READ_BYTES);
        let (length, received_us) = loop {
            let read = if self.state.checks_for_close.load(Relaxed) {
                self.state.checks_for_close.store(false, Relaxed);
                read_into(&self.stream, wanted, output)
            } else {
                ready!(self.stream.poll_read_ready(context))?;
                self.stream.try_io(Interest::READABLE, || read_into(&self.stream, wanted, output))
            };
            match read {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => break read?,
            }
        };
        if length == 0 {
            return Poll::Ready(Ok(()));
        }
        let is_drained = length < wanted;
        self.note_read(ReadStamp { received_us, is_drained });
        if is_drained {
            // Telling tokio that the socket is empty saves the call that would only find that out.
            let _ = self.stream.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Poll::Ready(Ok(()))
    }
}

fn read_into(
    stream: &TcpStream,
    wanted: usize,
    output: &mut ReadBuf<'_>,
) -> io::Result<(usize, Option<i64>)> {
    READ_BUFFER.with_borrow_mut(|buffer| {
        let (length, received_us) = receive_times::read(stream, &mut buffer[..wanted])?;
        output.put_slice(&buffer[..length]);
        Ok((length, received_us))
    })
}

impl AsyncWrite for TimedSocket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_pause(context));
        let piece = first_bytes(slices, WRITE_PIECE_BYTES - self.written_bytes);
        // Taken first, since a server on this machine may take the core as soon as it has the bytes.
        let began_us = self.clock.now_us();
        let length = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, &piece))?;
        self.state.last_write_us.store(began_us, Relaxed);
        self.written_bytes += length;
        Poll::Ready(Ok(length))
    }

    /// Otherwise hyper would copy each body behind its headers.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

fn first_bytes<'a>(slices: &'a [IoSlice<'_>], mut room: usize) -> Vec<IoSlice<'a>> {
    let mut piece = Vec::with_capacity(slices.len());
    for slice in slices {
        let length = slice.len().min(room);
        piece.push(IoSlice::new(&slice[..length]));
        room -= length;
    }
    piece
}
