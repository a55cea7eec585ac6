//! Where `view` listens, whom it answers, and how it starts and ends.

use super::View;
use crate::harness::{Run, copy_folder, reroll};
use std::{fs, net::TcpListener};

const STORED: &str = "tests/fixtures/stored-run-1";

#[test]
fn by_default_it_takes_a_free_port_of_loopback_and_ends_cleanly_on_sigterm() {
    let mut views = [(); 2].map(|()| View::start(&[STORED]));
    assert_ne!(views[0].url, views[1].url);
    for view in &mut views {
        let port: u16 = view.address().strip_prefix("127.0.0.1:").unwrap().parse().unwrap();
        if let Ok(sockets) = fs::read_to_string("/proc/net/tcp") {
            assert!(sockets.contains(&format!(" 0100007F:{port:04X} 00000000:0000 0A")));
        }
        assert!(view.send("GET /", &[]).body.contains("<title>reroll</title>"));
        // SAFETY: `kill` takes no pointers, and the child has not been reaped.
        assert_eq!(unsafe { libc::kill(view.child.id() as i32, libc::SIGTERM) }, 0);
        assert_eq!(view.child.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let nothing = Run::new(&[]);
    nothing.command("view", &[]).says(2, "holds no run");
    reroll(&["view", STORED, "--parent", &nothing.path]).says(2, "holds no run");
    reroll(&["view", STORED, "--allow-host", "gpu-1:8420"]).says(2, "without scheme, port");
    reroll(&["view", STORED, "--listen", "somewhere"]).says(2, "expected a port");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    reroll(&["view", STORED, "--listen", &address]).says(1, &format!("cannot listen on {address}"));
}

#[test]
fn only_its_own_page_is_answered_and_only_to_read() {
    let view = View::of(STORED, &["--allow-host", "GPU-1.test"]);
    let own_origin = format!("Origin: http://{}", view.address());
    let link = ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"];
    let cases: [(&str, &[&str], u16); _] = [
        ("GET /api/run", &["Host: localhost:9"], 200),
        ("GET /api/run", &["Host: [::1]:9"], 200),
        ("GET /api/run", &["Host: gpu-1.test"], 200),
        ("GET /api/run", &["Host: rebound.test"], 403),
        ("GET /api/run", &["Host: localhost.rebound.test"], 403),
        ("GET /api/run", &["Host: 127.0.0.1.rebound.test"], 403),
        ("GET /api/run", &["Host: "], 403),
        ("GET /", &["Host: rebound.test", link[0], link[1]], 403),
        ("GET /api/run", &[&own_origin, "Sec-Fetch-Site: same-origin"], 200),
        ("GET /api/run", &["Origin: http://other.test"], 403),
        ("GET /api/run", &["Origin: null"], 403),
        ("GET /api/run", &["Sec-Fetch-Site: same-site"], 403),
        ("GET /api/run", &link, 403),
        ("GET /", &link, 200),
        ("GET /", &[link[0], "Sec-Fetch-Dest: iframe"], 403),
        ("OPTIONS /api/run", &[], 405),
        ("POST /api/run", &[], 405),
        ("DELETE /", &[], 405),
        ("GET /log/head", &[], 404),
        ("GET /js/../../Cargo.toml", &[], 404),
        ("GET /api/group?split=train&step=99&index=0", &[], 404),
        ("GET /api/group?split=train&step=-1&index=0", &[], 400),
        ("GET /api/lanes?step=18446744073709551615", &[], 404),
        ("GET /api/groups?split=train&step=18446744073709551615", &[], 200),
    ];
    for (request, headers, status) in cases {
        let answer = view.send(request, headers);
        assert_eq!(answer.status, status, "{request} {headers:?}: {}", answer.body);
        assert!(answer.headers.contains("frame-ancestors 'none'"), "{request}");
        assert!(!answer.headers.contains("access-control-"), "{request}");
    }
}

#[test]
fn it_waits_for_a_run_and_notices_when_another_takes_its_place() {
    let (place, other) = (Run::new(&[]), Run::finished(&["max_steps=1", "~validation"]));
    let view = View::of(&place.path, &["--wait"]);
    assert!(view.get("run")["run"].is_null());
    assert!(!place.folder().0.exists(), "view writes nothing");

    for source in [STORED, &other.path] {
        let draft = place.dir.path().join("draft");
        copy_folder(source, &draft);
        let _ = fs::remove_dir_all(&place.path);
        fs::rename(draft, &place.path).unwrap();
        let status = place.status();
        view.summary_when("the run is shown", |summary| {
            summary["run"]["id"] == status["run"]
                && summary["run"]["standing"]["step"] == status["step"]
                && summary["damage"].is_null()
        });
    }
}
