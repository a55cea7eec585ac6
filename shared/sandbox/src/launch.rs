//! The command line that puts a program in its sandbox.
//!
//! Every step is a program that executes the next one. A `pre_exec` hook would make the caller
//! fork, which is slow in a process that holds a model.

use crate::{Limits, seccomp};
use std::io::{self, PipeReader, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tempfile::TempDir;

const PATH: &str = "/usr/bin:/bin";
/// Not all of `/usr`: images keep their applications in `/usr/src` and `/usr/local`.
const SYSTEM_PATHS: [&str; 11] = [
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/bin",
    "/lib",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
];
const ENVIRONMENT: [(&str, &str); 5] = [
    ("PATH", PATH),
    ("LANG", "C.UTF-8"),
    ("PYTHONHASHSEED", "0"),
    // Numerical libraries would start a thread for each core.
    ("OMP_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
];
const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

pub struct Launch {
    pub command: Command,
    /// The number of bubblewrap's own processes, which do not count against the program's limit.
    pub helpers: u64,
    _filter: Option<PipeReader>,
    _folder: Option<TempDir>,
}

pub fn find_bubblewrap() -> Result<PathBuf, String> {
    let folders = env::var_os("PATH").unwrap_or_else(|| PATH.into());
    env::split_paths(&folders)
        .map(|folder| folder.join("bwrap"))
        .find(|path| path.is_absolute() && path.is_file())
        .ok_or_else(|| "bubblewrap (`bwrap`) is not on PATH".to_owned())
}

pub fn confined(bubblewrap: &Path, program: &[&str], limits: &Limits) -> io::Result<Launch> {
    keep_descriptors_from_children()?;
    let (filter, mut writer) = io::pipe()?;
    writer.write_all(&seccomp::filter()?)?;

    let mut command = bare("/bin/sh", Path::new("/tmp"));
    // The shell opens the filter anew, so no other child of this process inherits it.
    command.args(["-c", r#"exec "$@" 3<"$0""#]);
    command.arg(format!("/proc/{}/fd/{}", std::process::id(), filter.as_raw_fd()));
    if is_exempt_from_process_limit() {
        command.args(AS_NOBODY);
    }
    command.arg(bubblewrap);
    command.args(["--unshare-all", "--unshare-user", "--die-with-parent", "--seccomp", "3"]);
    command.args(["--uid", "65534", "--gid", "65534", "--hostname", "sandbox"]);
    for path in SYSTEM_PATHS {
        match fs::read_link(path) {
            Ok(target) => command.arg("--symlink").arg(target).arg(path),
            Err(_) => command.args(["--ro-bind-try", path, path]),
        };
    }
    // Not `/dev/zero`: a shared mapping of it holds memory that no process accounts for.
    for device in ["/dev/null", "/dev/random", "/dev/urandom"] {
        command.args(["--dev-bind", device, device]);
    }
    command.args(["--size", &(limits.memory_bytes / 4).to_string(), "--tmpfs", "/tmp"]);
    command.args(["--symlink", "/tmp", "/dev/shm", "--remount-ro", "/", "--chdir", "/tmp"]);
    // Set inside the user namespace, this counts only its processes. Bubblewrap's init is one,
    // and one more is let through so that the caller can see the limit being passed.
    command.args(["--", "prlimit", &format!("--nproc={}", limits.processes + 2)]);
    command.args(per_process(limits)).args(program);
    Ok(Launch { command, helpers: 2, _filter: Some(filter), _folder: None })
}

pub fn unconfined(program: &[&str], limits: &Limits) -> io::Result<Launch> {
    keep_descriptors_from_children()?;
    let folder = crate::temporary_folder()?;
    let mut command = bare("/usr/bin/prlimit", folder.path());
    command.args(per_process(limits)).args(program);
    Ok(Launch { command, helpers: 0, _filter: None, _folder: Some(folder) })
}

fn bare(program: &str, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(ENVIRONMENT).env("HOME", home).current_dir(home);
    command
}

fn per_process(limits: &Limits) -> [String; 4] {
    let memory = format!("--data={}", limits.memory_bytes);
    [memory, "--nofile=256".into(), "--core=0".into(), "--".into()]
}

/// The kernel exempts the machine's root from `--nproc`, but not the root of a rootless container.
fn is_exempt_from_process_limit() -> bool {
    let is_another_user_outside = |map: String| map.split_whitespace().nth(1) != Some("0");
    // SAFETY: `getuid` has no preconditions.
    let user = unsafe { libc::getuid() };
    user == 0 && !fs::read_to_string("/proc/self/uid_map").is_ok_and(is_another_user_outside)
}

/// Bubblewrap passes on whatever was left open for this process, by its shell for instance.
fn keep_descriptors_from_children() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    for descriptor in names.filter_map(|name| name.to_str()?.parse::<i32>().ok()) {
        if descriptor > libc::STDERR_FILENO {
            // SAFETY: it touches no memory, and fails harmlessly on a closed descriptor.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}
