//! Every runaway here stops by itself, so that a broken limit fails a test and not the machine.

use reroll_sandbox::{Ending, Limit, Limits, Output, PYTHON, Sandbox};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

const LIMITS: Limits = Limits {
    cpu_time: Duration::from_secs(20),
    wall_time: Duration::from_secs(120),
    memory_bytes: 128 << 20,
    processes: 8,
    output_bytes: 1 << 16,
};

fn python(limits: Limits, code: &str) -> Output {
    let code = format!("import os, sys, time\n{code}");
    let running = Sandbox::new().unwrap().start(&[PYTHON, "-Sc", &code], b"input".to_vec(), limits);
    running.unwrap().finish(|| false)
}

fn printed(code: &str) -> String {
    let output = python(LIMITS, code);
    assert_eq!(output.ending, Ending::Exited(0), "{}", output.complaint());
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn processes_with_argument(argument: &str) -> usize {
    let folders = fs::read_dir("/proc").unwrap().flatten();
    let commands = folders.filter_map(|folder| fs::read(folder.path().join("cmdline")).ok());
    commands.filter(|line| line.starts_with(format!("sleep\0{argument}\0").as_bytes())).count()
}

fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30));
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_input_output_and_status_pass_through() {
    let output = python(LIMITS, "print(input()); print('oh', file=sys.stderr); sys.exit(3)");
    assert_eq!((output.ending, output.complaint()), (Ending::Exited(3), "oh".to_owned()));
    assert_eq!(output.stdout, b"input\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_only_system_folders_are_seen_and_only_a_small_tmp_is_writable() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(printed(&format!("print(os.path.exists({:?}))", file.path())), "False");
    let others = "print(set(os.listdir('/')) - {'bin', 'dev', 'etc', 'lib', 'lib64', 'tmp', 'usr'},
        set(os.listdir('/etc')) - {'alternatives', 'ld.so.cache'}, os.listdir('/tmp'))";
    assert_eq!(printed(others), "set() set() []");
    let writable = "print([p for p, _, _ in os.walk('/dev') if os.access(p, os.W_OK)],
        [p for p in ('/', '/etc', '/usr', '/usr/lib', '/tmp') if os.access(p, os.W_OK)])";
    assert_eq!(printed(writable), "[] ['/tmp']");
    let output = python(LIMITS, "open('big', 'wb').write(bytes(40 << 20))");
    assert!(output.complaint().contains("No space left"), "{output:?}");
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_the_environment_is_not_the_callers() {
    let names = printed("print(*sorted(set(os.environ) - {'PWD', 'OLDPWD', 'SHLVL', '_'}))");
    assert_eq!(names, "HOME LANG OMP_NUM_THREADS OPENBLAS_NUM_THREADS PATH PYTHONHASHSEED");
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_memory_that_no_process_accounts_for_is_refused() {
    for code in ["os.memfd_create('m')", "import mmap; mmap.mmap(-1, 4096)"] {
        assert!(python(LIMITS, code).complaint().starts_with("PermissionError"), "{code}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_the_kernel_stops_forks_even_while_nobody_watches() {
    let code = "import os, time\nfor count in range(100):\n try: child = os.fork()\n \
        except OSError: break\n if not child: time.sleep(60); os._exit(0)\n\
        os.execv('/bin/sleep', ['sleep', f'60.{os.sys.argv[1]}{count}'])";
    let mark = format!("1{}", std::process::id());
    let sandbox = Sandbox::new().unwrap();
    let running = sandbox.start(&[PYTHON, "-Sc", code, &mark], Vec::new(), LIMITS).unwrap();
    let sleeper = format!("60.{mark}{}", LIMITS.processes);
    eventually(|| processes_with_argument(&sleeper) == 1);
    assert_eq!(running.finish(|| false).ending, Ending::Exceeded(Limit::Processes));
    eventually(|| processes_with_argument(&sleeper) == 0);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_limits_bind_all_processes_together() {
    let four = "os.fork(); os.fork()\n";
    let hogs = python(LIMITS, &format!("{four}kept = b'x' * (60 << 20); time.sleep(60)"));
    assert_eq!(hogs.ending, Ending::Exceeded(Limit::Memory));
    let sharers = python(LIMITS, &format!("kept = b'x' * (60 << 20)\n{four}time.sleep(0.3)"));
    assert_eq!(sharers.ending, Ending::Exited(0));
    assert_eq!(python(LIMITS, "b'x' * (200 << 20)").complaint(), "MemoryError");

    let brief = Limits { cpu_time: Duration::from_millis(500), ..LIMITS };
    let spin = format!("{four}while time.process_time() < 0.3: pass\ntime.sleep(60)");
    assert_eq!(python(brief, &spin).ending, Ending::Exceeded(Limit::CpuTime));
    assert_eq!(python(brief, "time.sleep(0.7)").ending, Ending::Exited(0));
    let hasty = Limits { wall_time: Duration::from_millis(300), ..LIMITS };
    assert_eq!(python(hasty, "time.sleep(60)").ending, Ending::Exceeded(Limit::WallTime));
    let flood = python(LIMITS, "for _ in range(10**6): print('x' * 99, file=sys.stderr)");
    assert_eq!(flood.ending, Ending::Exceeded(Limit::Output));
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_each_stage_has_limits_of_its_own() {
    let code = "import time\nfor stage in 1, 2, 3, 4:\n \
        while time.process_time() < stage * 0.2: pass\n print('x' * 40000, flush=True)";
    let limits = Limits { cpu_time: Duration::from_millis(650), ..LIMITS };
    let sandbox = Sandbox::new().unwrap();
    let mut running = sandbox.start(&[PYTHON, "-Sc", code], Vec::new(), limits).unwrap();
    for _ in 0..4 {
        assert_eq!(running.next_stage(|| false).unwrap().len(), 40000);
    }
    assert_eq!(running.next_stage(|| false), Err(Ending::Exited(0)));
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_cancelling_ends_even_a_detached_child() {
    for (index, sandbox) in [Sandbox::new().unwrap(), Sandbox::unconfined()].iter().enumerate() {
        let time = format!("60.2{index}{}", std::process::id());
        let script = format!("setsid sleep {time} & wait");
        let running = sandbox.start(&["/bin/sh", "-c", &script], Vec::new(), LIMITS).unwrap();
        let output = running.finish(|| processes_with_argument(&time) == 1);
        assert_eq!(output.ending, Ending::Cancelled);
        eventually(|| processes_with_argument(&time) == 0);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_the_program_dies_with_a_killed_caller() {
    if let Ok(time) = env::var("SLEEP_IN_SANDBOX") {
        python(LIMITS, &format!("os.execv('/bin/sleep', ['sleep', '{time}'])"));
        return;
    }
    let time = format!("60.3{}", std::process::id());
    let mut caller = Command::new(env::current_exe().unwrap());
    caller
        .args(["--ignored", "the_program_dies_with_a_killed_caller"])
        .env("SLEEP_IN_SANDBOX", &time);
    let mut caller = caller.stdout(Stdio::null()).spawn().unwrap();
    eventually(|| processes_with_argument(&time) == 1);
    caller.kill().unwrap();
    caller.wait().unwrap();
    eventually(|| processes_with_argument(&time) == 0);
}
