//! The connection under a measured request: hyper's HTTP/1 on a socket that knows when its bytes arrived.

mod arrival;
mod dial;
mod gathering;
mod link;
mod read_queue;
#[cfg_attr(not(target_os = "linux"), path = "no_receive_times.rs")]
mod receive_times;
mod socket;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub(super) use self::dial::Dialer;
pub(super) use self::gathering::count_request;
pub(crate) use self::gathering::{PendingSend, gather_reads};
pub(super) use self::link::{BoxError, Link, Request, SendError};
pub(crate) use self::read_queue::wait_for_read_turn;
pub(super) use self::read_queue::{LATE_READ_US, ReadTurn};
pub(super) use self::socket::SocketState;
pub(crate) use self::socket::WRITE_PIECE_BYTES;
