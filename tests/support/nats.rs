//! A real nats-server on a loopback port of its own choosing.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::{fs, thread, time::Duration};
use tempfile::TempDir;

pub struct Nats {
    child: Child,
    store: TempDir,
    pub url: String,
}

impl Nats {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// With more arguments, of which a `-p` wins.
    pub fn with(more: &[&str]) -> Self {
        let store = TempDir::new().unwrap();
        let child = Command::new("nats-server")
            .args(["-js", "-a", "127.0.0.1", "-p", "-1", "-sd"])
            .arg(store.path())
            .arg("--ports_file_dir")
            .arg(store.path())
            .args(more)
            .stderr(Stdio::null())
            .spawn()
            .expect("nats-server is on PATH; ops/test installs it");
        let mut nats = Self { child, store, url: String::new() };
        for _ in 0..3000 {
            let listening =
                |url: &String| TcpStream::connect(url.rsplit('/').next().unwrap()).is_ok();
            if let Some(url) = nats.announced_url().filter(listening) {
                nats.url = url;
                return nats;
            }
            thread::sleep(Duration::from_millis(10));
        }
        panic!("nats-server did not start");
    }

    fn announced_url(&self) -> Option<String> {
        let path = self.store.path().join(format!("nats-server_{}.ports", self.id()));
        let ports: serde_json::Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        Some(ports["nats"][0].as_str()?.to_owned())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `kill -9`, and a new server with nothing stored at the same address.
    pub fn crash(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        *self = Self::with(&["-p", self.url.rsplit(':').next().unwrap()]);
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
