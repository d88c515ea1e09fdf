//! Starts Python inside bubblewrap, and collects what it prints.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use super::python::Python;
use super::seccomp;

const NOBODY: u32 = 65534;
const MAX_OUTPUT_BYTES: u64 = 64 * 1024;
/// Not all of `/usr`, under which some systems keep home folders.
const SYSTEM_LIBRARIES: [&str; 5] = ["/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache"];
/// Bound one by one, because `--dev` would add a writable folder and terminals.
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];

/// Whom bubblewrap runs as, seen from outside the sandbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum User {
    Current,
    Nobody,
}

impl User {
    /// The kernel exempts root from the limit on processes. The root of a rootless container is not exempt,
    /// and may have no other user to become.
    pub fn candidates() -> Vec<Self> {
        if rustix::process::getuid().is_root() {
            vec![Self::Nobody, Self::Current]
        } else {
            vec![Self::Current]
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Bubblewrap {
    pub executable: PathBuf,
}

impl Bubblewrap {
    pub fn find() -> Result<Self, String> {
        if !seccomp::IS_SUPPORTED {
            return Err(
                "bubblewrap runs only on Linux, here on x86-64 or ARM64. Run this command on such a \
                        machine; the server can be anywhere"
                    .to_owned(),
            );
        }
        match on_path("bwrap") {
            Some(executable) => Ok(Self { executable }),
            None => Err("bubblewrap is not installed: there is no bwrap on PATH. Install it, as with \
                         `apt install bubblewrap` or `dnf install bubblewrap`"
                .to_owned()),
        }
    }

    /// Gives `script` the `input` on stdin, and returns its stdout and stderr once every process has ended.
    pub fn run(
        &self,
        python: &Python,
        user: User,
        script: &str,
        input: &str,
        timeout: Duration,
    ) -> Result<String, String> {
        let started = self.start(python, user, script);
        let (mut child, socket) =
            started.map_err(|error| format!("cannot start {}: {error}", self.executable.display()))?;
        let output = exchange(socket, input, timeout);
        if output.is_err() {
            // It can only fail if bubblewrap has ended already.
            let _ = child.kill();
        }
        child.wait().map_err(|error| format!("cannot wait for bubblewrap: {error}"))?;
        output.map_err(|error| format!("bubblewrap did not answer: {error}"))
    }

    /// The standard streams are a socket, which has timeouts and, unlike a pipe, cannot be opened in `/proc`.
    fn start(&self, python: &Python, user: User, script: &str) -> io::Result<(Child, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = OwnedFd::from(theirs);
        let filter = inheritable_pipe(&seccomp::filter())?;
        let mut command = Command::new(&self.executable);
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        command.env_clear().current_dir("/");
        // In a group of its own, Ctrl-C at the terminal does not reach it.
        command.process_group(0);
        if user == User::Nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        add_isolation(&mut command);
        add_files(&mut command, python);
        command.arg("--seccomp").arg(filter.as_raw_fd().to_string());
        // The order of a set of strings depends on this seed, and a mark may depend on that order.
        command.args(["--setenv", "PYTHONHASHSEED", "0"]);
        // -S leaves out installed packages, so that marks do not depend on them.
        command.arg("--").arg(&python.executable).args(["-S", "-B", "-X", "utf8", "-c", script]);
        Ok((command.spawn()?, ours))
    }
}

/// Every option in this file is in bubblewrap 0.6.1, which Ubuntu 22.04 has.
fn add_isolation(command: &mut Command) {
    // `--unshare-all` alone goes on without a user namespace if it cannot have one.
    command.args(["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--hostname", "sandbox"]);
    command.args(["--new-session", "--die-with-parent"]);
    // No process inside can kill process 1, and all of them end with it.
    command.arg("--as-pid-1");
}

fn add_files(command: &mut Command, python: &Python) {
    // First, so that it does not cover a Python under /tmp.
    command.args(["--tmpfs", "/tmp", "--chdir", "/tmp"]);
    for path in SYSTEM_LIBRARIES {
        command.args(["--ro-bind-try", path, path]);
    }
    for path in python.libraries.iter().chain([&python.executable]) {
        command.arg("--ro-bind").arg(path).arg(path);
    }
    for path in DEVICES {
        command.args(["--dev-bind", path, path]);
    }
    command.args(["--symlink", "/tmp", "/dev/shm"]);
    command.args(["--proc", "/proc", "--remount-ro", "/proc", "--remount-ro", "/"]);
}

/// The reading end of a pipe that holds `content`, which must fit in its buffer.
fn inheritable_pipe(content: &[u8]) -> io::Result<OwnedFd> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(content)?;
    // A duplicate stays open across exec.
    Ok(rustix::io::dup(reader)?)
}

fn exchange(mut socket: UnixStream, input: &str, timeout: Duration) -> io::Result<String> {
    socket.set_write_timeout(Some(timeout))?;
    socket.set_read_timeout(Some(timeout))?;
    unless_closed(socket.write_all(input.as_bytes()))?;
    unless_closed(socket.shutdown(Shutdown::Write))?;
    let mut output = Vec::new();
    unless_closed(socket.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).map(drop))?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

/// If bubblewrap fails, it closes the socket with the input unread, and what it printed says why.
fn unless_closed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Ok(()),
        other => other,
    }
}

pub(super) fn on_path(program: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(program));
    paths.find(|path| path.is_absolute() && path.is_file())
}
