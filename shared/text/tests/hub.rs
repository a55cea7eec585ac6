//! Downloads from a hub on loopback that answers as huggingface.co does: large files redirect to
//! a store at another address.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reroll_text::{Hub, Result};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

const COMMIT: &str = "0123456789012345678901234567890123456789";
const INDEX: &str =
    r#"{"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}"#;
const FILES: [(&str, &str); 7] = [
    ("config.json", "{}"),
    ("tokenizer.json", "tokenizer"),
    ("chat_template.jinja", "template"),
    ("model.safetensors.index.json", INDEX),
    ("1.safetensors", "the first shard of the weights"),
    ("2.safetensors", "the second shard"),
    ("pytorch_model.bin", "never needed"),
];

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Cut,
    Stall,
    Damage,
}

#[derive(Default)]
struct State {
    files: BTreeMap<&'static str, &'static str>,
    store: String,
    /// Applies to the bodies that the store sends.
    fault: Option<Fault>,
    /// The heads of all requests, in lower case.
    requests: Vec<String>,
}

struct Fixture {
    hub: Hub,
    state: Arc<Mutex<State>>,
    _cache: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let state = Arc::new(Mutex::new(State { files: FILES.into(), ..State::default() }));
        state.lock().unwrap().store = serve(state.clone());
        let cache = tempfile::tempdir().unwrap();
        let hub = Hub {
            endpoint: serve(state.clone()),
            cache: cache.path().to_owned(),
            token: Some("secret".to_owned()),
            offline: false,
            timeout: Duration::from_secs(20),
        };
        Self { hub, state, _cache: cache }
    }

    fn model(&self) -> Result<PathBuf> {
        self.hub.model("team/model", |_| Ok(()))
    }

    fn requests_with(&self, parts: &[&str]) -> usize {
        let state = self.state.lock().unwrap();
        state
            .requests
            .iter()
            .filter(|request| parts.iter().all(|part| request.contains(part)))
            .count()
    }
}

fn serve(state: Arc<Mutex<State>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = state.clone();
            std::thread::spawn(move || answer(stream, &state));
        }
    });
    address
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(std::io::Result::ok);
    let request =
        lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").to_lowercase();
    let (head, body, fault) = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let (head, body) = route(&state, &request);
        (head, body, state.fault.filter(|_| request.contains(" /store/")))
    };
    write!(
        stream,
        "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    )?;
    match fault {
        _ if request.starts_with("head") => Ok(()),
        None => stream.write_all(body.as_bytes()),
        Some(Fault::Damage) => stream.write_all(body.to_uppercase().as_bytes()),
        Some(Fault::Cut) => stream.write_all(&body.as_bytes()[..body.len() / 2]),
        Some(Fault::Stall) => std::io::copy(&mut stream, &mut std::io::sink()).map(drop),
    }
}

fn route(state: &State, request: &str) -> (String, &'static str) {
    let path: Vec<_> = request.split(' ').nth(1).unwrap().split('/').skip(1).collect();
    let file = path[path.len() - 1];
    let Some(&body) = state.files.get(file) else {
        return ("404 Not Found\r\nx-error-code: EntryNotFound".to_owned(), "");
    };
    let sha256 = format!("{:x}", Sha256::digest(body));
    let offset = request
        .split_once("range: bytes=")
        .map(|(_, range)| range.split('-').next().unwrap().parse().unwrap());
    match (path[0], offset) {
        ("store", Some(offset)) => ("206 Partial Content".to_owned(), &body[offset..]),
        ("store", None) => ("200 OK\r\netag: \"of-the-store\"".to_owned(), body),
        ("api", _) => {
            (format!("200 OK\r\nx-repo-commit: {COMMIT}\r\netag: W/\"{}\"", &sha256[..40]), body)
        }
        ("team", _) if file.ends_with(".safetensors") => {
            let about = format!(
                "x-repo-commit: {COMMIT}\r\nx-linked-etag: \"{sha256}\"\r\nx-linked-size: {}",
                body.len()
            );
            (format!("302 Found\r\n{about}\r\nlocation: {}/store/{file}", state.store), "")
        }
        ("team", _) => (format!("307 Temporary Redirect\r\nlocation: /api/{file}"), ""),
        ("busy", _) if state.requests.len() == 1 => {
            ("429 Too Many Requests\r\nratelimit: \"resolvers\";r=0;t=2".to_owned(), "")
        }
        ("busy", _) => (format!("307 Temporary Redirect\r\nlocation: /api/{file}"), ""),
        ("swamped", _) => ("429 Too Many Requests\r\nretry-after: 3600".to_owned(), ""),
        ("gated", _) => ("401 Unauthorized\r\nx-error-code: GatedRepo".to_owned(), ""),
        ("broken", _) => ("503 Service Unavailable".to_owned(), ""),
        _ => ("401 Unauthorized".to_owned(), ""),
    }
}

fn assert_whole(folder: &Path) {
    for (name, content) in &FILES[..6] {
        assert_eq!(std::fs::read_to_string(folder.join(name)).unwrap(), *content);
    }
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 6);
}

#[track_caller]
fn assert_fails(outcome: Result<PathBuf>, is_input: bool, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.is_input() == is_input && error.to_string().contains(cause), "{error:?}");
}

#[test]
fn downloads_the_needed_files_once_into_pythons_layout() {
    let fixture = Fixture::new();
    let folder = fixture.model().unwrap();
    assert_whole(&folder);
    let repo = fixture.hub.cache.join("models--team--model");
    assert_eq!(folder, repo.join("snapshots").join(COMMIT));
    assert_eq!(std::fs::read_to_string(repo.join("refs/main")).unwrap(), COMMIT);
    assert!(std::fs::read_link(folder.join("config.json")).unwrap().starts_with("../../blobs"));

    let requests = fixture.requests_with(&[]);
    assert_eq!(fixture.model().unwrap(), folder);
    assert_eq!(fixture.requests_with(&[]), requests);
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let fixture = Fixture::new();
    fixture.model().unwrap();
    assert_eq!(fixture.requests_with(&[" /store/"]), 2);
    assert_eq!(fixture.requests_with(&[" /store/", "secret"]), 0);
    assert_eq!(
        fixture.requests_with(&["authorization: bearer secret"]),
        fixture.requests_with(&[]) - 2
    );
}

#[test]
fn a_refused_model_costs_no_weights() {
    let fixture = Fixture::new();
    let check = |folder: &Path| {
        Err(format!("refused {}", std::fs::read_to_string(folder.join("config.json")).unwrap()))
    };
    assert_fails(fixture.hub.model("team/model", check), true, "refused {}");
    assert_eq!(fixture.requests_with(&["safetensors"]), 0);
}

#[test]
fn a_failed_download_leaves_nothing_broken() {
    for (fault, cause) in [
        (Fault::Cut, "cannot download"),
        (Fault::Stall, "timed out"),
        (Fault::Damage, "arrived damaged"),
    ] {
        let mut fixture = Fixture::new();
        fixture.state.lock().unwrap().fault = Some(fault);
        let timeout =
            if fault == Fault::Stall { Duration::from_millis(200) } else { fixture.hub.timeout };
        assert_fails(
            Hub { timeout, ..fixture.hub.clone() }.model("team/model", |_| Ok(())),
            false,
            cause,
        );

        fixture.hub.offline = true;
        assert_fails(fixture.model(), true, "HF_HUB_OFFLINE");
        fixture.hub.offline = false;
        fixture.state.lock().unwrap().fault = None;
        assert_whole(&fixture.model().unwrap());
        // Three cut attempts brought 15, 7 and 4 of the first shard's 30 bytes.
        assert_eq!(
            fixture.requests_with(&[" /store/1", "range: bytes=26-"]),
            usize::from(fault == Fault::Cut)
        );
    }
}

#[test]
fn a_rate_limit_is_waited_out_unless_that_would_take_too_long() {
    let (fixture, started) = (Fixture::new(), std::time::Instant::now());
    assert_whole(&fixture.hub.model("busy/model", |_| Ok(())).unwrap());
    assert!(started.elapsed() >= Duration::from_secs(2));
    assert_fails(fixture.hub.model("swamped/model", |_| Ok(())), true, "429");
}

#[test]
fn simultaneous_downloads_share_each_file() {
    let fixture = Fixture::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_whole(&fixture.model().unwrap()));
        }
    });
    assert_eq!(fixture.requests_with(&[" /store/"]), 2);
}

#[test]
fn a_frozen_download_in_another_process_is_not_awaited_for_ever() {
    let mut fixture = Fixture::new();
    fixture.hub.timeout = Duration::from_millis(200);
    let locks = fixture.hub.cache.join(".locks/models--team--model");
    std::fs::create_dir_all(&locks).unwrap();
    let lock = std::fs::File::create(locks.join(format!("{:x}.lock", Sha256::digest(FILES[4].1))))
        .unwrap();
    lock.lock().unwrap();
    assert_fails(fixture.model(), false, "has stalled");
}

#[test]
fn a_file_that_python_never_asked_for_is_fetched_unless_offline() {
    let mut fixture = Fixture::new();
    let template = fixture.model().unwrap().join("chat_template.jinja");
    std::fs::remove_file(&template).unwrap();
    let requests = fixture.requests_with(&[]);
    fixture.hub.offline = true;
    fixture.model().unwrap();
    assert_eq!(fixture.requests_with(&[]), requests);
    fixture.hub.offline = false;
    assert_whole(&fixture.model().unwrap());
}

#[test]
fn each_refusal_names_its_cause() {
    let fixture = Fixture::new();
    let named = |name| fixture.hub.model(name, |_| Ok(()));
    assert_fails(named("nobody/model"), true, "check the name");
    assert_fails(named("gated/model"), true, "is gated");
    assert_fails(named("broken/model"), false, "503");
    assert_fails(named("./model"), true, "does not exist");
    let schemeless =
        Hub { endpoint: fixture.hub.endpoint.replace("http://", ""), ..fixture.hub.clone() };
    assert_fails(schemeless.model("team/model", |_| Ok(())), true, "HF_ENDPOINT");

    for (index, cause) in [
        (None, "no weights in safetensors"),
        (Some(r#"{"weight_map": {"a": "../a"}}"#), "not the name of a file"),
    ] {
        let fixture = Fixture::new();
        let mut state = fixture.state.lock().unwrap();
        state.files.remove(FILES[3].0);
        state.files.extend(index.map(|index| (FILES[3].0, index)));
        drop(state);
        assert_fails(fixture.model(), true, cause);
    }
}
