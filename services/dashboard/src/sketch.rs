//! A Bloom filter of a group's four-byte sequences, so that a search can pass over most groups
//! without reading them.

const GRAM_BYTES: usize = 4;
/// The filter's size in 64-bit words: one bit for each byte of text, from 64 bytes to 4 KiB.
const WORDS: std::ops::RangeInclusive<usize> = 8..=512;

#[derive(Clone)]
pub struct Sketch(Box<[u64]>);

impl Sketch {
    pub fn of(text: &str) -> Self {
        let words = (text.len() / 64).clamp(*WORDS.start(), *WORDS.end());
        let mut bits = vec![0; words];
        places(text, words).for_each(|(word, bit)| bits[word] |= bit);
        Self(bits.into())
    }

    /// False only if the text certainly lacks `needle`.
    pub fn may_contain(&self, needle: &str) -> bool {
        places(needle, self.0.len()).all(|(word, bit)| self.0[word] & bit != 0)
    }
}

/// Character by character, so that a part of a text folds as it does within the text.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars().map(|letter| letter.to_lowercase().next().unwrap_or(letter)).collect()
}

fn places(text: &str, words: usize) -> impl Iterator<Item = (usize, u64)> {
    text.as_bytes().array_windows::<GRAM_BYTES>().map(move |gram| {
        let hash = u64::from(u32::from_le_bytes(*gram)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        (((hash * words as u64) >> 32) as usize, 1 << (hash % 64))
    })
}

#[cfg(test)]
mod tests {
    use super::Sketch;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn no_part_of_a_text_is_missed(before in ".{0,900}", part in ".{0,12}", after in ".{0,40}") {
            let sketch = Sketch::of(&[before.as_str(), &part, &after].concat());
            prop_assert!(sketch.may_contain(&part));
        }
    }

    #[test]
    fn most_absent_words_are_ruled_out() {
        let text: String = (0..200).map(|n| format!("so {n} times {n} is {}. ", n * n)).collect();
        let sketch = Sketch::of(&text);
        let passed = (0..1000).filter(|n| sketch.may_contain(&format!("q{n}word{n}"))).count();
        assert!(passed < 20, "{passed}");
    }
}
