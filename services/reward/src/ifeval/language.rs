//! Tells a text's language, with the profiles of langdetect, which ROLL and Google use.
//!
//! langdetect draws n-grams at random, so its answer varies. This sums over all of them.

use langdetect_rs::detector_factory::DetectorFactory;
use langdetect_rs::utils::lang_profile::LangProfileJson;
use langdetect_rs::utils::ngram::NGram;
use std::collections::HashMap;
use std::sync::LazyLock;

/// The frequency that langdetect adds to that of every n-gram.
const SMOOTHING: f64 = 0.5 / 10_000.0;
/// Log-likelihoods are scaled by this and rounded to integers, so that sums are exact.
const UNITS_PER_NAT: f64 = 64.0;
/// A few words fit many languages. English is ruled out only if another leads by this much.
const ENGLISH_DOUBT_NATS: f64 = 16.0;

static PROFILES: LazyLock<Profiles> = LazyLock::new(Profiles::load);

struct Profiles {
    /// ISO 639-1. Chinese is there twice, once for each script.
    codes: Vec<String>,
    /// For each n-gram, the index of each profile that has it, with its scaled log-likelihood.
    evidence: HashMap<String, Vec<(usize, u64)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Language(&'static str);

impl Language {
    /// Looks up a language by a code such as `de` or `zh-cn`.
    pub fn named(code: &str) -> Result<Self, String> {
        let known = PROFILES.codes.iter().find(|known| **known == without_region(code));
        known.map(|known| Self(known)).ok_or_else(|| {
            let mut codes = PROFILES.codes.clone();
            codes.dedup();
            format!("is `{code:.40}`, and only these can be recognised: {}", codes.join(" "))
        })
    }

    /// The text's likeliest language. `None` if it has no letter of any known language.
    pub fn of(text: &str) -> Option<Self> {
        let (language, evidence) = PROFILES.weigh(text).max_by_key(|(_, evidence)| *evidence)?;
        (evidence > 0).then_some(language)
    }

    pub fn may_be_english(text: &str) -> bool {
        let doubt = (ENGLISH_DOUBT_NATS * UNITS_PER_NAT) as u64;
        let favoured = |&(Self(code), evidence): &(Self, u64)| {
            evidence + if code == "en" && evidence > 0 { doubt } else { 0 }
        };
        PROFILES.weigh(text).max_by_key(favoured).is_some_and(|(Self(code), _)| code == "en")
    }
}

impl Profiles {
    fn load() -> Self {
        let mut profiles = Self { codes: Vec::new(), evidence: HashMap::new() };
        for (index, json) in DetectorFactory::get_default_profiles_json().iter().enumerate() {
            let profile: LangProfileJson = serde_json::from_str(json).expect("profiles are valid");
            profiles.codes.push(without_region(&profile.name));
            for (gram, count) in profile.freq {
                let frequency = count as f64 / profile.n_words[gram.chars().count() - 1] as f64;
                let units = ((frequency / SMOOTHING).ln_1p() * UNITS_PER_NAT).round() as u64;
                profiles.evidence.entry(gram).or_default().push((index, units));
            }
        }
        profiles
    }

    fn weigh(&'static self, text: &str) -> impl Iterator<Item = (Language, u64)> {
        // Names, code and links are in Latin letters whatever the language around them.
        let latin = text.chars().filter(char::is_ascii_alphabetic).count();
        let others = text.chars().filter(|c| c.is_alphabetic() && !is_latin(*c)).count();
        let is_read = |c: char| others <= latin || !c.is_ascii();

        let (mut sums, mut window) = (vec![0; self.codes.len()], NGram::new());
        // The profiles have no words in capitals.
        for letter in NGram::normalize_vi(&text.to_lowercase()).chars().chain([' ']) {
            window.add_char(if is_read(letter) { letter } else { ' ' });
            let grams = window.grams.char_indices().map(|(start, _)| &window.grams[start..]);
            for (index, units) in grams.filter_map(|gram| self.evidence.get(gram)).flatten() {
                sums[*index] += units;
            }
        }
        // The Korean profile has many Chinese characters.
        let has_hangul = text.contains(|c: char| ('가'..='힣').contains(&c));
        let languages = self.codes.iter().map(|code| Language(code)).zip(sums);
        languages.filter(move |(Language(code), _)| *code != "ko" || has_hangul)
    }
}

fn is_latin(letter: char) -> bool {
    letter < '\u{370}' || ('\u{1e00}'..='\u{1eff}').contains(&letter)
}

fn without_region(code: &str) -> String {
    code.split(['-', '_']).next().unwrap_or_default().to_ascii_lowercase()
}
