use reroll_math::{Outcome, grade};

#[test]
fn invented_ground_truths_of_every_family_get_their_labels() {
    let lines = include_str!("families.txt").lines();
    let mut errors = Vec::new();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let mut refused = line.split(" ≁ ").flat_map(|part| part.split(" ≃ "));
        let mut accepted = refused.next().unwrap().split(" ~ ");
        let gold = accepted.next().unwrap();
        let labelled = accepted.map(|text| (text, true)).chain(refused.map(|text| (text, false)));
        for (answer, is_accepted) in labelled {
            let outcome = grade("", &format!(r"\boxed{{{answer}}}"), gold, true);
            if (outcome == Some(Outcome::Equal)) != is_accepted {
                errors.push(format!("{answer} for {gold}: {outcome:?}"));
            }
        }
    }
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}
