//! A response cut into its tokens' texts.

use anyhow::Result;
use reroll_protocol::ModelSource;
use reroll_text::{Pieces, Tokenizer};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Default)]
pub struct TokenizerCache(Mutex<Option<(ModelSource, Arc<Tokenizer>)>>);

impl TokenizerCache {
    /// A failure is not remembered, since the model's folder may yet appear.
    pub fn get(&self, model: &ModelSource) -> Result<Arc<Tokenizer>> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, tokenizer)) = held.as_ref().filter(|(loaded, _)| loaded == model) {
            return Ok(tokenizer.clone());
        }
        let tokenizer = Arc::new(Tokenizer::load_verified(model)?);
        *held = Some((model.clone(), tokenizer.clone()));
        Ok(tokenizer)
    }
}

/// Each piece is one token, or the several that share a character.
pub fn pieces(tokenizer: &Tokenizer, ids: &[u32]) -> Result<Vec<(Range<usize>, String)>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (end, text) in (1..).zip(Pieces::default().of(tokenizer, ids)?) {
        pieces.extend(text.map(|text| (std::mem::replace(&mut start, end)..end, text)));
    }
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::sync::LazyLock;

    /// Nearly all of its tokens are single bytes.
    static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tiny-chat");
        Tokenizer::load(folder.as_ref()).unwrap()
    });

    #[test]
    fn tokens_that_share_a_character_make_one_piece() {
        let pieces = pieces(&TOKENIZER, &TOKENIZER.encode("é1数🙂").unwrap()).unwrap();
        let expected = [(0..2, "é"), (2..3, "1"), (3..6, "数"), (6..10, "🙂")];
        assert_eq!(pieces, expected.map(|(tokens, text)| (tokens, text.to_owned())));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn pieces_cover_any_tokens_and_spell_their_text(
            ids in prop::collection::vec(0..270_u32, 0..32)
        ) {
            let (ranges, text): (Vec<_>, String) =
                pieces(&TOKENIZER, &ids).unwrap().into_iter().unzip();
            prop_assert!(ranges.into_iter().flatten().eq(0..ids.len()));
            prop_assert_eq!(text, TOKENIZER.decode(&ids).unwrap());
        }
    }
}
