//! In place of `receive_times` on systems that give none for TCP.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::net::TcpStream;

pub(super) fn ask_for(_socket: &impl AsFd) {}

pub(super) fn keep_on() -> Option<OwnedFd> {
    None
}

pub(super) fn read(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Option<i64>)> {
    Ok((nix::unistd::read(stream, buffer)?, None))
}
