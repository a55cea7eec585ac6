//! IFBench's and IF-RLVR's constraints. The examples in `published.jsonl` are model-labelled.

use super::{assert_sorts, constrained, verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Deserialize)]
struct Example {
    set: String,
    id: String,
    kwargs: Value,
    passing: Vec<String>,
    failing: Vec<String>,
}

fn examples() -> Vec<Example> {
    let lines = include_str!("published.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_constraint_tells_a_reply_that_follows_it_from_one_that_does_not() {
    let examples = examples();
    for (set, count) in [("IFBench", 58), ("IF-RLVR", 29)] {
        let ids = examples.iter().filter(|it| it.set == set).map(|it| &it.id);
        assert_eq!(BTreeSet::from_iter(ids).len(), count, "{set}");
    }
    for Example { id, kwargs, passing, failing, .. } in examples {
        assert!(!passing.is_empty() && !failing.is_empty(), "{id}");
        let [passing, failing] =
            [&passing, &failing].map(|texts| Vec::from_iter(texts.iter().map(String::as_str)));
        assert_sorts(&id, kwargs, &passing, &failing);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_graded_and_the_loose_reading_is_never_the_stricter(
        text in r#"([*\-\[\]()<>"'’“.,!?。 \t\n]|\* \* \*|<i>|</i>|Question|A\)|tea|İ|ß|猫|😀|.){0,24}"#,
    ) {
        for Example { id, kwargs, .. } in examples() {
            let verdict = verdict(&constrained(&id, kwargs), &text);
            prop_assert!(verdict.score <= Some(verdict.components["constraints_met_loosely"]));
            prop_assert!(verdict.reward() <= verdict.score);
        }
    }
}
