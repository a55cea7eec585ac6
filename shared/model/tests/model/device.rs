//! The tensor backend against the CPU's own kernels, and its roles' turns at a device.

use rand::{RngExt, SeedableRng};
use reroll_config::{Config, Sampling};
use reroll_model::{ActiveRole, Role, Site, Work};
use reroll_model::{AdamW, AdamWSettings, Backend, Device, Draw, Error, Generator};

use super::*;

const WORK: Work = Work::Training { tokens: 64 };
const SETTINGS: AdamWSettings = AdamWSettings {
    learning_rate: 1e-3,
    beta1: 0.9,
    beta2: 0.99,
    epsilon: 1e-6,
    weight_decay: 0.1,
    max_grad_norm: 1.0,
};
const KERNELS: Backend = Backend { device: None, precision: Precision::F32 };

fn backend(site: Site, capacity: Option<usize>) -> Backend {
    Backend { device: Some(Device::open(site, capacity).unwrap()), precision: Precision::F32 }
}

/// libtorch's CPU device, and the first GPU if there is one.
pub fn devices() -> Vec<Backend> {
    let sites = [Site::CpuDevice].into_iter().chain(Site::gpus().ok().map(|_| Site::Gpu(0)));
    // All are opened before any computes: CUDA cannot be added to a libtorch that is in use.
    Vec::from_iter(sites.rev().map(|site| backend(site, None)))
}

fn cpu_device(capacity: Option<usize>) -> Backend {
    devices();
    backend(Site::CpuDevice, capacity)
}

pub fn trained(weights: &Weights) -> Role {
    Role::trained(weights.clone(), AdamW::new(weights).unwrap())
}

pub fn turn(role: &mut Role, backend: Backend) -> ActiveRole<'_> {
    role.activate(backend, WORK, usize::MAX).unwrap()
}

/// As [`super::backpropagate`].
pub fn add_gradient(turn: &mut ActiveRole, rows: &[Row], (per_log_prob, per_entropy): (f32, f32)) {
    let gradient = |output: &TokenValues| TokenValues {
        log_probs: vec![per_log_prob; output.log_probs.len()],
        entropies: vec![per_entropy; output.entropies.len()],
    };
    let loss = |outputs: &[TokenValues]| Ok::<_, Error>(outputs.iter().map(gradient).collect());
    turn.backpropagate(rows, None, 1.0, loss).unwrap();
}

/// As [`super::greedy`], from a cache that starts too small.
pub fn greedy(turn: &ActiveRole, prompts: &[&[u32]], tokens: usize) -> Vec<(Vec<u32>, Vec<f32>)> {
    let Generator::Device(mut decoder) = turn.generator(1).unwrap() else { panic!("no device") };
    let settings = Sampling { temperature: 0.0, ..Config::default().sampling() };
    let starts = decoder.prefill(prompts).unwrap();
    let mut caches: Vec<_> = prompts.iter().map(|_| decoder.cache()).collect();
    let mut responses = vec![(Vec::new(), Vec::new()); prompts.len()];
    for _ in 0..tokens {
        let parts = starts.iter().zip(&mut caches).zip(prompts.iter().zip(&responses));
        let batch = parts.map(|((start, cache), (prompt, (ids, _)))| Draw {
            start,
            cache,
            token: ids.last().copied(),
            history: [prompt, ids],
            uniform: 0.5,
            settings: &settings,
            alternatives: 0,
        });
        let drawn = decoder.draw(&mut batch.collect::<Vec<_>>(), 1.0).unwrap();
        for ((ids, log_probs), drawn) in responses.iter_mut().zip(drawn) {
            let drawn = drawn.unwrap();
            ids.push(drawn.token);
            log_probs.push(drawn.log_prob);
        }
    }
    responses
}

/// Groups of very uneven lengths, with common openings and an empty response.
fn ragged(seed: u64, groups: usize) -> Vec<(Vec<u32>, Vec<u32>)> {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let mut tokens = |most| {
        let len = rng.random_range(1..most);
        Vec::from_iter((0..len).map(|_| rng.random_range(3..6)))
    };
    let mut pairs = vec![(tokens(5), Vec::new())];
    for _ in 0..groups {
        let prompt = tokens(20);
        pairs.extend([2, 8, 40].map(|most| (prompt.clone(), tokens(most))));
    }
    pairs
}

fn rows(pairs: &[(Vec<u32>, Vec<u32>)]) -> Vec<Row<'_>> {
    pairs.iter().map(|(prompt, response)| Row { prompt, response }).collect()
}

/// The distance between two gradients, relative to the second, for the tensor where it is largest.
fn gap(found: &Gradients, expected: &Gradients) -> f64 {
    let gaps = found.tensors().zip(expected.tensors()).map(|((_, found), (_, expected))| {
        let distance = norm(found.iter().zip(expected).map(|(a, b)| a - b));
        distance / norm(expected.iter().copied())
    });
    gaps.max_by(f64::total_cmp).unwrap()
}

/// Outputs, and the gradient of a loss that weighs each of them differently.
fn pass(turn: &mut ActiveRole, rows: &[Row]) -> (Vec<TokenValues>, Gradients) {
    let outputs = turn.score(rows, 0.7).unwrap();
    turn.backpropagate(rows, None, 0.7, |outputs| Ok::<_, Error>(outputs.to_vec())).unwrap();
    (outputs, turn.gradients().unwrap())
}

#[test]
fn ragged_rows_give_the_kernels_outputs_and_gradients() {
    // The last has more response tokens than one chunk of the head.
    for (seed, (name, groups)) in (0..).zip(TINY.into_iter().zip([1, 2, 3, 4, 100])) {
        let (weights, pairs) = (tiny(name).weights, ragged(seed, groups));
        let (outputs, gradients) = pass(&mut turn(&mut trained(&weights), KERNELS), &rows(&pairs));
        for backend in devices() {
            let found = pass(&mut turn(&mut trained(&weights), backend), &rows(&pairs));
            assert_eq!(found.0.len(), outputs.len());
            for (found, expected) in found.0.iter().zip(&outputs) {
                assert_close(&found.log_probs, &expected.log_probs, 1e-4, name);
                assert_close(&found.entropies, &expected.entropies, 1e-4, name);
            }
            assert!(gap(&found.1, &gradients) < 1e-3, "{name}: {}", gap(&found.1, &gradients));
        }
    }
}

#[test]
fn bf16_stays_near_f32_and_computes_with_the_updated_weights() {
    for (backend, name) in devices().into_iter().flat_map(|on| [(on, "qwen2"), (on, "qwen3")]) {
        let narrow = Backend { precision: Precision::Bf16, ..backend };
        let (weights, pairs) = (tiny(name).weights, ragged(7, 3));
        let (rows, mut role) = (rows(&pairs), trained(&weights));
        let (wide, wide_gradients) = pass(&mut turn(&mut trained(&weights), backend), &rows);
        let mut training = turn(&mut role, narrow);
        let (outputs, gradients) = pass(&mut training, &rows);
        assert_ne!(outputs, wide);
        for (found, expected) in outputs.iter().zip(&wide) {
            assert_close(&found.log_probs, &expected.log_probs, 0.3, name);
        }
        assert!(gap(&gradients, &wide_gradients) < 0.1, "{}", gap(&gradients, &wide_gradients));

        training.update(&SETTINGS).unwrap();
        let updated = training.score(&rows, 0.7).unwrap();
        drop(training);
        let mut published = Role::frozen(role.weights().unwrap());
        let sampling = turn(&mut published, narrow);
        assert!(updated != outputs && sampling.score(&rows, 0.7).unwrap() == updated);
        let (response, log_probs) = greedy(&sampling, &[rows[1].prompt], 20).remove(0);
        let scored = sampling.score(&[Row { response: &response, ..rows[1] }], 1.0).unwrap();
        assert_close(&log_probs, &scored[0].log_probs, 0.3, name);
    }
}

#[test]
fn a_batch_too_large_to_gather_at_once_decodes_as_on_the_kernels() {
    let model = tiny("qwen3");
    let long = Vec::from_iter((0..1000).map(|at| at * at % 31));
    let prompts =
        Vec::from_iter((0..300).map(|at| &long[at % 7..at % 7 + 1 + at % 19]).chain([&long[..]]));
    let expected = super::greedy(&model, &prompts, 3);
    for backend in devices() {
        let found = greedy(&turn(&mut Role::frozen(model.weights.clone()), backend), &prompts, 3);
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(found.0, expected.0);
            assert_close(&found.1, &expected.1, 2e-4, "log-probs");
        }
    }
}

#[test]
fn recomputing_activations_changes_no_bit() {
    let (weights, pairs) = (tiny("qwen3").weights, ragged(1, 3));
    let backend = cpu_device(None);
    let with_budget = |bytes| {
        let mut role = trained(&weights);
        pass(&mut role.activate(backend, WORK, bytes).unwrap(), &rows(&pairs)).1
    };
    let all_kept = with_budget(usize::MAX);
    for bytes in [0].into_iter().chain((16..22).map(|power| 1 << power)) {
        assert!(with_budget(bytes).tensors().eq(all_kept.tensors()), "{bytes} bytes");
    }
}

fn train(role: &mut Role, backend: Backend, seed: u64) {
    let mut turn = turn(role, backend);
    add_gradient(&mut turn, &rows(&ragged(seed, 2)), (-0.01, 0.001));
    assert!(turn.update(&SETTINGS).unwrap() > 0.0);
}

/// The bytes of a checkpoint.
fn state(role: &Role) -> [Vec<u8>; 2] {
    let file = tempfile::NamedTempFile::new().unwrap();
    role.save_optimizer(file.path()).unwrap();
    [role.weights().unwrap().digest().0.to_vec(), std::fs::read(file.path()).unwrap()]
}

#[test]
fn idle_roles_leave_only_when_they_must_and_no_result_shows_it() {
    let weights = tiny("qwen2").weights;
    let run = |capacity| {
        let (backend, mut roles) = (cpu_device(capacity), [0, 1, 2].map(|_| trained(&weights)));
        for seed in 0..9 {
            train(&mut roles[seed as usize % 3], backend, seed);
        }
        (roles.each_ref().map(Role::is_on_a_device), roles.each_ref().map(state))
    };
    let (present, expected) = run(None);
    assert_eq!(present, [true; 3]);
    // Each step is less than one role takes, so the roles come to fit one after the other.
    let step = weights.architecture().parameter_count() * 11;
    let mut seen = Vec::new();
    for capacity in (1..40).map(|steps| steps * step) {
        let (present, states) = run(Some(capacity));
        assert!(states == expected, "{capacity} bytes");
        seen.push(present);
        if present == [true; 3] {
            break;
        }
    }
    seen.dedup();
    assert_eq!(seen, [[false, false, true], [false, true, true], [true; 3]]);
}

#[test]
fn roles_on_several_threads_take_turns() {
    let (weights, backend) = (tiny("qwen3").weights, cpu_device(Some(1)));
    let run = || {
        reroll_model::set_threads(1);
        let mut role = trained(&weights);
        (0..6).for_each(|seed| train(&mut role, backend, seed));
        state(&role)
    };
    let alone = run();
    std::thread::scope(|scope| {
        for thread in [0; 3].map(|_| scope.spawn(run)) {
            assert!(thread.join().unwrap() == alone);
        }
    });
}

#[test]
fn training_moves_between_backends_with_its_moments() {
    let weights = tiny("llama-gqa-tied").weights;
    for device in devices() {
        let (mut staying, mut moving) = (trained(&weights), trained(&weights));
        for (seed, backend) in (0..).zip([device, KERNELS, device, device, KERNELS]) {
            train(&mut staying, KERNELS, seed);
            train(&mut moving, backend, seed);
        }
        assert_eq!(moving.updates(), 5);
        let (found, expected) = (moving.weights().unwrap(), staying.weights().unwrap());
        for ((name, found), (_, expected)) in
            found.tensors().unwrap().zip(expected.tensors().unwrap())
        {
            // An update moves a weight by about 1e-3.
            assert_close(found, expected, 2e-5, name);
        }
    }
}

#[test]
fn a_gradient_that_is_not_finite_is_dropped() {
    let weights = tiny("qwen3").weights;
    for backend in devices() {
        let mut role = trained(&weights);
        let mut turn = turn(&mut role, backend);
        for broken in [f32::NAN, 1e30] {
            add_gradient(&mut turn, &rows(&ragged(0, 1)), (broken, 0.0));
            assert!(!turn.update(&SETTINGS).unwrap().is_finite());
            assert_eq!(turn.gradients().unwrap().norm(), 0.0);
        }
        drop(turn);
        assert!(state(&role) == state(&trained(&weights)));
    }
}

#[test]
fn bad_input_and_lack_of_memory_are_errors_of_one_line() {
    for backend in devices() {
        let mut role = Role::frozen(tiny("qwen3").weights);
        let mut turn = turn(&mut role, backend);
        let refusal = |prompt, response| turn.score(&[Row { prompt, response }], 1.0).unwrap_err();
        assert!(refusal(&[1], &[1 << 20]).to_string().contains("outside the model's vocabulary"));
        assert!(refusal(&[1 << 20], &[1]).to_string().contains("outside the model's vocabulary"));
        assert!(refusal(&[], &[1]).to_string().contains("no tokens"));
        let exhausted = turn.generator(1 << 44).err().unwrap().to_string();
        assert!(exhausted.starts_with("out of memory") && !exhausted.contains('\n'), "{exhausted}");
        assert!(turn.update(&SETTINGS).is_err(), "it is frozen");
        let empty = turn.score(&[Row { prompt: &[1], response: &[] }], 1.0).unwrap();
        assert_eq!(empty, [TokenValues { log_probs: vec![], entropies: vec![] }]);
    }
}
