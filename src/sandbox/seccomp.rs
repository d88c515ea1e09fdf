//! A filter that denies the system calls which would get around the sandbox's limits or namespaces.

pub(super) use self::platform::{IS_SUPPORTED, filter};

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod platform {
    pub const IS_SUPPORTED: bool = true;

    const DENIED: [libc::c_long; 15] = [
        // Memory that belongs to no process, and so is not counted.
        libc::SYS_memfd_create,
        libc::SYS_memfd_secret,
        libc::SYS_shmget,
        libc::SYS_msgget,
        libc::SYS_semget,
        // A second tmpfs, in a nested namespace.
        libc::SYS_mount,
        libc::SYS_fsopen,
        libc::SYS_unshare,
        // Control over the supervisor.
        libc::SYS_ptrace,
        libc::SYS_process_vm_writev,
        libc::SYS_pidfd_getfd,
        // The user's keyring, which is inherited.
        libc::SYS_keyctl,
        libc::SYS_add_key,
        libc::SYS_request_key,
        // Operations that this filter would not see.
        libc::SYS_io_uring_setup,
    ];

    /// `AUDIT_ARCH_X86_64` or `AUDIT_ARCH_AARCH64`, from `linux/audit.h`.
    const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xC000_003E } else { 0xC000_00B7 };
    /// The calls of x32 are those of x86-64 under other numbers, from this one up.
    const FIRST_X32_CALL: u32 = 0x4000_0000;
    // Offsets in `struct seccomp_data`.
    const CALL_OFFSET: u32 = 0;
    const ARCHITECTURE_OFFSET: u32 = 4;
    const FIRST_ARGUMENT_OFFSET: u32 = 16;

    const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
    const IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    const IF_AT_LEAST: u32 = libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K;

    /// A classic BPF program, as bubblewrap's `--seccomp` reads it.
    pub fn filter() -> Vec<u8> {
        let deny = instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0);
        let allow = instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
        let load = |offset| instruction(LOAD, offset, 0, 0);

        let mut program = vec![load(ARCHITECTURE_OFFSET), instruction(IF_EQUAL, ARCHITECTURE, 1, 0), deny];
        program.extend([load(CALL_OFFSET), instruction(IF_AT_LEAST, FIRST_X32_CALL, 0, 1), deny]);
        for call in DENIED {
            program.extend([instruction(IF_EQUAL, call as u32, 0, 1), deny]);
        }
        // A network namespace does not confine vsock, by which a virtual machine reaches its host.
        program.push(instruction(IF_EQUAL, libc::SYS_socket as u32, 0, 3));
        program.extend([
            load(FIRST_ARGUMENT_OFFSET),
            instruction(IF_EQUAL, libc::AF_VSOCK as u32, 0, 1),
            deny,
        ]);
        program.push(allow);
        program.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    /// A little-endian `struct sock_filter`. A comparison skips that many of the instructions after it.
    fn instruction(code: u32, value: u32, skip_if_true: u64, skip_if_false: u64) -> u64 {
        u64::from(code) | (skip_if_true << 16) | (skip_if_false << 24) | (u64::from(value) << 32)
    }
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod platform {
    pub const IS_SUPPORTED: bool = false;

    pub fn filter() -> Vec<u8> {
        Vec::new()
    }
}
