use crate::{Bench, prompt, response};
use reroll_config::LetterRewards::{Loose, Soft, Strict};
use reroll_config::{Reward, RewardWorker};
use reroll_protocol::Reason::{Correct, NoAnswer, Wrong};
use reroll_protocol::{Prompt, Response, Verdict};
use reroll_reward::check_row;

fn settings(worker_cls: RewardWorker) -> Reward {
    Reward { worker_cls, ..Reward::default() }
}

#[test]
fn the_answer_is_exactly_one_letter_that_stands_alone() {
    let table = [
        ("B", r"\boxed{B}<|im_end|>", Correct),
        ("B", r"\boxed{\text{Option B}}", Correct),
        ("B", r"\boxed{\textbf{(B) } \text{A metal}}", Correct),
        ("B", r"\boxed{\text{b}}", Correct),
        ("B", r"\boxed{A}, no: \boxed{B}. C is a gas.", Correct),
        ("B", r"\boxed{B or C}", Wrong),
        ("A", r"\boxed{\text{A or C}}", Wrong),
        ("B", r"\boxed{BC}", NoAnswer),
        ("B", r"\boxed{B} or rather \boxed{B", NoAnswer),
        ("B", r"\boxed{} The answer is B", Correct),
        ("B", r"<think>\boxed{B}</think>\boxed{C}", Wrong),
        ("B", r"<think>\boxed{B}", NoAnswer),
        ("B", "The ANSWER IS **(B)**. C is a gas.", Correct),
        ("B", "**Answer:**\n\nB\nD is close.", Correct),
        ("B", "The answer is B or C.", Wrong),
        ("B", "The answer is not B.", NoAnswer),
        ("B", "The answer is B. I hope this answer is helpful.", Correct),
        ("B", "I think it's B, and I'm sure.", Correct),
        ("B", "答案是B。", Correct),
        ("B", "Both are metals.", NoAnswer),
        ("A", "As we know, it is neon.", NoAnswer),
        ("A", "A metal conducts.", NoAnswer),
        ("A", "A is right.", Correct),
        ("A", "The answer is A given the above.", Correct),
        ("I", r"\boxed{I}", Correct),
        ("I", "I do not know.", NoAnswer),
        ("(P)", "P", Correct),
        ("B", "", NoAnswer),
    ];
    let mut bench = Bench::new(settings(RewardWorker::GeneralVal));
    for (gold, text, expected) in table {
        let prompt = Prompt { tag: "any".to_owned(), ..prompt(gold) };
        assert_eq!(bench.one(&prompt, text), Ok(Verdict::binary(expected)), "{text}");
    }
}

#[test]
fn multiple_choice_needs_a_box_and_trains_on_its_score() {
    let mut bench = Bench::new(settings(RewardWorker::MultipleChoice));
    for (text, expected) in [(r"\boxed{B}", Correct), (r"\boxed{C}", Wrong), ("B", NoAnswer)] {
        assert_eq!(bench.one(&prompt("B"), text), Ok(Verdict::binary(expected)), "{text}");
    }
}

#[test]
fn crossthinkqa_rewards_follow_the_reward_type() {
    let table = [
        (Loose, [1.0, 1.0, -1.0, -1.0]),
        (Soft, [1.0, 0.5, -0.5, -1.0]),
        (Strict, [1.0, -1.0, -1.0, -1.0]),
    ];
    for (reward_type, rewards) in table {
        let mut bench = Bench::new(Reward { reward_type, ..settings(RewardWorker::Crossthinkqa) });
        for (text, reward) in [r"\boxed{B}", "B", r"\boxed{C}", "C"].into_iter().zip(rewards) {
            let verdict = bench.one(&prompt("B"), text).unwrap();
            assert_eq!(verdict.reward(), Some(reward), "{reward_type:?} {text}");
            assert_eq!(verdict.score, Some(f64::from(reward > 0.0)), "{reward_type:?} {text}");
        }
    }
}

#[test]
fn crossthinkqa_penalises_repetition_and_few_tokens() {
    let crossthinkqa = settings(RewardWorker::Crossthinkqa);
    let mut bench = Bench::new(Reward { response_length_penalty_coef: 0.5, ..crossthinkqa });
    // Two distinct trigrams of four cost 0.25.
    let text = r"so so so so so </think>\boxed{B}";
    let of_length = |tokens| Response { ids: vec![0; tokens], ..response(text) };
    let outcomes = bench.grade(&prompt("B"), &[50, 250, 400, 0].map(of_length)).unwrap();
    let rewards = outcomes.iter().map(|outcome| outcome.as_ref().unwrap().reward().unwrap());
    assert_eq!(Vec::from_iter(rewards), [0.5, 0.625, 0.75, 0.75]);
}

#[test]
fn a_ground_truth_that_is_no_letter_is_refused() {
    let check = |gold| check_row(&settings(RewardWorker::MultipleChoice), &prompt(gold));
    for gold in ["B", " b ", "(B)", "B. iron"] {
        assert_eq!(check(gold), Ok(None), "{gold}");
    }
    for gold in ["", "Boron", "2", "B, C", "é"] {
        assert!(check(gold).unwrap_err().contains("ground_truth"), "{gold}");
    }
}
