use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reroll_config::{AdvEstimator, Config, NormType};

fn grpo() -> Config {
    let mut config = Config { response_length: Some(8), ..Config::default() };
    config.advantages.adv_estimator = AdvEstimator::Grpo;
    config
}

fn response(score: Option<f64>, tokens: usize) -> Scored {
    Scored { tokens, grade: score.map(|score| Grade { score, reward: score }), ..Scored::default() }
}

fn advantages(scores: &[Option<f64>]) -> Vec<f32> {
    let group = scores.iter().map(|&score| response(score, 3)).collect();
    let result =
        domain_advantages(grpo().advantage_plan(), "math", vec![group], &mut Carry::default())
            .unwrap();
    let uniform = |row: &BatchRow| match row.advantages {
        Advantages::Uniform(advantage) => advantage,
        Advantages::PerToken(_) => panic!("GRPO gives a response one advantage"),
    };
    result.rows.iter().map(uniform).collect()
}

#[test]
fn rloo_subtracts_the_mean_of_the_other_graded_responses() {
    let mut config = grpo();
    config.advantages.adv_estimator = AdvEstimator::Rloo;
    let groups = [&[Some(1.0), Some(0.0), None, Some(0.5)][..], &[Some(1.0), None]];
    let expected = [0.75, -0.75, 0.0, 0.0, 0.0, 0.0];
    let means = |result: Result<DomainAdvantages, _>| {
        Vec::from_iter(result.unwrap().rows.iter().map(|row| row.advantages.mean()))
    };

    let scored = groups.map(|group| group.iter().map(|&score| response(score, 2)).collect());
    let carry = &mut Carry::default();
    assert_eq!(
        means(domain_advantages(config.advantage_plan(), "math", scored.into(), carry)),
        expected
    );

    let played = groups.iter().enumerate().flat_map(|(group, scores)| {
        scores.iter().map(move |&score| {
            let turn = crate::PlayedTurn {
                tokens: 2,
                reward: score.unwrap_or(0.0),
                state: Default::default(),
            };
            crate::Played { group, score, turns: vec![turn], ..Default::default() }
        })
    });
    assert_eq!(
        means(crate::episode_advantages(config.advantage_plan(), &Vec::from_iter(played), carry)),
        expected
    );
}

#[test]
fn case_3_equal_rewards_give_exactly_zero() {
    assert_eq!(advantages(&[Some(0.1); 6]), [0.0; 6]);
    assert_eq!(advantages(&[Some(0.0); 6]), [0.0; 6]);
    let mixed = advantages(&[0.7, 0.7, 0.7, 0.7, 0.7, 0.2].map(Some));
    assert!((mixed[0] - 1.0 / 6f32.sqrt()).abs() < 1e-4, "{mixed:?}");
    assert!((mixed[5] + 5.0 / 6f32.sqrt()).abs() < 1e-4, "{mixed:?}");
}

#[test]
fn case_4_bad_scores_stay_out_of_group_statistics() {
    let [right, wrong, _] = advantages(&[1.0, 0.0, 1.0].map(Some))[..] else { unreachable!() };
    assert!((right - 1.0 / 3f32.sqrt()).abs() < 1e-4);
    for bad in [None, Some(f64::NAN), Some(f64::INFINITY)] {
        assert_eq!(advantages(&[Some(1.0), bad, Some(0.0), Some(1.0)]), [right, 0.0, wrong, right]);
    }
    assert_eq!(advantages(&[None, None, None, Some(1.0)]), [0.0; 4]);
    assert_eq!(advantages(&[None; 4]), [0.0; 4]);
}

#[test]
fn unusable_inputs_are_refused_by_domain() {
    let refusal = |config: Config, response: Scored| {
        let result = domain_advantages(
            config.advantage_plan(),
            "math",
            vec![vec![response]],
            &mut Carry::default(),
        );
        result.unwrap_err().message
    };
    let mut reinforce = grpo();
    reinforce.advantages.adv_estimator = AdvEstimator::Reinforce;
    assert!(
        refusal(reinforce, response(Some(1e300), 2)).starts_with("domain math: its advantages")
    );
    assert!(refusal(Config::default(), response(Some(1.0), 2)).contains("critic"));
    for (log_ratios, cause) in [(vec![0.0], "2 tokens has 1"), (vec![0.0, f32::NAN], "not finite")]
    {
        let response = Scored { log_ratios: Some(log_ratios), ..response(Some(1.0), 2) };
        assert!(refusal(grpo(), response).contains(cause));
    }
}

#[test]
fn the_kl_coefficient_stays_positive_when_a_batch_outlasts_the_horizon() {
    let mut config = grpo();
    config.advantages.target_kl = Some(0.1);
    config.advantages.kl_horizon = 10;
    assert_eq!(crate::kl::adapt(&config.advantages, Some(1.0), 0.0, 1000), Some(0.8));
}

#[test]
fn teachers_add_up_and_pure_distillation_ignores_the_reward() {
    let mut config = Config::default();
    config.advantages.adv_estimator = AdvEstimator::Reinforce;
    let run = |is_pure_distillation, teachers: &[Teacher]| {
        let taught = Scored { teachers: teachers.to_vec(), ..response(Some(1.0), 2) };
        domain_advantages(
            AdvantagePlan { is_pure_distillation, ..config.advantage_plan() },
            "math",
            vec![vec![taught]],
            &mut Carry::default(),
        )
        .map(|result| [0, 1].map(|token| result.rows[0].advantages.at(token)))
    };
    let teacher = |kl_coef, log_ratios: &[f32]| Teacher { kl_coef, log_ratios: log_ratios.into() };
    let both = [teacher(0.5, &[1.0, -1.0]), teacher(2.0, &[0.125, 0.0])];
    assert_eq!(run(false, &both).unwrap(), [0.25, 1.5]);
    assert_eq!(run(true, &both).unwrap(), [-0.75, 0.5]);
    assert!(run(true, &[]).is_err());
    assert!(run(false, &[teacher(1.0, &[0.0])]).is_err());
    assert!(run(false, &[teacher(1.0, &[0.0, f32::NAN])]).is_err());
}

prop_compose! {
    fn configs()(
        estimator in 0..3_usize,
        norms in prop::array::uniform2(0..4_usize),
        on in any::<[bool; 9]>(),
    ) -> Config {
        let kinds = [None, Some(NormType::Batch), Some(NormType::Group), Some(NormType::Running)];
        let estimators = [AdvEstimator::Gae, AdvEstimator::Reinforce, AdvEstimator::Grpo];
        let mut config = grpo();
config.advantages.adv_estimator = estimators[estimator];
config.advantages.norm_mean_type = kinds[norms[0]];
config.advantages.norm_std_type = kinds[norms[1]];
config.advantages.whiten_rewards = on[0];
config.advantages.whiten_advantages = on[1];
config.advantages.add_token_level_kl = on[2];
config.advantages.max_len_mask = on[3];
config.advantages.difficulty_mask = on[4];
config.advantages.reward_clip = on[5].then_some(0.8);
config.advantages.advantage_clip = on[6].then_some(1.5);
config.advantages.target_kl = on[7].then_some(0.05);
config.advantages.gamma = if on[8] { 0.9 } else { 1.0 };
config
    }
}

prop_compose! {
    fn responses()(
        score in prop_oneof![Just(0.0), Just(1.0), -1.0..2.0],
        tokens in prop::collection::vec((-3.0..3.0_f32, -1.0..1.0_f32), 1..=8),
    ) -> Scored {
        let (log_ratios, values) = tokens.iter().copied().unzip();
        Scored {
            log_ratios: Some(log_ratios),
            values: Some(values),
            ..response(Some(score), tokens.len())
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_equal_group_gives_exactly_zero(reward in -1e6..1e6, size in 1..40_usize) {
        prop_assert_eq!(advantages(&vec![Some(reward); size]), vec![0.0; size]);
    }

    #[test]
    fn outputs_are_finite_and_a_failed_grader_changes_nothing(
        config in configs(),
        groups in prop::collection::vec(prop::collection::vec(responses(), 2..5), 1..4),
        failed in responses(),
    ) {
        let mut with_failures = groups.clone();
        let failed = Scored { grade: None, ..failed };
        with_failures[0].insert(1, failed.clone());
        with_failures.push(vec![failed; 2]);
        let (mut carry, mut other_carry) = (Carry::default(), Carry::default());
        let clean = domain_advantages(config.advantage_plan(), "math", groups, &mut carry).unwrap();
        let mut other = domain_advantages(config.advantage_plan(), "math", with_failures, &mut other_carry).unwrap();

        let reductions = clean.summaries.values().flat_map(Summary::reductions);
        prop_assert!(reductions.map(|(_, value)| value).all(f64::is_finite));
        let dropped = |row: &&BatchRow| !row.kept;
        prop_assert!(other.rows.iter().filter(dropped).all(|r| r.advantages == Advantages::Uniform(0.0)));
        prop_assert!(!other.rows[1].kept);
        other.rows.retain(|row| row.score.is_some());
        prop_assert_eq!(
            (clean.rows, clean.metrics, clean.summaries, carry),
            (other.rows, other.metrics, other.summaries, other_carry)
        );
    }
}
