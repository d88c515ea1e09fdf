//! These need bubblewrap and Python, and fail without them. Each is harmless even if the sandbox is broken.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use super::*;

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new().unwrap());

const SMALL: Limits = Limits {
    memory_bytes: 128 * MIB,
    processes: 8,
    output_bytes: MIB,
    scratch_bytes: MIB,
    ..Limits::DEFAULT
};

fn program(code: &str, tests: &str) -> Program {
    Program { code: format!("import os, signal, socket, sys, time\n{code}"), tests: tests.to_owned() }
}

fn run_within(code: &str, limits: Limits) -> TestOutcome {
    SANDBOX.run_within(&program(code, ""), limits).unwrap()
}

fn run(code: &str) -> TestOutcome {
    run_within(code, SMALL)
}

fn failed(reason: &str) -> TestOutcome {
    TestOutcome::Failed(reason.to_owned())
}

#[test]
fn the_tests_decide_the_outcome() {
    let outcome = |code| SANDBOX.run(&program(code, "assert double(2) == 4")).unwrap();
    assert_eq!(outcome("def double(x): return 2 * x"), TestOutcome::Passed);
    assert_eq!(outcome("def double(x): return x"), failed("AssertionError"));
    assert_eq!(outcome("def double(x) return x"), failed("SyntaxError"));
    assert_eq!(outcome("import numpy"), failed("ModuleNotFoundError: numpy"));
    assert_eq!(outcome("input()"), failed("EOFError"));
    assert_eq!(outcome("os.abort()"), failed("killed by signal 6"));
    assert!(SANDBOX.python_version().starts_with("3."));
}

#[test]
fn code_that_exits_early_has_not_passed() {
    for code in [
        "sys.exit(0)",
        "exit()",
        "os._exit(0)",
        "def f(): sys.exit(0)",
        "def f(): os._exit(0)",
        "print('{\"passed\": true}', flush=True); os._exit(0)",
        "def f(): pass\nif os.fork(): os.wait(); os._exit(0)",
    ] {
        let outcome = SANDBOX.run(&program(code, "f()")).unwrap();
        assert_eq!(outcome, failed("exited before the tests ended"), "{code}");
    }
}

#[test]
fn a_loop_without_end_is_stopped() {
    let limits = Limits { cpu_time: Duration::from_millis(100), ..SMALL };
    assert_eq!(run_within("while True: pass", limits), failed("timed out"));
}

#[test]
fn the_time_of_every_process_counts() {
    let limits = Limits { cpu_time: Duration::from_millis(200), ..SMALL };
    let code = "
for _ in range(20):
    if os.fork() == 0:
        while time.process_time() < 0.05: pass
        os._exit(0)
    os.wait()";
    assert_eq!(run_within(code, limits), failed("timed out"));
}

#[test]
fn waiting_counts_only_against_the_wall_clock() {
    let little_cpu = Limits { cpu_time: Duration::from_millis(500), ..SMALL };
    assert_eq!(run_within("time.sleep(0.7)", little_cpu), TestOutcome::Passed);
    let little_wall = Limits { wall_time: Duration::from_millis(500), ..SMALL };
    assert_eq!(run_within("time.sleep(30)", little_wall), failed("timed out"));
}

#[test]
fn a_fork_without_end_is_stopped_and_leaves_no_process() {
    let name = format!("fork{}", std::process::id());
    let code = format!(
        "
import ctypes
PR_SET_NAME = 15
assert ctypes.CDLL(None).prctl(PR_SET_NAME, b'{name}') == 0
for count in range(100):
    assert count <= 8
    if os.fork() == 0:
        os.setsid()
        time.sleep(30)
        os._exit(0)"
    );
    let limits = Limits { memory_bytes: 1024 * MIB, ..SMALL };
    assert_eq!(run_within(&code, limits), failed("BlockingIOError"));
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let command = std::fs::read_to_string(process.path().join("comm")).unwrap_or_default();
        assert_ne!(command.trim(), name);
    }
}

#[test]
fn a_write_outside_is_refused() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    // Open to every user, so that only the sandbox can be what refuses.
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    let path = folder.path().join("written");
    assert_eq!(run(&format!("open({path:?}, 'w')")), failed("FileNotFoundError"));
    run(&format!("os.makedirs({:?})\nopen({path:?}, 'w')", folder.path()));
    assert!(!path.exists());
}

#[test]
fn only_a_fresh_scratch_folder_is_writable() {
    let code = "
mounts = [line.split() for line in open('/proc/self/mounts')]
writable = {mount[1] for mount in mounts if mount[3].startswith('rw')}
assert writable == {'/tmp', '/dev/null', '/dev/zero', '/dev/random', '/dev/urandom'}
open('file', 'x').write('text')";
    assert_eq!(run(code), TestOutcome::Passed);
    assert_eq!(run(code), TestOutcome::Passed);
}

#[test]
fn a_connection_to_the_loopback_outside_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    assert_eq!(
        run(&format!("socket.socket().connect(('127.0.0.1', {port}))")),
        failed("ConnectionRefusedError")
    );
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn no_environment_file_or_descriptor_is_inherited() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let inheritable = rustix::io::dup(&file).unwrap();
    let code = format!(
        "
assert not os.environ
for process in ['1', 'self']:
    variables = open(f'/proc/{{process}}/environ').read().split('\\0')
    assert {{variable.split('=')[0] for variable in variables}} <= {{'PYTHONHASHSEED', 'PWD', ''}}
assert not os.path.exists('/proc/self/fd/{}')
assert not os.path.exists({:?})
assert not os.path.exists('/etc/passwd')
assert os.getsid(0) == 1",
        inheritable.as_raw_fd(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"),
    );
    assert_eq!(run(&code), TestOutcome::Passed);
}

#[test]
fn memory_is_limited_in_one_process_and_over_several() {
    assert_eq!(run("b'x' * (200 << 20)"), failed("out of memory"));
    let in_each = "
for _ in range(4):
    if os.fork() == 0: break
held = b'x' * (50 << 20)
time.sleep(30)";
    assert_eq!(run(in_each), failed("out of memory"));
    assert_eq!(run("os.memfd_create('uncounted')"), failed("PermissionError"));
}

#[test]
fn output_is_limited() {
    assert_eq!(run("print('x' * 500_000)"), TestOutcome::Passed);
    assert_eq!(run("while True: print('x' * 1000)"), failed("too much output"));
}

#[test]
fn the_scratch_folder_is_limited() {
    for folder in ["/tmp", "/dev/shm"] {
        let code = format!(
            "import tempfile\nfiles = [tempfile.TemporaryFile(dir='{folder}') for _ in range(8)]\n\
             for file in files: file.write(bytes(500_000))\ntime.sleep(30)"
        );
        assert_eq!(run(&code), failed("out of scratch space"), "{folder}");
    }
}

#[test]
fn the_program_cannot_signal_its_supervisor() {
    let code = "
assert os.getppid() == 1 and os.getpid() == 2
for number in [signal.SIGINT, signal.SIGSTOP, signal.SIGKILL]: os.kill(1, number)";
    assert_eq!(run(code), TestOutcome::Passed);
}

#[test]
fn the_hash_seed_is_fixed() {
    assert_eq!(run("assert not sys.flags.hash_randomization"), TestOutcome::Passed);
}

#[test]
fn a_sandbox_that_cannot_start_is_an_error_and_not_a_wrong_answer() {
    // Too long for the socket's buffer, so that it is still being written when bubblewrap fails.
    let long = program(&"#".repeat(1 << 20), "");
    let mut without_python = SANDBOX.clone();
    without_python.python.executable = "/missing/python3".into();
    let error = without_python.run(&long).unwrap_err().to_string();
    assert!(error.contains("bwrap: ") && error.contains("/missing/python3"), "{error}");

    let mut without_bubblewrap = SANDBOX.clone();
    without_bubblewrap.bubblewrap.executable = "/missing/bwrap".into();
    assert!(without_bubblewrap.run(&long).is_err());
    assert!(trial::check(&without_bubblewrap).is_err());
}

#[test]
fn a_refusal_names_the_fix() {
    for (cause, fix) in [
        ("bwrap: No permissions to create new namespace", "seccomp=unconfined"),
        ("bwrap: Can't mount proc on /newroot/proc: Operation not permitted", "systempaths=unconfined"),
        ("bwrap: setting up uid map: Permission denied", "AppArmor"),
        ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "AppArmor"),
    ] {
        let message = trial::with_fix(&["another Python's fault".to_owned(), cause.to_owned()]);
        assert!(message.contains(cause) && message.contains(fix), "{message}");
    }
}
