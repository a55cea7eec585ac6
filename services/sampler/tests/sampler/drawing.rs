use std::collections::BTreeSet;

use super::*;

/// The ids of `steps` steps, and the cursors after them.
fn run(fixture: &mut Fixture, steps: usize, mut cursors: Cursors) -> (Vec<String>, Cursors) {
    let mut ids = Vec::new();
    for _ in 0..steps {
        let sampled = fixture.step(cursors);
        ids.extend(sampled.prompts.into_iter().map(|prompt| prompt.row_id));
        cursors = sampled.cursors;
    }
    (ids, cursors)
}

fn with_batch_size(prompts: usize) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.config.rollout_batch_size = prompts;
    fixture
}

#[test]
fn each_row_comes_once_an_epoch_and_a_fresh_worker_continues() {
    let (ids, cursors) = run(&mut with_batch_size(8), 15, Cursors::new());
    assert_eq!(cursors["math"], 120);
    let (first, second) = ids.split_at(60);
    assert_ne!(first, second);
    assert_eq!([first, second].map(|epoch| BTreeSet::from_iter(epoch).len()), [60, 60]);

    let (_, halfway) = run(&mut with_batch_size(8), 7, Cursors::new());
    assert_eq!(run(&mut with_batch_size(8), 8, halfway).0, ids[56..]);

    let mut reseeded = with_batch_size(8);
    reseeded.config.seed += 1;
    assert_ne!(run(&mut reseeded, 1, Cursors::new()).0, ids[..8]);
}

#[test]
fn domains_get_their_quotas_in_order() {
    let mut fixture = Fixture::new().with_domains();
    fixture.config.rollout_batch_size = 8;
    fixture.config.num_return_sequences_in_group = 4;
    fixture.config.rollout_task_size = 12;
    let sampled = fixture.step([("retired".to_owned(), 9)].into());
    let found: Vec<_> = sampled
        .prompts
        .iter()
        .map(|prompt| (prompt.domain.as_str(), prompt.tag.as_str()))
        .collect();
    assert_eq!(found, [vec![("plus", "sum"); 6], vec![("minus", "difference"); 2]].concat());
    assert_eq!(sampled.shard_sizes, [3, 3, 2]);
    assert_eq!(Vec::from_iter(sampled.cursors.into_values()), [2, 6, 9]);
}

#[test]
fn an_excluded_row_is_passed_over_without_reordering_the_rest() {
    let mut fixture = with_batch_size(5);
    let (mut ids, _) = run(&mut fixture, 2, Cursors::new());
    fixture.config.exclude_rows = vec![ids.remove(2)];
    let (without, cursors) = run(&mut fixture, 1, Cursors::new());
    assert_eq!((without.as_slice(), cursors["math"]), (&ids[..5], 6));

    fixture.config.rollout_batch_size = 60;
    fixture.assert_refused("`math` has 59 rows left");
    fixture.config.exclude_rows.push("typo".to_owned());
    fixture.assert_refused("no training row has the id `typo`");
}

#[test]
fn the_length_filter_keeps_a_prompt_at_the_limit_and_counts_the_rest() {
    let mut fixture = Fixture::with_rows(
        &["", "1", "123", "1234"].map(|text| json!({"q": text, "ground_truth": 1})),
    );
    fixture.config.actor_train.data_args.messages = None;
    fixture.config.actor_train.data_args.prompt = Some("q".to_owned());
    fixture.config.prompt_length = 3;
    assert_eq!(fixture.each(|prompt| prompt.text), ["1", "123"]);
    let expected = [
        "dropped 1 of 4 training rows longer than prompt_length (3); the longest has 4 tokens",
        "dropped 1 of 4 training rows with an empty prompt, such as `data.jsonl:1`",
    ];
    assert_eq!(fixture.inspect().unwrap()[..2], expected);

    fixture.config.val_prompt_length = Some(4);
    assert_eq!(fixture.each(|prompt| prompt.text), ["1", "123", "1234"]);
    assert!(fixture.validation().cursors.is_empty());
}

#[test]
fn lengths_that_cannot_run_are_refused() {
    let mut fixture = Fixture::with_rows(&[row("1")]);
    fixture.config.response_length = Some(448);
    assert_eq!(fixture.inspect(), Ok(Vec::new()));
    fixture.config.response_length = Some(449);
    fixture.assert_refused("prompt_length plus response_length is 513 tokens");
    fixture.config.prompt_length = 2;
    fixture.assert_refused(
        "no training row is left: prompt_length is 2, and the shortest prompt has 9 tokens",
    );
    fixture.config.val_sequence_length = Some(513);
    fixture.assert_refused("val_sequence_length is 513 tokens");
}

#[test]
fn the_domain_column_wins_over_the_tag_and_typos_are_refused() {
    let sum = |column, value| with(row("1"), column, value);
    let mut fixture =
        Fixture::with_rows(&[sum("domain", json!("minus")), sum("domain", json!(""))])
            .with_domains();
    assert_eq!(fixture.each(|prompt| prompt.domain), ["minus", "plus"]);
    fixture.config.rollout_batch_size = 1;
    fixture.config.actor_train.data_args.domain_interleave_probs.shift_remove("minus");
    assert_eq!(
        fixture.inspect().unwrap(),
        ["1 training rows are unused: `minus` is not in domain_interleave_probs"]
    );

    for (row, cause) in [
        (sum("tag", json!("summ")), "data.jsonl:1: column `tag`: no reward has `summ`"),
        (sum("tag", Value::Null), "data.jsonl:1: column `tag` is empty"),
        (
            sum("domain", json!("Algebra")),
            "data.jsonl:1: column `domain`: `Algebra` is not a key of rewards",
        ),
    ] {
        let mut fixture = Fixture::with_rows(&[row]);
        assert_eq!(fixture.each(|prompt| prompt.domain), ["math"]);
        fixture.with_domains().assert_refused(cause);
    }
}

#[test]
fn a_file_that_changed_is_refused_and_a_new_version_is_not_served_from_the_cache() {
    let mut fixture = Fixture::with_rows(&[with(row("1"), "id", json!("old"))]);
    let logged = fixture.inputs().unwrap();
    assert_eq!(fixture.each(|prompt| prompt.row_id), ["old"]);
    fixture.write("data.jsonl", lines(&[with(row("1"), "id", json!("new"))]));
    assert_eq!(fixture.each(|prompt| prompt.row_id), ["new"]);

    let cached = fixture.serve(logged, Round::train(Step(1)), Cursors::new());
    // The cache still holds the logged version, which is as good as reading it.
    assert_eq!(cached.unwrap().prompts[0].row_id, "old");
    let logged = fixture.inputs().unwrap();
    fixture.write("data.jsonl", lines(&[row("2")]));
    fixture.service = SamplerService::default();
    let failure = fixture.serve(logged, Round::train(Step(1)), Cursors::new()).err().unwrap();
    assert!(failure.message.ends_with("data.jsonl has changed since the run started"), "{failure}");
}
