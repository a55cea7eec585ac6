//! Ragged sequences as one tree of tokens.
//!
//! In a causal model a token's activations depend only on what precedes it, so sequences that start
//! alike share those rows, forward and backward. That covers a group's prompt, a system prompt
//! common to several groups, and responses that open with the same words.

use std::collections::HashMap;
use std::ops::Range;

/// Long runs are cut so that one sequence still gives every thread some work.
const SEGMENT_ROWS_MAX: usize = 128;

/// Consecutive rows that continue one another.
pub(crate) struct Segment {
    pub rows: Range<usize>,
    /// Every row from the start of the sequence to the end of `rows`: what they attend to.
    pub path: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Pack {
    pub tokens: Vec<u32>,
    pub positions: Vec<usize>,
    /// Whether each row is of a sequence that takes LongRoPE's long frequencies.
    pub are_long: Vec<bool>,
    /// The segments cover all rows, in order.
    pub segments: Vec<Segment>,
    children: HashMap<(Option<usize>, u32, bool), usize>,
}

impl Pack {
    /// Adds a sequence, and returns the row of each of its tokens.
    pub fn insert(&mut self, sequence: impl IntoIterator<Item = u32>) -> Vec<usize> {
        self.insert_as(sequence, false)
    }

    /// A long and a short sequence rotate differently, so they share no rows.
    pub fn insert_as(
        &mut self,
        sequence: impl IntoIterator<Item = u32>,
        is_long: bool,
    ) -> Vec<usize> {
        let first_new = self.tokens.len();
        let mut path: Vec<usize> = Vec::new();
        for token in sequence {
            let row =
                *self.children.entry((path.last().copied(), token, is_long)).or_insert_with(|| {
                    self.tokens.push(token);
                    self.are_long.push(is_long);
                    self.positions.push(path.len());
                    self.tokens.len() - 1
                });
            path.push(row);
        }
        for start in (first_new..self.tokens.len()).step_by(SEGMENT_ROWS_MAX) {
            let rows = start..self.tokens.len().min(start + SEGMENT_ROWS_MAX);
            let path = path[..=self.positions[rows.end - 1]].to_vec();
            self.segments.push(Segment { rows, path });
        }
        path
    }

    /// Segments that cover only these `rows`, which are in order.
    pub fn segments_of(&self, rows: &[usize]) -> Vec<Segment> {
        let mut parts = Vec::new();
        for Segment { rows: all, path } in &self.segments {
            let [start, end] = [all.start, all.end].map(|at| rows.partition_point(|&row| row < at));
            for run in rows[start..end].chunk_by(|a, b| a + 1 == *b) {
                let (first, last) = (run[0], run[run.len() - 1]);
                let path = path[..=self.positions[last]].to_vec();
                parts.push(Segment { rows: first..last + 1, path });
            }
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_common_prefixes_share_rows() {
        let mut pack = Pack::default();
        assert_eq!(pack.insert([7, 8, 9]), [0, 1, 2]);
        assert_eq!(pack.insert([7, 9, 9]), [0, 3, 4]);
        assert_eq!(pack.insert([7, 8]), [0, 1]);
        assert_eq!(pack.insert([8, 9]), [5, 6]);
        assert_eq!(pack.positions, [0, 1, 2, 1, 2, 0, 1]);
        let paths: Vec<_> = pack.segments.iter().map(|segment| &segment.path[..]).collect();
        assert_eq!(paths, [&[0, 1, 2][..], &[0, 3, 4], &[5, 6]]);
    }
}
