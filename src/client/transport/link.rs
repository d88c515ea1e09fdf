//! One open HTTP/1 connection. It has no task of its own: whoever waits for its reply drives it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::response::Parts;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::SocketState;

pub(in crate::client) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type ByteStream = Box<dyn Duplex>;
pub(in crate::client) type Request = http::Request<Full<Bytes>>;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(in crate::client) struct Link {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Absent once it has closed. Dropping it is what fails a request that still waits.
    connection: Option<Box<http1::Connection<TokioIo<ByteStream>, Full<Bytes>>>>,
    /// Of the last response, until it has ended.
    body: Option<Incoming>,
    pub socket: Arc<SocketState>,
}

pub(in crate::client) enum SendError {
    /// The connection had closed before any of the request was written.
    Unsent(Box<Request>, hyper::Error),
    Failed(hyper::Error),
}

impl Link {
    pub(super) async fn over(stream: ByteStream, socket: Arc<SocketState>) -> hyper::Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, connection: Some(Box::new(connection)), body: None, socket })
    }

    /// Reads and writes what it can. An error reaches whoever waits for the response or its body.
    fn drive(&mut self, context: &mut Context<'_>) {
        if let Some(connection) = &mut self.connection
            && Pin::new(connection.as_mut()).poll(context).is_ready()
        {
            self.connection = None;
        }
    }

    /// Gives the response's head. `upload_permit` is dropped once the request is written, or the server stops taking it.
    pub async fn send<P>(
        &mut self,
        request: Request,
        upload_permit: &mut Option<P>,
    ) -> Result<Parts, SendError> {
        let mut response = pin!(self.sender.try_send_request(request));
        let response = poll_fn(|context| {
            self.drive(context);
            if !self.socket.is_between_pieces() {
                *upload_permit = None;
            }
            response.as_mut().poll(context)
        });
        match response.await {
            Ok(response) => {
                let (head, body) = response.into_parts();
                self.body = Some(body);
                Ok(head)
            }
            Err(mut error) => Err(match error.take_message() {
                Some(request) => SendError::Unsent(Box::new(request), error.into_error()),
                None => SendError::Failed(error.into_error()),
            }),
        }
    }

    /// The next bytes of the response's body.
    pub fn poll_body(&mut self, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Bytes>>> {
        loop {
            // hyper holds back its next read until the last one's bytes are taken, so each comes with its own time.
            self.drive(context);
            let Some(body) = &mut self.body else { return Poll::Ready(None) };
            // Only driving the connection gives the body more, so it needs no waker.
            match std::task::ready!(Pin::new(body).poll_frame(&mut Context::from_waker(Waker::noop()))) {
                None => self.body = None,
                Some(Err(error)) => {
                    self.connection = None;
                    return Poll::Ready(Some(Err(error)));
                }
                Some(Ok(frame)) => {
                    // Any other frame holds trailers.
                    if let Ok(bytes) = frame.into_data() {
                        return Poll::Ready(Some(Ok(bytes)));
                    }
                }
            }
        }
    }

    /// Drops what is left of the last response, and tells whether the connection can take another request.
    pub fn poll_reusable(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        while self.connection.is_some() && std::task::ready!(self.poll_body(context)).is_some() {}
        self.drive(context);
        if self.connection.is_none() {
            return Poll::Ready(false);
        }
        self.sender.poll_ready(context).map(|ready| ready.is_ok())
    }
}
