//! The system calls that a sandboxed program may not make, as a classic BPF program.

use std::io;

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
pub fn filter() -> io::Result<Vec<u8>> {
    Err(io::Error::other("the sandbox needs Linux on x86-64 or AArch64"))
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn filter() -> io::Result<Vec<u8>> {
    use libc::*;

    const DENIED: [c_long; 20] = [
        // These reach into another process.
        SYS_ptrace,
        SYS_process_vm_readv,
        SYS_process_vm_writev,
        SYS_pidfd_getfd,
        // These hold memory that no process accounts for.
        SYS_memfd_create,
        SYS_memfd_secret,
        SYS_shmget,
        SYS_msgget,
        SYS_semget,
        SYS_mq_open,
        // A new user namespace could mount a file system of any size.
        SYS_unshare,
        SYS_setns,
        // These expose what namespaces do not divide.
        SYS_add_key,
        SYS_request_key,
        SYS_keyctl,
        SYS_syslog,
        SYS_bpf,
        SYS_perf_event_open,
        SYS_userfaultfd,
        SYS_io_uring_setup,
    ];
    const AUDIT_ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xC000_003E } else { 0xC000_00B7 };
    const FIRST_X32_CALL: u32 = 0x4000_0000;

    let instruction = |code: u32, if_true: u8, if_false: u8, operand: u32| {
        [&(code as u16).to_ne_bytes()[..], &[if_true, if_false], &operand.to_ne_bytes()].concat()
    };
    // Offsets into `struct seccomp_data`.
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset);
    let (call, architecture, argument) = (load(0), load(4), |index: u32| load(16 + 8 * index));
    let give = |action| instruction(BPF_RET | BPF_K, 0, 0, action);
    let fail = |errno: c_int| give(SECCOMP_RET_ERRNO | errno as u32);
    let when = |test, operand, then: Vec<u8>| {
        [instruction(BPF_JMP | test | BPF_K, 0, (then.len() / 8) as u8, operand), then].concat()
    };
    let on = |number: c_long, then: &[Vec<u8>]| when(BPF_JEQ, number as u32, then.concat());
    let allow = || give(SECCOMP_RET_ALLOW);
    let deny_flags = |number, index, flags: c_int| {
        let mask = instruction(BPF_ALU | BPF_AND | BPF_K, 0, 0, flags as u32);
        on(number, &[argument(index), mask, when(BPF_JEQ, flags as u32, fail(EPERM)), allow()])
    };
    // Other families, such as vsock, lead out of a network namespace.
    let families = [AF_UNIX, AF_INET, AF_INET6].map(|family| when(BPF_JEQ, family as u32, allow()));

    let program = [
        architecture,
        instruction(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, AUDIT_ARCH),
        fail(ENOSYS),
        call,
        when(BPF_JGE, FIRST_X32_CALL, fail(ENOSYS)),
        DENIED.map(|number| on(number, &[fail(EPERM)])).concat(),
        // A filter cannot read `clone3`'s flags. On ENOSYS, the C library falls back on `clone`.
        on(SYS_clone3, &[fail(ENOSYS)]),
        deny_flags(SYS_clone, 0, CLONE_NEWUSER),
        deny_flags(SYS_mmap, 3, MAP_SHARED | MAP_ANONYMOUS),
        on(SYS_socket, &[argument(0), families.concat(), fail(EAFNOSUPPORT)]),
        allow(),
    ];
    Ok(program.concat())
}
