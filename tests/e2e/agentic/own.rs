//! The user's own environments, and GEM's.

use super::{AGENTIC, agentic, finished, metric, rollouts};
use crate::harness::{Run, spawn_with, wait_until};
use reroll_protocol::Event;
use std::{fs, process::Command};

const TROUBLED: &str = "tests/e2e/agentic/troubled.py";

/// Settings that put an entry of this type and with these `keys` in the game's place.
fn replacing(env_type: &str, keys: &str) -> Vec<String> {
    vec![
        format!(
            "custom_envs.Own={{env_type:'{env_type}',max_steps:3,max_tokens_per_step:4,{keys}}}"
        ),
        "train_env_manager.tags=[Own]".into(),
        "val_env_manager.tags=[Own]".into(),
        "max_steps=2".into(),
    ]
}

fn own(env_type: &str, keys: &str) -> Run {
    Run { settings: replacing(env_type, keys), ..agentic(&[]) }
}

fn troubled(config: &str) -> Run {
    own("python", &format!("env_file:{TROUBLED},call_timeout:5,env_config:{{{config}}}"))
}

#[test]
fn the_two_examples_train() {
    for (env_type, file) in [("python", "guess.py"), ("command", "guess.pl")] {
        let run = own(env_type, &format!("env_file:configs/environments/{file}"));
        run.launch(&[]).wait().ok();
        assert!(run.events("TaskFailed").is_empty());
        assert!(rollouts(&run).iter().any(|row| row["verdict"] == "correct"), "{file}");
    }
}

#[test]
fn a_crash_a_hang_or_an_error_costs_an_attempt_and_changes_nothing() {
    let calm = troubled("");
    calm.launch(&["val_batch_size=0", "max_steps=1"]).wait().ok();
    for (fault, words) in [
        ("crash", "ended with status 7"),
        ("hang", "no answer in 5 s"),
        ("error", "no such luck (troubled.py, line"),
    ] {
        let marks = tempfile::tempdir().unwrap();
        let run = troubled(&format!("fault:{fault},marks:'{}'", marks.path().display()));
        run.launch(&["val_batch_size=0", "max_steps=1"]).wait().says(0, words);
        assert_eq!(run.digest(), calm.digest());
    }
}

#[test]
fn a_program_that_dies_costs_the_other_episodes_one_attempt_and_masks_only_the_guilty_one() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("fragile.pl");
    let dying = "my %reply; exit if $call eq 'step' && $episode =~ /-0-Train-0-1$/; %reply";
    let source = fs::read_to_string("configs/environments/guess.pl").unwrap();
    fs::write(&script, source.replace("my %reply", dying)).unwrap();
    let run = own("command", &format!("env_file:'{}',max_attempts:2", script.display()));
    run.launch(&[]).wait().says(0, "ended without an answer");
    let masked = [0, 1].map(|step| metric(&run, step, "reward/verdict/grader_error"));
    assert_eq!(masked, [1.0, 0.0]);
    run.command("replay", &["--weights"]).ok();
}

#[test]
fn an_environment_that_keeps_failing_pauses_the_run_until_it_is_mended() {
    let run = troubled("fault:error");
    let launched = run.launch(&["val_batch_size=0"]);
    run.wait_for("the run pauses", |event| {
        matches!(event, Event::Paused { reason } if reason.contains("failed in 16 of 16 episodes"))
    });
    run.command("set", &["custom_envs.Own.env_config.fault=null"]).says(0, "from step 0");
    run.command("resume", &[]).ok();
    launched.wait().ok();
    let calm = troubled("");
    calm.launch(&["val_batch_size=0"]).wait().ok();
    assert_eq!(run.digest(), calm.digest());
    let (fork, ended) = run.fork(1, &[]);
    ended.ok();
    assert_eq!(fork.digest(), calm.digest());

    own("python", &format!("env_file:{TROUBLED},env_class:Nope"))
        .launch(&[])
        .wait()
        .says(2, "does not define `Nope`");
    own("command", "env_command:[no-such-program]")
        .launch(&[])
        .wait()
        .says(2, "cannot start no-such-program");
}

#[test]
fn an_environment_has_tools_a_judge_and_a_secret_that_the_run_never_stores() {
    const SECRET: &str = "hunter2-hunter2";
    let run = troubled("tools:true,asks:true,token:'${oc.env:GAME_TOKEN}'");
    let template = run.dir.path().join("tools.jinja");
    let chat = "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n\
        {{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";
    fs::write(&template, chat).unwrap();
    let (output_dir, judge) =
        (run.output_dir(), "reward.model_args.model_name_or_path=tests/fixtures/tiny-chat");
    let template = format!("global_template={}", template.display());
    let mut args = vec!["run", AGENTIC, &output_dir, judge, &template];
    args.extend(run.settings.iter().map(String::as_str));
    spawn_with(&args, &[("GAME_TOKEN", SECRET)]).wait().ok();
    assert_eq!(
        [metric(&run, 0, "env/Own/judged"), metric(&run, 0, "env/Own/token")],
        [1.0, SECRET.len() as f64]
    );

    let tokenizer = reroll_text::Tokenizer::load("tests/fixtures/tiny-chat".as_ref()).unwrap();
    let turns = rollouts(&run)[0]["episode"]["turns"].clone();
    let read = |turn: usize| {
        tokenizer
            .decode(&serde_json::from_value::<Vec<u32>>(turns[turn]["prompt_ids"].clone()).unwrap())
            .unwrap()
    };
    assert!(
        read(0).starts_with(r#"[{"name": "add"}]"#)
            && read(1).contains("<|im_start|>tool\nWhat is")
    );
    let found = Command::new("grep").args(["-rq", SECRET, &run.path]).status().unwrap();
    assert_eq!(found.code(), Some(1));

    troubled("tools:true").launch(&[]).wait().says(2, "the chat template does not show them");
}

#[test]
#[ignore = "needs GEM, which ops/test installs"]
fn a_gem_game_trains_through_the_adapter_and_repeats() {
    let python = std::env::var("REROLL_GEM_PYTHON").unwrap();
    let keys = format!("env_command:['{python}'],max_observation_chars:300");
    let settings = replacing("game:GuessTheNumber-v0-random", &keys);
    let runs = [(); 2].map(|()| finished(&Vec::from_iter(settings.iter().map(String::as_str))));
    assert!(runs[0].events("TaskFailed").is_empty());
    let played = rollouts(&runs[0]);
    assert!(played[0]["prompt"].as_str().unwrap().contains("Guess The Number"));
    // The game draws its range from Python's global generator.
    assert!(
        played[0]["prompt"] == played[3]["prompt"]
            && played.iter().any(|it| it["prompt"] != played[0]["prompt"])
    );
    assert_eq!(played, rollouts(&runs[1]));
    own("game:Nonesuch-v0", &keys).launch(&[]).wait().says(2, "not found in registry");
}

fn written(source: &str) -> Run {
    let run = agentic(&[]);
    let file = run.dir.path().join("env.py");
    fs::write(&file, source).unwrap();
    let keys = format!("env_file:'{}',call_timeout:3", file.display());
    Run { settings: replacing("python", &keys), ..run }
}

#[test]
fn an_environment_that_offers_nothing_ends_the_run() {
    let run = written("class Env:\n  def reset(self, seed): return None, {}");
    run.launch(&[]).wait().says(2, "step 0 has no episode");
    let misspelt = r#"env_command:[perl,-pe,'BEGIN{$|=1}']"#;
    own("command", misspelt).launch(&[]).wait().says(2, "has no `observation`");
}

#[test]
fn a_reset_may_rely_on_the_judge() {
    let run = written(
        "class Env:\n  def reset(self, seed, judge): return 'Say ' + judge('Hello')[0], {}\n  \
         def step(self, action): return '', len(action), True, False, {}",
    );
    run.launch(&[]).wait().says(2, "names none");
    let judge = "reward.model_args.model_name_or_path=tests/fixtures/tiny-chat";
    run.launch(&[judge, "max_steps=1", "val_batch_size=0"]).wait().ok();
}

#[test]
fn a_call_that_hangs_takes_its_children_with_it() {
    let run = written(
        "import subprocess\nclass Env:\n  def reset(self, seed): return 'Go', {}\n  \
         def step(self, action): subprocess.run(['sleep', '987.65'])",
    );
    let _launched = run.launch(&["val_batch_size=0", "custom_envs.Own.max_attempts=1"]);
    run.wait_for("the run pauses", |event| matches!(event, Event::Paused { .. }));
    wait_until("no child is left", || {
        let mut commands = fs::read_dir("/proc").unwrap().flatten();
        commands.all(|it| {
            fs::read(it.path().join("cmdline")).unwrap_or_default() != b"sleep\x00987.65\x00"
        })
    });
}
