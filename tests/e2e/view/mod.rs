//! `reroll view`: its routes over HTTP, and its page in Chromium.

mod browser;
mod routes;
mod serving;

use crate::harness::wait_until;
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

/// Killed when dropped.
struct View {
    child: Child,
    url: String,
}

struct Answer {
    status: u16,
    headers: String,
    body: String,
}

impl View {
    /// On a port of its own, once it has read the log.
    fn of(run: &str, more: &[&str]) -> Self {
        let view = Self::start(&[&[run, "--listen", "0"], more].concat());
        view.summary_when("the log is read", |summary| summary["loaded"] == true);
        view
    }

    fn start(args: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reroll"));
        let child = command.arg("view").args(args).stdout(Stdio::piped()).spawn().unwrap();
        let mut view = Self { child, url: String::new() };
        let mut lines = BufReader::new(view.child.stdout.take().unwrap()).lines();
        view.url = lines.next().expect("it prints its URL").unwrap();
        view
    }

    fn address(&self) -> &str {
        self.url.trim_start_matches("http://").trim_end_matches('/')
    }

    /// `request` is a method and a path. The Host header is the usual one unless `headers` has one.
    fn send(&self, request: &str, headers: &[&str]) -> Answer {
        let host = format!("Host: {}", self.address());
        let has_host = headers.iter().any(|header| header.starts_with("Host:"));
        let lines = headers.iter().copied().chain((!has_host).then_some(host.as_str()));
        let headers = Vec::from_iter(lines).join("\r\n");
        let mut stream = TcpStream::connect(self.address()).unwrap();
        let request = format!("{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (headers, body) = answer.split_once("\r\n\r\n").unwrap();
        let status = headers.split(' ').nth(1).unwrap().parse().unwrap();
        Answer { status, headers: headers.to_owned(), body: body.to_owned() }
    }

    #[track_caller]
    fn get(&self, route: &str) -> Value {
        let answer = self.send(&format!("GET /api/{route}"), &[]);
        assert_eq!(answer.status, 200, "{route}: {}", answer.body);
        serde_json::from_str(&answer.body).unwrap()
    }

    fn summary_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_until(what, || holds(&self.get("run")));
        self.get("run")
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}
