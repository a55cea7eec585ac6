use crate::harness::*;
use std::{fs, process::Command};

#[test]
fn the_starter_files_train_from_their_own_folder_and_never_replace_the_users() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("new");
    let init = || reroll(&["init", folder.to_str().unwrap()]);
    init().says(0, "`reroll run quickstart.yaml`");
    init().ok();
    let model = std::path::absolute("tests/fixtures/tiny-chat").unwrap();
    let small = [&format!("pretrain={}", model.display()), "max_steps=1", "prompt_length=200"];
    let mut run = Command::new(env!("CARGO_BIN_EXE_reroll"));
    let output =
        run.current_dir(&folder).args(["run", "quickstart.yaml"]).args(small).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    fs::write(folder.join("quickstart.yaml"), "mine").unwrap();
    init().says(2, "quickstart.yaml exists already");
    assert_eq!(fs::read_to_string(folder.join("quickstart.yaml")).unwrap(), "mine");
}

#[test]
fn bash_completes_a_command() {
    let script = reroll(&["completions", "bash"]).ok().stdout;
    let ask =
        "COMP_WORDS=(reroll repl); COMP_CWORD=1; _reroll reroll repl reroll; echo ${COMPREPLY[@]}";
    let output = Command::new("bash").args(["-c", &format!("{script}\n{ask}")]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "replay\n");
}
