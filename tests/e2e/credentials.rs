//! Logins and TLS, against a real nats-server.

use crate::{harness::*, nats::Nats};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;

type Variables<'a> = [(&'a str, &'a str)];

fn worker(url: &str, variables: &Variables) -> Process {
    spawn_with(&["serve", "advantage"], &[variables, &[("REROLL_NATS_URL", url)]].concat())
}

#[track_caller]
fn is_admitted(url: &str, variables: &Variables) {
    let mut worker = worker(url, variables);
    wait_until("it connects or ends", || worker.stderr().contains("serving") || worker.has_ended());
    assert!(!worker.has_ended());
}

/// Every secret in these tests contains `s3cret`.
#[track_caller]
fn is_refused(url: &str, variables: &Variables, words: &str) {
    let ended = worker(url, variables).wait().says(2, words);
    assert!(!ended.stderr.contains("s3cret"), "{}", ended.stderr);
}

fn with_login(nats: &Nats, login: &str) -> String {
    nats.url.replace("://", &format!("://{login}@"))
}

#[test]
fn a_wrong_or_missing_password_is_named_as_such() {
    let nats = Nats::with(&["--user", "ada", "--pass", "s3cret/@ 1"]);
    let (user, right) = (("NATS_USER", "ada"), ("NATS_PASSWORD", "s3cret/@ 1"));
    is_admitted(&nats.url, &[user, right, ("NATS_TOKEN", ""), ("NATS_CA", "")]);
    is_admitted(&with_login(&nats, "ada:s3cret%2F%40%201"), &[("NATS_PASSWORD", "overruled")]);
    is_admitted(&with_login(&nats, "ada"), &[right]);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{}\n", right.1)).unwrap();
    is_admitted(&nats.url, &[user, ("NATS_PASSWORD_FILE", file.path().to_str().unwrap())]);

    let wrong = ("NATS_PASSWORD", "s3cret2");
    is_refused(&nats.url, &[user, wrong], "refused the user or password (from NATS_USER and");
    is_refused(
        &with_login(&nats, "ada:s3cret2"),
        &[],
        "refused the user or password (from the URL",
    );
    is_refused(&nats.url, &[], "needs credentials: set NATS_USER");
    is_refused(&nats.url, &[user, ("NATS_PASSWORD", "")], "NATS_PASSWORD is not set");
    is_refused(&nats.url, &[right], "NATS_PASSWORD needs NATS_USER");
    is_refused(&nats.url, &[user, right, ("NATS_TOKEN", "s3cret")], "set only one of");
    is_refused(&format!("{}/s3cret@x", nats.url), &[], "percent-encode");
    is_refused("", &[], "a worker needs --nats URL");
}

#[test]
fn a_token_comes_from_the_environment_or_the_url() {
    let nats = Nats::with(&["--auth", "s3cret"]);
    is_admitted(&nats.url, &[("NATS_TOKEN", "s3cret")]);
    is_admitted(&with_login(&nats, "s3cret"), &[]);
    is_refused(&nats.url, &[("NATS_TOKEN", "s3cret2")], "refused the token (from NATS_TOKEN)");
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims});
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_credentials_file_must_come_from_an_account_of_the_server() {
    let dir = TempDir::new().unwrap();
    let write = |name: &str, text: String| {
        fs::write(dir.path().join(name), text).unwrap();
        dir.path().join(name).display().to_string()
    };
    let operator = KeyPair::new_operator();
    let [system, account, stranger] = [(); 3].map(|()| KeyPair::new_account());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "mem_storage": -1,
        "disk_storage": -1, "streams": -1, "consumer": -1});
    let settings = json!({
        "operator": jwt(&operator, &operator, json!({"type": "operator", "version": 2})),
        "system_account": system.public_key(),
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public_key(): jwt(&operator, &system, json!({"type": "account", "version": 2})),
            account.public_key():
                jwt(&operator, &account, json!({"type": "account", "version": 2, "limits": limits})),
        },
    });
    let nats = Nats::with(&["-c", &write("server.conf", format!("{settings:#}\n"))]);
    let credentials = |issuer: &KeyPair| {
        let user = KeyPair::new_user();
        let claims = json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1});
        let blocks = [
            ("NATS USER JWT", jwt(issuer, &user, claims)),
            ("USER NKEY SEED", user.seed().unwrap()),
        ];
        let block =
            |(name, text)| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
        write("user.creds", blocks.map(block).concat())
    };
    is_admitted(&nats.url, &[("NATS_CREDS", &credentials(&account))]);
    is_refused(&nats.url, &[("NATS_CREDS", &credentials(&stranger))], "refused the credentials");
    is_refused(&nats.url, &[("NATS_CREDS", &write("bad", "s3cret".into()))], "JWT and NKey seed");
    is_refused(&nats.url, &[("NATS_CREDS", "s3cret")], "cannot read the file that NATS_CREDS");
}

/// The paths of a new certificate and its key. Without an issuer it is an authority.
fn certify(dir: &Path, name: &str, issuer: Option<&[String; 2]>) -> [String; 2] {
    let [certificate, key] = ["pem", "key"].map(|end| format!("{}/{name}.{end}", dir.display()));
    let mut command = Command::new("openssl");
    command.args("req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '));
    command.args(["-subj", &format!("/CN={name}"), "-out", &certificate, "-keyout", &key]);
    if let Some([authority, its_key]) = issuer {
        command.args(["-CA", authority, "-CAkey", its_key]);
        command.args(
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE".split(' '),
        );
    }
    let output = command.output().expect("openssl is on PATH; ops/test installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    [certificate, key]
}

#[test]
fn a_run_over_mutual_tls_needs_trusted_certificates_and_keeps_its_secrets() {
    let dir = TempDir::new().unwrap();
    let [authority, other] = ["authority", "other"].map(|name| certify(dir.path(), name, None));
    let [server, client] =
        ["server", "client"].map(|name| certify(dir.path(), name, Some(&authority)));
    let config = dir.path().join("server.conf");
    let tls = json!({"cert_file": server[0], "key_file": server[1], "ca_file": authority[0],
        "verify": true, "timeout": 30});
    fs::write(&config, format!("tls: {tls:#}\n")).unwrap();
    let nats = Nats::with(&["-c", config.to_str().unwrap(), "--user", "ada", "--pass", "s3cret"]);
    let url = with_login(&nats, "ada:s3cret");
    assert!(url.starts_with("tls://"));
    let [trust, certificate, key] =
        [("NATS_CA", &*authority[0]), ("NATS_CERT", &*client[0]), ("NATS_KEY", &*client[1])];

    is_refused(&url, &[certificate, key], "is not trusted");
    is_refused(&url, &[("NATS_CA", &other[0]), certificate, key], "is not trusted");
    is_refused(&url, &[trust], "NATS_CERT and NATS_KEY name this client's certificate");
    is_refused(&url, &[trust, certificate], "must be set together");
    is_refused(&url, &[("NATS_CA", &client[1])], "holds no CERTIFICATE");
    let plain = Nats::start();
    is_refused(&with_login(&plain, "s3cret").replace("nats:", "tls:"), &[], "does not offer it");

    let run = Run::new(&[]);
    let args = ["run", TINY, &run.output_dir(), "max_steps=1", "--nats", &url];
    let ended = spawn_with(&args, &[trust, certificate, key]).wait().says(0, "finished 1 steps");
    assert!(!format!("{ended:?}{:?}", run.records()).contains("s3cret"));
}
