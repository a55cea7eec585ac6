//! What a backend is asked about token sequences, and what it answers.

pub(crate) mod pack;

use crate::{Error, Result};
use pack::Pack;
use std::collections::BTreeMap;

/// A prompt and one response. Whatever rows have in common at their start is computed once.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub prompt: &'a [u32],
    pub response: &'a [u32],
}

/// A pair of numbers for each token of one response: the model's outputs, or a loss's gradients
/// with respect to them.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenValues {
    pub log_probs: Vec<f32>,
    /// The entropy of the distribution that each token was drawn from.
    pub entropies: Vec<f32>,
}

impl TokenValues {
    pub(crate) fn zeros(row: &Row, choices: Option<Choices>) -> Self {
        let zeros = vec![0.0; row.response.len() * Choices::width_of(choices)];
        Self { log_probs: zeros.clone(), entropies: zeros }
    }

    pub(crate) fn same_shape(&self, other: &Self) -> bool {
        self.log_probs.len() == other.log_probs.len()
            && self.entropies.len() == other.entropies.len()
    }
}

/// Ids to ask about in place of the responses' own. Outputs then have `width` entries for each token.
#[derive(Clone, Copy, Debug)]
pub struct Choices<'a> {
    pub width: usize,
    /// For each row, `width` ids for each of its response's tokens.
    pub ids: &'a [Vec<u32>],
}

impl Choices<'_> {
    pub(crate) fn width_of(choices: Option<Self>) -> usize {
        choices.map_or(1, |choices| choices.width)
    }

    pub(crate) fn check(self, rows: &[Row]) -> Result<()> {
        let fitting = rows.iter().map(|row| row.response.len() * self.width);
        match self.width > 0 && fitting.eq(self.ids.iter().map(Vec::len)) {
            true => Ok(()),
            false => Err(Error::Input("the ids to ask about do not fit the rows".into())),
        }
    }
}

/// For each token of one response, the same number of ids and their logits, likeliest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Likeliest {
    pub ids: Vec<u32>,
    pub logits: Vec<f32>,
}

/// A position in a pack, with the response tokens that are predicted there.
pub(crate) type Site = (usize, Vec<Target>);

/// Where each response token is predicted. No prompt may be empty.
pub(crate) fn lay_out(rows: &[Row]) -> (Pack, Vec<Site>) {
    let mut pack = Pack::default();
    let mut sites = BTreeMap::<usize, Vec<Target>>::new();
    for (response, row) in rows.iter().enumerate() {
        // The last token predicts nothing, so it is never run.
        let Some((_, inputs)) = row.response.split_last() else { continue };
        let path = pack.insert(row.prompt.iter().chain(inputs).copied());
        for (index, (&site, &token)) in
            path[row.prompt.len() - 1..].iter().zip(row.response).enumerate()
        {
            sites.entry(site).or_default().push(Target { token, response, index });
        }
    }
    (pack, sites.into_iter().collect())
}

pub(crate) fn check_prompt(prompt: &[u32]) -> Result<()> {
    if prompt.is_empty() {
        return Err(Error::Input("a prompt has no tokens, so nothing can follow it".into()));
    }
    Ok(())
}

/// A response token, to be predicted from some row of the pack.
pub(crate) struct Target {
    pub token: u32,
    pub response: usize,
    pub index: usize,
}

/// The pack's rows that predict something, in order, each with what it predicts.
pub(crate) type Sites = [(usize, Vec<Target>)];
