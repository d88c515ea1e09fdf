//! Tells a server's own process from one that only started it elsewhere, such as Docker's client.

use std::fs;
use std::path::PathBuf;

use super::memory::with_descendants;

const LISTENING: &str = "0A";

/// Whether the process or one of its descendants listens on this TCP port. False where `/proc` does not tell.
pub(crate) fn listens_on(root_pid: u32, port: u16) -> bool {
    let sockets = listening_sockets(port);
    let open_files = |pid: u32| fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut files = with_descendants(&[root_pid]).into_iter().flat_map(open_files);
    files.any(|file| fs::read_link(file.path()).is_ok_and(|target| sockets.contains(&target)))
}

/// As a file descriptor's link names them.
fn listening_sockets(port: u16) -> Vec<PathBuf> {
    let mut sockets = Vec::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        for line in fs::read_to_string(table).unwrap_or_default().lines() {
            if let [_, address, _, LISTENING, _, _, _, _, _, inode, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
                && address.ends_with(&format!(":{port:04X}"))
            {
                sockets.push(format!("socket:[{inode}]").into());
            }
        }
    }
    sockets
}
