//! How many rows go through the model at once.

use std::ops::Range;

use reroll_config::Config;
use reroll_model::{Model, Row};
use reroll_protocol::Failure;

/// Enough rows to keep matrix products efficient. The split can change the last bits of a
/// gradient, so it must never depend on the machine.
pub const DEFAULT_TOKENS: usize = 2048;
/// Activations beyond this are recomputed in the backward pass, which changes no result.
pub const KEPT_ACTIVATION_BYTES_MAX: usize = 3 << 30;

/// Cuts `rows` into runs within the config's token budget. Neighbours with the same prompt pay for
/// it once, and a row beyond the budget runs alone.
pub fn split(config: &Config, rows: &[Row]) -> Vec<Range<usize>> {
    let budget = match config.actor_train.max_tokens_per_microbatch_in_train {
        0 => DEFAULT_TOKENS,
        tokens => tokens,
    };
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut tokens = 0;
    for (index, row) in rows.iter().enumerate() {
        let alone = row.prompt.len() + row.response.len();
        let shares_prompt = index > 0 && rows[index - 1].prompt == row.prompt;
        tokens += if shares_prompt { row.response.len() } else { alone };
        match runs.last_mut() {
            Some(run) if tokens <= budget => run.end += 1,
            _ => {
                runs.push(index..index + 1);
                tokens = alone;
            }
        }
    }
    runs
}

/// Each row's log-probs, from forward passes alone. `check` is asked before each of them.
pub fn log_probs(
    model: &Model,
    config: &Config,
    rows: &[Row],
    check: impl Fn() -> Result<(), Failure>,
) -> Result<Vec<Vec<f32>>, Failure> {
    let mut log_probs = Vec::with_capacity(rows.len());
    for run in split(config, rows) {
        check()?;
        let outputs = model.score(&rows[run], config.log_prob_temperature() as f32)?;
        log_probs.extend(outputs.into_iter().map(|output| output.log_probs));
    }
    Ok(log_probs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_counts_once_in_each_run_and_no_row_is_cut() {
        let row = |prompt, len: usize| Row { prompt, response: &[0; 20][..len] };
        let (a, b) = (&[1; 4][..], &[2; 4][..]);
        let rows = [row(a, 3), row(a, 3), row(a, 1), row(b, 1), row(b, 1), row(b, 20), row(b, 1)];
        let mut config = Config::default();
        assert_eq!(split(&config, &rows).len(), 1);
        config.actor_train.max_tokens_per_microbatch_in_train = 10;
        assert_eq!(split(&config, &rows), [0..2, 2..4, 4..5, 5..6, 6..7]);
    }
}
