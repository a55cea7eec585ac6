//! Runs the shell blocks of each page in order, in a folder of its own and on the tiny model. A block
//! under `<!-- not run: WHY -->` only has its syntax and reroll's arguments checked.

use crate::harness::*;
use std::net::TcpListener;
use std::os::unix::{fs::symlink, process::CommandExt};
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, Stdio};
use std::{env, fs};
use tempfile::TempDir;

const SHIM: &str = "tests/e2e/docs/reroll.sh";
/// Those that the pages name. Each is replaced by a free one.
const PORTS: [&str; 2] = ["4222", "9100"];

struct Block {
    script: String,
    runs: bool,
}

fn pages() -> Vec<PathBuf> {
    let folders = ["docs", "docs/guides", "docs/reference", "docs/internals"];
    let mut pages = Vec::from_iter(folders.into_iter().flat_map(entries));
    pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
    pages.push("README.md".into());
    pages
}

fn blocks(page: &Path) -> Vec<Block> {
    let text = fs::read_to_string(page).unwrap();
    let block = |(at, fence): (usize, &str)| Block {
        script: text[at + fence.len()..].split("\n```").next().unwrap().to_owned(),
        runs: !text[..at].lines().last().unwrap().starts_with("<!-- not run: "),
    };
    text.match_indices("```sh\n").map(block).collect()
}

/// A hub cache in which the tiny model goes by the names of the real ones.
fn fill_hub(hub: &Path) {
    for size in ["135M", "360M"] {
        let repository = hub.join(format!("models--HuggingFaceTB--SmolLM2-{size}-Instruct"));
        let (commit, snapshots) = ("0".repeat(40), repository.join("snapshots"));
        fs::create_dir_all(repository.join("refs")).unwrap();
        fs::create_dir(&snapshots).unwrap();
        fs::write(repository.join("refs/main"), &commit).unwrap();
        copy_folder("tests/fixtures/tiny-chat", snapshots.join(&commit));
        let config = snapshots.join(commit).join("config.json");
        let longer = fs::read_to_string(&config).unwrap().replace(": 512,", ": 4096,");
        fs::write(config, longer).unwrap();
    }
}

/// What a reader has: the checkout's scripts and recipes, and files of their own.
fn readers_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    for name in ["bin/reroll", "ops/run", "target/release/reroll"] {
        fs::create_dir_all(at(name).parent().unwrap()).unwrap();
        symlink(absolute(SHIM).unwrap(), at(name)).unwrap();
    }
    for name in ["ops/test", "ops/package", "ops/wheel", "ops/gpu-check"] {
        symlink("/bin/true", at(name)).unwrap();
    }
    copy_folder("configs", at("configs"));
    fill_hub(&at("hub"));
    fs::copy("configs/graders/concise.py", at("my_grader.py")).unwrap();
    fs::copy("tests/fixtures/tiny-train.jsonl", at("other.jsonl")).unwrap();
    fs::write(at("answers.jsonl"), r#"{"response": "\\boxed{7}", "ground_truth": "7"}"#).unwrap();
    fs::create_dir(at("examples")).unwrap();
    copy_folder("examples/function-calling", at("examples/function-calling"));
    let like_snips = |rows| {
        let row = |n: u32| {
            let arguments = serde_json::json!({"track": n.to_string()});
            let row = serde_json::json!({"request": format!("Play {n}"), "function": "Play", "arguments": arguments});
            format!("{row}\n")
        };
        String::from_iter((0..rows).map(row))
    };
    fs::create_dir(at("snips")).unwrap();
    fs::write(at("snips/train.jsonl"), like_snips(100)).unwrap();
    fs::write(at("snips/test.jsonl"), like_snips(8)).unwrap();
    folder
}

/// Makes the runs that a page takes for granted.
fn prelude(script: &str) -> String {
    let quick_start = "reroll run configs/quickstart.yaml rollout_batch_size=2 response_length=4 \
                       num_return_sequences_in_group=8 \
                       actor_train.training_args.per_device_train_batch_size=16";
    let mut lines = Vec::new();
    if script.contains("reroll view output/quickstart") {
        lines.push(format!("{quick_start} max_steps=1"));
    }
    if script.contains(" RUN") {
        let grader = if script.contains("grader_file") {
            "rewards.arithmetic.worker_cls=python rewards.arithmetic.grader_file=my_grader.py"
        } else {
            ""
        };
        lines.push(format!("{quick_start} max_steps=21 output_dir=RUN {grader}"));
    }
    lines.join("\n")
}

/// Whatever the script leaves in the background is killed. The error is the end of its output.
fn bash(page: &Path, script: &str) -> Result<(), String> {
    let folder = readers_folder();
    let folder = folder.path();
    let log = fs::File::create(folder.join("bash.log")).unwrap();
    let mut bash = Command::new("bash")
        .args(["-euxo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("PATH", format!("{}/bin:{}", folder.display(), env::var("PATH").unwrap()))
        .env("REAL_REROLL", env!("CARGO_BIN_EXE_reroll"))
        .env("HF_HUB_CACHE", folder.join("hub"))
        .env("HF_HUB_OFFLINE", "1")
        .env("TMPDIR", folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .process_group(0)
        .spawn()
        .unwrap();
    let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_until(&format!("{} ends", page.display()), || bash.try_wait().unwrap().is_some());
    }));
    // SAFETY: `kill` takes no pointers.
    unsafe { libc::kill(-(bash.id() as i32), libc::SIGKILL) };
    let (status, log) = (bash.wait().unwrap(), fs::read(folder.join("bash.log")).unwrap());
    if ended.is_ok() && status.success() {
        return Ok(());
    }
    let end = &log[log.len().saturating_sub(3000)..];
    Err(format!("{page:?}:\n{}", String::from_utf8_lossy(end)))
}

#[test]
fn the_commands_of_every_page_succeed() {
    assert!(run_pages(|script| !script.contains("score code")) > 10);
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_commands_of_the_pages_succeed() {
    assert!(run_pages(|script| script.contains("score code")) > 0);
}

/// Runs the pages whose script is `wanted`, and counts them.
fn run_pages(wanted: impl Fn(&str) -> bool) -> usize {
    let mut outcomes = Vec::new();
    for page in pages() {
        let blocks = blocks(&page).into_iter().filter(|block| block.runs);
        let mut script = Vec::from_iter(blocks.map(|block| block.script)).join("\n");
        if script.is_empty() || !wanted(&script) {
            continue;
        }
        for port in PORTS {
            let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            script = script.replace(port, &free.to_string());
        }
        outcomes.push(bash(&page, &format!("{}\n{script}", prelude(&script))));
    }
    let count = outcomes.len();
    let failures = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    count
}

#[test]
fn commands_that_cannot_run_here_have_arguments_that_reroll_knows() {
    // Other programs do nothing, and the reader's own variables are empty.
    let only_reroll =
        "set +u; PATH=$PWD/bin; export ONLY_PARSE=1; command_not_found_handle() { :; }";
    for page in pages() {
        for block in blocks(&page).iter().filter(|block| !block.runs) {
            bash(&page, &format!("{only_reroll}\n{}", block.script)).unwrap();
        }
    }
}

#[test]
fn links_lead_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = |it: &char| it.is_alphanumeric() || " -_".contains(*it);
        String::from_iter(heading.trim_start_matches(['#', ' ']).chars().filter(kept))
            .to_lowercase()
            .replace(' ', "-")
    };
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let prose = String::from_iter(text.split("```").step_by(2));
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(file.exists(), "{page:?} links to {link}");
            let has_heading = || {
                let text = fs::read_to_string(&file).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(wanted.is_empty() || has_heading(), "{page:?} links to {link}");
        }
    }
}
