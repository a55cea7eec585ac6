//! Ways of arranging the work that must not change its result.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reroll_model::{AdamW, AdamWSettings, Logits};

use super::*;

const SETTINGS: AdamWSettings = AdamWSettings {
    learning_rate: 1e-3,
    beta1: 0.9,
    beta2: 0.95,
    epsilon: 1e-8,
    weight_decay: 0.1,
    max_grad_norm: 1.0,
};

/// Three groups over so few distinct tokens that prompts and responses often start alike. Some rows
/// are long enough to be cut into segments, and together they fill several chunks of logits.
fn sequences(seed: u64) -> Vec<(Vec<u32>, Vec<u32>)> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut tokens = |len_max: usize| -> Vec<u32> {
        (0..rng.random_range(1..=len_max)).map(|_| rng.random_range(0..3)).collect()
    };
    let mut sequences = Vec::new();
    for prompt in [tokens(2), tokens(40), tokens(200)] {
        sequences.extend([1, 3, 3, 40, 250, 250].map(|len_max| (prompt.clone(), tokens(len_max))));
    }
    sequences
}

fn rows(sequences: &[(Vec<u32>, Vec<u32>)]) -> Vec<Row<'_>> {
    sequences.iter().map(|(prompt, response)| Row { prompt, response }).collect()
}

fn gradients_in_passes(model: &Model, rows: &[Row], rows_per_pass: usize) -> Gradients {
    let mut totals = Gradients::new(&model.weights).unwrap();
    for rows in rows.chunks(rows_per_pass) {
        backpropagate(model, rows, (-0.01, 0.003), &mut totals);
    }
    totals
}

#[track_caller]
fn assert_gradients_close(found: &Gradients, expected: &Gradients, tolerance: f64) {
    for ((name, found), (_, expected)) in found.tensors().zip(expected.tensors()) {
        let distance = norm(found.iter().zip(expected).map(|(a, b)| a - b));
        let size = norm(expected.iter().copied());
        assert!(
            size > 0.0 && distance <= tolerance * size,
            "{name} is off by {distance} of {size}"
        );
    }
}

#[test]
fn shared_prompts_and_any_micro_batch_split_give_the_plain_gradient() {
    for (seed, name) in (0..).zip(TINY) {
        let (model, sequences) = (tiny(name), sequences(seed));
        let rows = rows(&sequences);
        let plain = gradients_in_passes(&model, &rows, 1);
        for rows_per_pass in [4, rows.len()] {
            assert_gradients_close(
                &gradients_in_passes(&model, &rows, rows_per_pass),
                &plain,
                1e-4,
            );
        }
    }
}

#[test]
fn bf16_gradients_follow_the_f32_ones() {
    let (model, sequences) = (tiny("qwen3"), sequences(1));
    let narrow = Model { precision: Precision::Bf16, ..model.clone() };
    let gradients = |model| gradients_in_passes(model, &rows(&sequences), 6);
    assert_gradients_close(&gradients(&narrow), &gradients(&model), 0.1);
}

#[test]
fn recomputation_and_repetition_change_no_bit() {
    let (model, sequences) = (tiny("qwen3"), sequences(2));
    let gradients = |kept_bytes_max| {
        let pass = model.forward(&rows(&sequences), 0.7, kept_bytes_max).unwrap();
        let (outputs, mut totals) =
            (pass.outputs().to_vec(), Gradients::new(&model.weights).unwrap());
        pass.backward(&outputs, &mut totals).unwrap();
        totals
    };
    for kept_bytes_max in [0, 4 << 20, usize::MAX] {
        assert_gradients_close(&gradients(kept_bytes_max), &gradients(usize::MAX), 0.0);
    }
}

#[test]
fn several_threads_repeat_their_bits_and_agree_with_one() {
    let (model, sequences) = (tiny("qwen3"), sequences(3));
    let gradients = || gradients_in_passes(&model, &rows(&sequences), sequences.len());
    let alone = gradients();
    reroll_model::set_threads(3);
    let together = gradients();
    assert_gradients_close(&together, &alone, 1e-5);
    assert_gradients_close(&gradients(), &together, 0.0);
}

#[test]
fn batched_equals_single_and_decoding_equals_scoring() {
    for (seed, name) in (10..).zip(TINY) {
        let (model, sequences) = (tiny(name), sequences(seed));
        let rows = rows(&sequences);
        for (row, batched) in rows.iter().zip(model.score(&rows, 1.0).unwrap()) {
            assert_close(
                &batched.log_probs,
                &model.score(&[*row], 1.0).unwrap()[0].log_probs,
                1e-4,
                name,
            );
        }
        let prompts: Vec<_> = rows.iter().step_by(6).map(|row| row.prompt).collect();
        for (prompt, (response, log_probs)) in prompts.iter().zip(greedy(&model, &prompts, 35)) {
            let scored = model.score(&[Row { prompt, response: &response }], 1.0).unwrap();
            assert_close(&log_probs, &scored[0].log_probs, 1e-4, name);
        }
    }
}

#[test]
fn responses_that_agree_for_a_while_decode_as_they_would_alone() {
    let model = tiny("qwen2");
    let prompts: [&[u32]; 2] = [&[5, 6], &[7, 6]];
    let sequences = [
        (0, [1, 2, 3, 4]),
        (1, [1, 2, 3, 4]),
        (0, [1, 2, 9, 4]),
        (0, [1, 2, 3, 4]),
        (0, [8, 2, 3, 4]),
    ];
    let (prefilled, _) = model.prefill(&prompts).unwrap();
    let mut caches = sequences.map(|_| KvCache::new(model.weights.architecture(), 4).unwrap());
    for step in 0..4 {
        let batch = sequences.iter().zip(&mut caches).map(|((prompt, ids), response)| {
            Continuation { prompt: &prefilled[*prompt], response, token: ids[step] }
        });
        let logits = model.decode(&mut batch.collect::<Vec<_>>()).unwrap();
        for (index, (prompt, ids)) in sequences.iter().enumerate() {
            let (_, alone) = model.prefill(&[&[prompts[*prompt], &ids[..=step]].concat()]).unwrap();
            assert_close(logits.row(index), alone.row(0), 1e-4, "logits");
        }
    }
}

/// Biases in every projection, a temperature and the entropy have no reference values, so the
/// gradient is checked against the change in the outputs along a step for each tensor.
#[test]
fn gradients_match_finite_differences() {
    let folder = files::llama_with_all_biases();
    let model = model_in(folder.path());
    let rows = [Row { prompt: &[5, 9, 200], response: &[7, 7, 31, 2] }];
    let objective = |model: &Model| {
        let output = model.score(&rows, 0.8).unwrap().remove(0);
        output.log_probs.iter().chain(&output.entropies).map(|&value| f64::from(value)).sum::<f64>()
    };
    let ones = TokenValues { log_probs: vec![1.0; 4], entropies: vec![1.0; 4] };
    let mut gradients = Gradients::new(&model.weights).unwrap();
    model.forward(&rows, 0.8, usize::MAX).unwrap().backward(&[ones], &mut gradients).unwrap();

    for (name, gradient) in gradients.tensors() {
        let slope = norm(gradient.iter().copied());
        let moved_by = |distance: f64| {
            let copy = copy_of(folder.path());
            files::edit_tensors(copy.path(), |tensors| {
                for (value, gradient) in tensors.get_mut(name).unwrap().1.iter_mut().zip(gradient) {
                    *value += gradient * (distance / slope) as f32;
                }
            });
            objective(&model_in(copy.path()))
        };
        let measured = (moved_by(0.005) - moved_by(-0.005)) / 0.01;
        assert!((measured - slope).abs() < 0.01 * slope + 2e-3, "{name}: {measured}, not {slope}");
    }
}

#[test]
fn case_5_an_end_token_is_attended_to_and_trained_like_any_other() {
    let model = tiny("llama-gqa-tied");
    let short = Row { prompt: &[5, 2, 6], response: &[8, 9, 2] };
    let long = Row { prompt: &[5, 2, 6], response: &[11, 12, 13, 14, 2] };
    let log_probs = |rows: &[Row]| model.score(rows, 1.0).unwrap().remove(0).log_probs;
    let alone = log_probs(&[short]);
    assert_eq!(alone.len(), 3);
    assert_close(&log_probs(&[short, long]), &alone, 1e-5, "batched");
    assert!((log_probs(&[Row { prompt: &[5, 3, 6], ..short }])[0] - alone[0]).abs() > 1e-3);

    for token in 0..3 {
        let zeros = |len| TokenValues { log_probs: vec![0.0; len], entropies: vec![0.0; len] };
        let mut gradients = [zeros(3), zeros(5)];
        gradients[0].log_probs[token] = 1.0;
        let mut totals = Gradients::new(&model.weights).unwrap();
        model.forward(&[short, long], 1.0, 0).unwrap().backward(&gradients, &mut totals).unwrap();
        assert!(totals.norm() > 0.01, "token {token} has no gradient");
    }
}

fn train(model: &mut Model, optimizer: &mut AdamW, seed: u64) {
    let mut gradients = gradients_in_passes(model, &rows(&sequences(seed))[..4], 4);
    model.weights = optimizer.step(&model.weights, &mut gradients, &SETTINGS).unwrap().weights;
    assert_eq!(gradients.norm(), 0.0);
}

#[test]
fn training_goes_on_from_saved_state_to_the_same_digest() {
    let mut model = tiny("qwen2");
    let mut optimizer = AdamW::new(&model.weights).unwrap();
    train(&mut model, &mut optimizer, 0);
    train(&mut model, &mut optimizer, 1);
    let folder = tempfile::tempdir().unwrap();
    let (weights_path, optimizer_path) = (folder.path().join("w"), folder.path().join("o"));
    model.weights.save(&weights_path).unwrap();
    optimizer.save(&optimizer_path).unwrap();
    let saved = model.weights.digest();

    let weights = Weights::load(&weights_path, model.weights.architecture(), saved).unwrap();
    let mut restored_optimizer = AdamW::load(&optimizer_path, &weights).unwrap();
    let mut restored = Model { weights, ..model };
    train(&mut model, &mut optimizer, 2);
    train(&mut restored, &mut restored_optimizer, 2);
    assert_eq!(restored.weights.digest(), model.weights.digest());
    assert_ne!(restored.weights.digest(), saved);
}

#[test]
fn a_gradient_that_is_not_finite_leaves_no_trace() {
    let [mut model, mut undisturbed] = ["qwen2"; 2].map(tiny);
    let mut optimizer = AdamW::new(&model.weights).unwrap();
    let mut gradients = Gradients::new(&model.weights).unwrap();
    backpropagate(&model, &[Row { prompt: &[1], response: &[2] }], (f32::NAN, 0.0), &mut gradients);
    let update = optimizer.step(&model.weights, &mut gradients, &SETTINGS).unwrap();
    assert!(update.grad_norm.is_nan());
    assert_eq!((update.weights.digest(), gradients.norm()), (model.weights.digest(), 0.0));

    train(&mut undisturbed, &mut AdamW::new(&model.weights).unwrap(), 0);
    train(&mut model, &mut optimizer, 0);
    assert_eq!(model.weights.digest(), undisturbed.weights.digest());
}

#[test]
fn tokens_that_cannot_be_run_are_errors() {
    let model = tiny("qwen2");
    let error =
        |prompt, response| model.score(&[Row { prompt, response }], 1.0).unwrap_err().to_string();
    assert!(error(&[1, 256], &[1]).contains("token id 256"));
    assert!(error(&[1], &[300]).contains("token id 300"));
    assert!(error(&[], &[1]).contains("no tokens"));
    assert_eq!(model.score(&[], 1.0).unwrap(), []);
}

#[test]
fn a_prefill_that_reuses_caches_gives_the_logits_of_a_whole_one() {
    let model = tiny("qwen3");
    for seed in 0..4 {
        let sequences = sequences(seed);
        let earlier = Vec::from_iter(sequences.iter().step_by(2).map(|(prompt, _)| &prompt[..]));
        let mut known = Vec::new();
        for (prompt, (_, response)) in
            model.prefill(&earlier).unwrap().0.iter().zip(sequences.iter().step_by(2))
        {
            let mut cache = KvCache::new(model.weights.architecture(), 0).unwrap();
            for &token in response.iter().take(20) {
                model.decode(&mut [Continuation { prompt, response: &mut cache, token }]).unwrap();
            }
            known.push(prompt.followed_by(&cache).unwrap());
        }
        // Some go on from a cache, some part from it, and some lie wholly within one.
        let texts = Vec::from_iter(
            sequences.iter().map(|(prompt, response)| [&prompt[..], response].concat()),
        );
        let texts = Vec::from_iter(texts.iter().map(Vec::as_slice).chain(earlier));
        let next = |(caches, logits): (Vec<KvCache>, Logits)| {
            let mut empty = Vec::from_iter(
                caches.iter().map(|_| KvCache::new(model.weights.architecture(), 0).unwrap()),
            );
            let batch = caches.iter().zip(&mut empty).map(|(prompt, response)| Continuation {
                prompt,
                response,
                token: 1,
            });
            let after = model.decode(&mut Vec::from_iter(batch)).unwrap();
            Vec::from_iter(
                (0..texts.len()).flat_map(|row| [logits.row(row), after.row(row)].concat()),
            )
        };
        let reused = next(model.prefill_after(&texts, &Vec::from_iter(&known)).unwrap());
        assert_close(&reused, &next(model.prefill(&texts).unwrap()), 1e-4, "logits");
    }
}
