use super::{CALL, Policy, factory, group_of, play, says};
use crate::environment::{Call, Environment, Fault, Outcome};
use crate::python_tool::PythonTool;
use crate::tools::Tool;
use reroll_config::{Config, CustomEnv, PythonToolArgs};
use reroll_protocol::{Cue, EpisodeEnd, Move, Words};
use reroll_text::{ChatTemplate, Dialogue, Tokenizer};
use std::{thread, time::Duration};

/// Its turns are numbered from 1, and `reset` is 0.
struct Turns<F>(usize, F);

fn env(
    turn: impl Fn(usize, &Call<'_>) -> Result<Outcome, Fault> + 'static,
) -> Box<dyn Environment> {
    Box::new(Turns(0, turn))
}

impl<F: Fn(usize, &Call<'_>) -> Result<Outcome, Fault>> Environment for Turns<F> {
    fn reset(&mut self, call: &Call<'_>, _: u64) -> Result<Option<Outcome>, Fault> {
        self.1(0, call).map(Some)
    }

    fn step(&mut self, call: &Call<'_>, _: &str) -> Result<Outcome, Fault> {
        self.0 += 1;
        self.1(self.0, call)
    }
}

fn counting(turn: usize) -> Result<Outcome, Fault> {
    Ok(Outcome { reward: 1.0, terminated: turn == 3, ..Outcome::showing(turn.to_string()) })
}

fn group(size: usize, spare: usize) -> Config {
    let mut config = Config::default();
    config.train_env_manager.group_size = size;
    config.train_env_manager.group_size_redundancy = spare;
    config
}

fn anything(cues: &[Cue]) -> Vec<Option<Move>> {
    vec![Some(says(vec![1], vec![2], "go")); cues.len()]
}

#[test]
fn in_lockstep_delays_and_crashes_change_no_request_and_the_lowest_members_stay() {
    let factory = factory(CustomEnv::default(), |member, attempt| {
        env(move |turn, _| match (member, turn) {
            (0, 1) => counting(turn).inspect(|_| thread::sleep(Duration::from_millis(100))),
            (1, 2) => Err(Fault::Broken("always".into())),
            (2, 3) if attempt < 2 => Err(Fault::Broken("twice".into())),
            _ => counting(turn),
        })
    });
    let mut requests = Vec::new();
    let answer = |cues: &[Cue]| {
        requests.push(Vec::from_iter(cues.iter().map(|cue| (cue.episode.member, cue.turn))));
        anything(cues)
    };
    let kept = play(group(2, 2), &factory, &mut Policy { is_exact: true, answer }).unwrap();
    let all = |turn| [0, 1, 2, 3].map(|member| (member, turn)).to_vec();
    assert_eq!(requests, [all(0), all(1), vec![(0, 2), (2, 2), (3, 2)]]);
    assert_eq!(kept.iter().map(|it| it.failures.len()).sum::<usize>(), 3 + 2);
    let kept = kept.iter().map(|it| (it.episode.member, it.episode.verdict().score));
    assert_eq!(Vec::from_iter(kept), [(0, Some(3.0)), (2, Some(3.0))]);
}

#[test]
fn outside_lockstep_a_stuck_episode_holds_up_nobody() {
    let factory = factory(CustomEnv::default(), |member, _| {
        env(move |turn, call| {
            while (member, turn) == (0, 1) && !(call.is_cancelled)() {
                thread::sleep(Duration::from_millis(5));
            }
            counting(turn)
        })
    });
    let kept =
        play(group(2, 1), &factory, &mut Policy { is_exact: false, answer: anything }).unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|it| it.episode.member)), [1, 2]);
}

#[test]
fn a_retry_that_takes_another_course_asks_again_from_there() {
    let factory = factory(CustomEnv::default(), |_, attempt| {
        env(move |turn, _| match (attempt, turn) {
            (0, 3) => Err(Fault::Broken("once".into())),
            (1, 1) => Ok(Outcome::showing("other".into())),
            _ => counting(turn),
        })
    });
    let mut turns = Vec::new();
    let answer = |cues: &[Cue]| {
        turns.push(cues[0].turn);
        anything(cues)
    };
    let kept = play(group(1, 0), &factory, &mut Policy { is_exact: true, answer }).unwrap();
    assert_eq!(turns, [0, 1, 2, 1, 2]);
    assert_eq!(
        Vec::from_iter(kept[0].episode.turns.iter().map(|it| &it.observation)),
        ["0", "other", "2"]
    );
}

#[test]
fn a_reward_that_is_no_number_is_masked_and_a_long_observation_is_cut() {
    let settings = CustomEnv { max_observation_chars: 2, ..CustomEnv::default() };
    let factory = factory(settings, |_, _| {
        env(|turn, _| {
            Ok(Outcome {
                reward: [0.0, 1.0, f64::NAN][turn], ..Outcome::showing("é数🙂".into())
            })
        })
    });
    let kept =
        play(group(1, 0), &factory, &mut Policy { is_exact: true, answer: anything }).unwrap();
    let episode = &kept[0].episode;
    assert_eq!(episode.end, EpisodeEnd::Failed("its reward is NaN".into()));
    assert_eq!(
        (episode.verdict().score, &*episode.turns[0].observation),
        (None, "é数\n[the rest is cut off]")
    );
}

#[test]
fn sampled_ids_are_never_tokenized_again_and_missing_ones_are_an_error() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny-chat");
    let mut tokenizer = Tokenizer::load(folder.as_ref()).unwrap();
    let template = ChatTemplate::named("native", &tokenizer, 0).unwrap();
    let letters = ["i", "s"].map(|letter| tokenizer.encode(letter).unwrap()).concat();
    assert_eq!((letters.len(), tokenizer.encode("is").unwrap().len()), (2, 1));
    let factory = factory(CustomEnv { max_steps: 2, ..CustomEnv::default() }, |_, _| {
        env(|turn, _| {
            let mut outcome = counting(turn)?;
            outcome.info.use_tool = turn > 0;
            Ok(outcome)
        })
    });
    let (mut dialogue, mut contexts) = (Dialogue::default(), Vec::new());
    let answer = |cues: &[Cue]| {
        assert_eq!(matches!(cues[0].words, Words::Tool(_)), cues[0].turn == 1);
        let added = dialogue.say(cues[0].turn, &cues[0].words, &template, &mut tokenizer).unwrap();
        contexts.push(dialogue.ids().to_vec());
        dialogue.hear(&letters);
        vec![Some(says(added, letters.clone(), "is"))]
    };
    let kept = play(group(1, 0), &factory, &mut Policy { is_exact: true, answer }).unwrap();
    assert!(contexts[1].starts_with(&[&contexts[0][..], &letters].concat()));
    let row = group_of(kept).sequences().remove(0);
    assert_eq!(row.ids, [&contexts[1][..], &letters].concat());
    assert_eq!(row.spans, Vec::from_iter(contexts.iter().map(|ids| ids.len()..ids.len() + 2)));

    let answer = |_: &[Cue]| vec![Some(says(vec![1], Vec::new(), "is"))];
    let failure =
        play(group(1, 0), &factory, &mut Policy { is_exact: true, answer }).err().unwrap();
    assert!(failure.message.contains("lacks token ids"));
}

#[test]
#[ignore = "needs user namespaces"]
fn sandboxed_the_python_tool_runs_in_the_sandbox_within_its_limits() {
    let args = PythonToolArgs { timeout: 1.0, keep_error_last_line: true, ..Default::default() };
    let tool = PythonTool::open(args).unwrap();
    let run = |code: &str| tool.run(&CALL, &format!("So: <code>{code}</code>")).unwrap().unwrap();
    let secret = format!("print(open('{}/Cargo.toml').read())", env!("CARGO_MANIFEST_DIR"));
    for (code, succeeds, shown) in [
        ("print(6 * 7)", true, ": 42\n"),
        ("1 / 0", false, ": ZeroDivisionError"),
        ("while True: pass", false, "took too long"),
        (&secret, false, "FileNotFoundError"),
    ] {
        let output = run(code);
        assert!(output.succeeded == succeeds && output.text.contains(shown), "{}", output.text);
    }
    assert!(tool.run(&CALL, "no code").unwrap().is_none());
}
