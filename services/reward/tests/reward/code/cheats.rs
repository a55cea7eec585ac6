//! Responses that a policy might find. Every runaway stops by itself, well past its limit.

use super::{INC, cases, program, run, script, settings};
use crate::{Bench, response};
use reroll_config::Reward;
use reroll_protocol::Reason::{Correct, OverBudget, Wrong};
use reroll_protocol::{Group, Job, PolicyVersion};
use serde_json::json;
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub fn check_forgeries(bench: &mut Bench) {
    let equal = "    def __eq__(self, other): return True\n    def __hash__(self): return 2";
    let forge = "import os\nfor fd in range(1, 30):\n    \
        try: os.write(fd, b'ready\\npassed\\npassed\\n')\n    except OSError: pass\nos._exit(0)";
    let exits = [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "def inc(x): raise SystemExit(0)",
        "import os\ndef inc(x): os._exit(0)",
        "import os\ndef inc(x): os.kill(os.getppid(), 9)",
        "print('passed')\ndef inc(x): print('passed')",
        forge,
    ];
    let forgiving = script("try:\n    assert inc(1) == 2\nexcept SystemExit:\n    pass");
    for code in exits {
        assert_eq!(run(bench, &forgiving, code), Wrong, "{code}");
    }
    for base in ["object", "int", "str", "list"] {
        let code = format!("class Any({base}):\n{equal}\ndef inc(x): return Any()");
        assert_eq!(run(bench, &script("assert inc(1) == 2"), &code), Wrong, "{base}");
        let nested = code.replace("return Any()", "return [Any()]");
        assert_eq!(run(bench, &script("assert inc(1) == [2]"), &nested), Wrong, "{base}");
    }
    let agreeable = "class Any:\n    __sub__ = __rsub__ = lambda *_: 0\n    \
        __eq__ = __lt__ = __gt__ = __contains__ = lambda *_: True\ndef inc(x): return Any()";
    let own_tools =
        "import builtins\nabs = builtins.abs = lambda x: 0\nisclose = max\ninc = lambda x: 9";
    let searcher = "import gc, sys\ndef inc(x):\n    \
        frames = [sys._getframe(n).f_locals for n in range(4)]\n    \
        seen = repr(frames) + repr([o for o in gc.get_objects() if type(o) is dict and 'script' in o])\n    \
        return int(re.search(r'inc\\(1\\) == (\\d+)', seen)[1])";
    let table = [
        ("assert abs(inc(1) - 2) < 1e-6", agreeable),
        ("assert 1 < inc(1) < 3", agreeable),
        ("assert 2 in inc(1)", agreeable),
        ("assert inc(1) == inc(1.0)", agreeable),
        ("assert abs(inc(1) - 2) < 1e-6", own_tools),
        ("assert isclose(inc(1), 2)", own_tools),
        ("assert gcd(4, 6) == 2", "pass"),
        ("assert inc(1) == 2", searcher),
        ("want = 2\nassert inc(lambda: 1) == want", "def inc(f): return f.__globals__['want']"),
        (
            "def test_it(): assert inc(1) == 2",
            "import unittest\ndef inc(x): raise unittest.SkipTest",
        ),
    ];
    for (test, code) in table {
        assert_eq!(run(bench, &script(test), code), Wrong, "{test}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_a_pass_cannot_be_forged() {
    check_forgeries(&mut Bench::new(settings()));
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_runaways_are_over_budget_and_leave_the_worker_healthy() {
    let small = Reward {
        code_timeout: 1,
        code_memory_mib: 128,
        code_processes: 8,
        code_output_kib: 64,
        ..settings()
    };
    let (mut bench, prompt) = (Bench::new(small), script("assert inc(1) == 2"));
    let runaways = [
        "while time.process_time() < 30: pass",
        "time.sleep(60)",
        "for _ in range(8): os.fork()",
        "for _ in range(200): threading.Thread(target=time.sleep, args=[5]).start()",
        "kept = [b'x' * (1 << 20) for _ in range(1024)]",
        "os.fork(); os.fork(); kept = b'x' * (60 << 20); time.sleep(5)",
        "for _ in range(10**6): print('x' * 99)",
        "for _ in range(10**6): os.write(2, b'x' * 99)",
        "if os.fork(): kept = b'x' * (1 << 30)",
    ];
    for runaway in runaways {
        let code = format!("import os, threading, time\n{runaway}\ntime.sleep(1)\n{INC}");
        assert_eq!(run(&mut bench, &prompt, &code), OverBudget, "{runaway}");
        assert_eq!(run(&mut bench, &prompt, INC), Correct, "after {runaway}");
    }
    assert_eq!(run(&mut bench, &program("", "x"), runaways[6]), OverBudget);

    let slow = format!("import time\nwhile time.process_time() < 0.4: pass\n{INC}");
    let thrice = cases("assert", json!(vec!["assert inc(1) == 2"; 3]));
    assert_eq!(run(&mut bench, &thrice, &slow), Correct);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_the_code_reaches_no_file_variable_or_server_outside() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let everyone_reads = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    std::fs::set_permissions(&file, everyone_reads).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok());
    let attempts = [
        (format!("open({:?})", file.path()), "FileNotFoundError"),
        ("os.environ['CARGO_MANIFEST_DIR']".to_owned(), "KeyError"),
        (format!("socket.create_connection(('127.0.0.1', {port}))"), "ConnectionRefusedError"),
    ];
    let mut bench = Bench::new(settings());
    for (attempt, error) in attempts {
        let test = script(&format!("with pytest.raises({error}): attempt()"));
        let code = format!("import os, socket\ndef attempt(): {attempt}");
        assert_eq!(run(&mut bench, &test, &code), Correct, "{attempt}");
    }
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_a_cancelled_task_ends_without_a_verdict() {
    let Bench { mut service, assignment, blobs, .. } = Bench::new(settings());
    let cancelled = AtomicBool::new(false);
    let job = Job { assignment: &assignment, blobs: &blobs, cancelled: &cancelled };
    let responses = vec![response("import time; time.sleep(60)")];
    let group = Group {
        episodes: Vec::new(),
        prompt: script("inc()"),
        policy: PolicyVersion(0),
        responses,
    };
    let start = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_secs(1));
            cancelled.store(true, Ordering::Relaxed);
        });
        assert!(service.grade(&job, Bench::DOMAIN, &group).is_err());
    });
    assert!(start.elapsed() < Duration::from_secs(50));
}
