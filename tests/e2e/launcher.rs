//! The two programs that `cargo install` and the archive hold.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_missing_libtorch_gives_instructions_that_mend_it() {
    let prefix = tempfile::Builder::new().prefix("it's here").tempdir().unwrap();
    let at = |name: &str| prefix.path().join(name);
    fs::create_dir_all(at("bin")).unwrap();
    let build = ["--edition=2024", "src/launcher.rs", "-o"];
    succeeds(Command::new("rustc").args(build).arg(at("bin/reroll")));
    // As from /usr/local/bin.
    symlink(at("bin/reroll"), at("link")).unwrap();
    let reroll = |argument| {
        let mut command = Command::new(at("link"));
        let output = command.arg(argument).env_remove("LD_LIBRARY_PATH").output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (status, said) = reroll("--version");
    assert!(status == Some(1) && said.contains("reroll-torch, which belongs beside"), "{said}");

    // As on another machine, which lacks the folder that the build took libtorch from.
    fs::copy(env!("CARGO_BIN_EXE_reroll"), at("bin/reroll-torch")).unwrap();
    let patchelf =
        |args: &[&str]| succeeds(Command::new("patchelf").args(args).arg(at("bin/reroll-torch")));
    let searched = patchelf(&["--print-rpath"]);
    let (beside, built_with) = searched.trim().split_once(':').unwrap();
    patchelf(&["--set-rpath", beside]);
    let (status, said) = reroll("--version");
    assert!(status == Some(1) && said.contains("cannot find libtorch_cpu.so"), "{said}");

    let pip = said.lines().find(|line| line.contains("pip install")).unwrap();
    let words = succeeds(Command::new("bash").args(["-c", &format!("printf '%s\\n' {pip}")]));
    let (setup, page) =
        (fs::read_to_string("ops/setup.sh"), fs::read_to_string("docs/guides/install.md"));
    let (setup, page) = (setup.unwrap(), page.unwrap());
    for wheel in words.lines().filter(|word| word.contains("==")) {
        assert!(setup.contains(wheel.split("==").last().unwrap()) && page.contains(wheel));
    }
    let target = Path::new(words.lines().skip_while(|word| *word != "--target").nth(1).unwrap());
    fs::create_dir_all(target).unwrap();
    symlink(Path::new(built_with).parent().unwrap(), target.join("torch")).unwrap();
    let wheels = Path::new(built_with).ancestors().nth(2).unwrap();
    symlink(wheels.join("nvidia"), target.join("nvidia")).unwrap();
    assert_eq!(reroll("--version"), (Some(0), format!("reroll {}\n", env!("CARGO_PKG_VERSION"))));
    let (status, said) = reroll("nonsense");
    assert!(status == Some(2) && said.contains("Usage: reroll ["), "{said}");
}
