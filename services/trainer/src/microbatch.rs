//! How many rows go through the model at once.

use std::ops::Range;

use reroll_config::Config;
use reroll_model::Row;
use reroll_protocol::Sequence;

/// Enough rows to keep matrix products efficient; more would only take memory. The split can change
/// the last bits of a gradient, so it must never depend on the machine.
pub const DEFAULT_TOKENS: usize = 1536;

pub fn budget(config: &Config) -> usize {
    match config.actor_train.max_tokens_per_microbatch_in_train {
        0 => DEFAULT_TOKENS,
        tokens => tokens,
    }
}

/// Cuts `rows` into runs within the config's token budget. Neighbours with the same prompt pay for
/// it once, so they are parted only if no run could hold them. A row beyond the budget runs
/// alone, and a pair is never parted.
fn split(config: &Config, rows: &[Row]) -> Vec<Range<usize>> {
    let (budget, together) = (budget(config), config.plan().rows_together());
    let mut runs: Vec<Range<usize>> = Vec::new();
    let (mut tokens, mut next) = (0, 0);
    for group in rows.chunk_by(|a, b| a.prompt == b.prompt) {
        let prompt = group[0].prompt.len();
        let whole = prompt + group.iter().map(|row| row.response.len()).sum::<usize>();
        let starts_afresh = whole <= budget && tokens + whole > budget;
        for (index, row) in group.iter().enumerate() {
            let is_first = index == 0;
            tokens += row.response.len() + if is_first { prompt } else { 0 };
            match runs.last_mut() {
                Some(run) if !usize::is_multiple_of(next, together) => run.end += 1,
                Some(run) if tokens <= budget && !(is_first && starts_afresh) => run.end += 1,
                _ => {
                    runs.push(next..next + 1);
                    tokens = prompt + row.response.len();
                }
            }
            next += 1;
        }
    }
    runs
}

/// The runs of `sequences` that go through the model together. All that follows a sequence's first
/// prompt counts as its response.
pub fn runs(config: &Config, sequences: &[&Sequence]) -> Vec<Range<usize>> {
    let outlines = sequences.iter().map(|sequence| {
        let (prompt, response) = sequence.ids.split_at(sequence.spans[0].start);
        Row { prompt, response }
    });
    split(config, &Vec::from_iter(outlines))
}

/// A row for each turn. The model computes what they have in common once, and has outputs only for
/// sampled tokens.
pub fn turns<'a>(sequences: &[&'a Sequence]) -> Vec<Row<'a>> {
    let of = |Sequence { ids, spans, .. }: &'a Sequence| {
        spans.iter().map(|span| Row { prompt: &ids[..span.start], response: &ids[span.clone()] })
    };
    sequences.iter().copied().flat_map(of).collect()
}

/// From a list for each of [`turns`] to one for each sequence.
pub fn join<'a>(
    sequences: &[&Sequence],
    mut lists: impl Iterator<Item = &'a Vec<f32>>,
) -> Vec<Vec<f32>> {
    let own = |sequence: &&Sequence| {
        lists.by_ref().take(sequence.spans.len()).flatten().copied().collect()
    };
    sequences.iter().map(own).collect()
}

/// The reverse of [`join`], for one sequence with `width` values for each token.
pub fn cut(sequence: &Sequence, width: usize, list: &[f32]) -> Vec<Vec<f32>> {
    let mut values = list.iter().copied();
    sequence.spans.iter().map(|span| values.by_ref().take(width * span.len()).collect()).collect()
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
        config.actor_train.max_tokens_per_microbatch_in_train = 16;
        assert_eq!(split(&config, &rows[..5]), [0..3, 3..5], "a group that fits stays whole");
    }
}
