//! Asks Linux when it received a socket's bytes.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, setsockopt, socket, sockopt,
};
use nix::sys::time::TimeValLike;
use tokio::net::TcpStream;

/// Room for one message with a time, aligned as its header must be.
#[repr(align(8))]
struct ControlBuffer([u8; 64]);

/// If it is refused, reads come without a time, and the archive says so.
pub(super) fn ask_for(socket: &impl AsFd) {
    let _ = setsockopt(socket, sockopt::ReceiveTimestampns, &true);
}

/// Linux stamps packets only while some socket asks for it, and takes a moment to begin. As long as this unbound
/// socket is kept, each connection has times from its first byte.
pub(super) fn keep_on() -> Option<OwnedFd> {
    let unbound = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None).ok()?;
    ask_for(&unbound);
    Some(unbound)
}

/// The length of what was read, and when its last segment arrived, in microseconds since 1970.
pub(super) fn read(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Option<i64>)> {
    let mut control = ControlBuffer([0; 64]);
    let mut slices = [IoSliceMut::new(buffer)];
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut slices, Some(&mut control.0), MsgFlags::empty())?;
    let received_us = match message.cmsgs().ok().and_then(|mut messages| messages.next()) {
        Some(ControlMessageOwned::ScmTimestampns(time)) => Some(time.num_microseconds()),
        _ => None,
    };
    Ok((message.bytes, received_us))
}
