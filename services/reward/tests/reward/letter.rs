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
        ("E", "The photon has $E_1 = 13.6$ eV, and then", NoAnswer),
        ("E", "So E = 5, and then", NoAnswer),
        ("F", "Here $F$ is a constant, and then", NoAnswer),
        ("J", r"It takes \boxed{2000 \mathrm{~J}}.", NoAnswer),
        ("C", "It is rich in vitamin C. That helps.", NoAnswer),
        ("C", "We get P(C) = 0.5.", NoAnswer),
        ("B", r"The area is \boxed{20}. Hence, the answer is (B).", Correct),
        ("B", r"Option (B) fits, so the answer is \boxed{70}.", Correct),
        ("B", r"\boxed{(B)\ 5 \text{ J}}", Correct),
        ("B", "The answer is (B) vitamin C.", Correct),
        ("B", "The answer is B, not C.", Correct),
        ("B", "The answer is (b).", Correct),
        ("B", "The answer is (C). The answer is (B).", Wrong),
        ("B", "The metal is B which conducts.", Correct),
        ("F", "So F is the force, and", NoAnswer),
        ("B", "(A) is a gas.\n(B) is a metal.\nThe best fit is (B).", Correct),
        ("B", "(A) is a gas.\n(B) is a met", Wrong),
        ("B", "The answer is (C). Wait, that is a gas. The answer is (B).", Correct),
    ];
    let mut bench = Bench::new(settings(RewardWorker::GeneralVal));
    for (gold, text, expected) in table {
        let prompt = Prompt { tag: "any".to_owned(), ..prompt(gold) };
        assert_eq!(bench.one(&prompt, text), Ok(Verdict::binary(expected)), "{text}");
    }
}

#[test]
fn adding_another_letter_never_keeps_the_reward() {
    let mut bench = Bench::new(settings(RewardWorker::GeneralVal));
    let marks = [r"\boxed{#}", r"$\boxed{\text{(#)}}$", "(#)", "#", "**#**"];
    let hedges =
        ["# or @.", "#, or maybe @.", "#. It could also be @.", "#, though @ is also possible."];
    for (own, other) in marks.iter().flat_map(|own| marks.map(|other| (own, other))) {
        let (own, other) = (own.replace('#', "B"), other.replace('#', "D"));
        for opening in ["The answer is ", "It is "] {
            let mut score = |text: &str| bench.one(&prompt("B"), text).unwrap().score;
            assert_eq!(score(&format!("{opening}{own}.")), Some(1.0), "{opening}{own}");
            for (hedge, (a, b)) in
                hedges.iter().flat_map(|it| [(it, (&own, &other)), (it, (&other, &own))])
            {
                let text = format!("{opening}{}", hedge.replace('#', a).replace('@', b));
                assert_eq!(score(&text), Some(0.0), "{text}");
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn corpus_of_real_choices_gets_its_labels() {
    let (rows, errors, false_accepts) =
        crate::math::graded("choice", settings(RewardWorker::GeneralVal));
    assert!(errors * 1000 <= rows * 15 && false_accepts <= 2);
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
