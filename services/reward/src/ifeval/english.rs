//! What the checks know of English words. Every word that is passed in is in small letters.

use super::prose::is_in;
use crate::text::pattern;
use regex::Regex;
use std::collections::HashSet;
use std::sync::LazyLock;

pub const CONJUNCTIONS: &str = "for and nor but or yet so";
const PERSONAL_PRONOUNS: &str = "i me my myself we our ours ourselves you your yours yourself \
    yourselves he him his himself she her hers herself it its itself they them their theirs \
    themselves";
/// Words such as "that" and "all" are left out, since they are as often something else.
const OTHER_PRONOUNS: &str = "us mine who whom whose whoever whomever whatever whichever anybody \
    anyone anything everybody everyone everything nobody nothing somebody someone something";
/// With the personal pronouns, these are the stop words.
const FUNCTION_WORDS: &str = "a an the this that these those all any both each few more most \
    other some such no own same what which who whom when where why how am is are was were be been \
    being have has had having do does did doing can will should and but or nor so if because as \
    until while than about above after against at before below between by down during for from in \
    into of off on out over through to under up with again further here there just not now once \
    only then too very s t d ll m o re ve y ma ain aren couldn didn doesn don hadn hasn haven isn \
    mightn mustn needn shan shouldn wasn weren won wouldn";
/// Courtesies, and names for what ought to stand in their place.
const FILLERS: &str = "ok okay sure certainly course hi hello hey thanks thank please sorry bye \
    done answer response reply title text content section paragraph placeholder example output \
    message word words lorem ipsum blah foo bar test";

static STOP_WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| PERSONAL_PRONOUNS.split(' ').chain(FUNCTION_WORDS.split(' ')).collect());
static VERBS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("verbs.txt").split_whitespace().collect());
static VERB_ENDING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[a-z]{3,}(?:if(?:y|ying|ied)|[iy]z(?:e|ing|ed))$"));
static VOWEL_GROUP: LazyLock<Regex> = LazyLock::new(|| pattern("[aeiouy]+"));
/// The vowel of a final -e, -es or -ed, where it is not spoken.
static SILENT_ENDING: LazyLock<Regex> = LazyLock::new(|| {
    pattern("(?:[^aeiouyl]e|[aeiouyl]le|[^aeiouycghlsxz]es|[aeiouyl]les|[^aeiouytd]ed)$")
});
/// Vowels side by side that are spoken apart.
static HIATUS: LazyLock<Regex> =
    LazyLock::new(|| pattern("[^cgst]i[aou]|[^gq]u[ao]|[aeiou]y[aiou]|[aeiou]ing$|ism$"));

pub fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.contains(word)
}

/// Whether it adds nothing to a reply. "No" can be a whole answer.
pub fn is_empty_word(word: &str) -> bool {
    word != "no" && is_stop_word(word) || is_in(FILLERS, word)
}

pub fn is_pronoun(word: &str) -> bool {
    is_in(PERSONAL_PRONOUNS, word) || is_in(OTHER_PRONOUNS, word)
}

/// Whether a sentence that begins with these words begins with a verb.
pub fn starts_with_verb(words: &[String]) -> bool {
    let Some(first) = words.first().and_then(|word| word.split(['\'', '’']).next()) else {
        return false;
    };
    let first = if first == "don" { "do" } else { first };
    // "Love is blind" begins with a noun.
    let is_subject =
        words.get(1).is_some_and(|next| is_in("is are was were has can will of", next));
    let is_inflected = ["ing", "ed"].iter().filter_map(|end| first.strip_suffix(end)).any(|stem| {
        let single = stem.strip_suffix(|last| stem.chars().rev().nth(1) == Some(last));
        let with_y = stem.strip_suffix('i').map(|stem| format!("{stem}y"));
        let stems = [Some(stem), Some(&format!("{stem}e")), single, with_y.as_deref()];
        stems.into_iter().flatten().any(|stem| VERBS.contains(stem))
    });
    is_inflected || !is_subject && (VERBS.contains(first) || VERB_ENDING.is_match(first))
}

/// An estimate from the spelling. A word without vowels has one.
pub fn syllables(word: &str) -> usize {
    let spoken = VOWEL_GROUP.find_iter(word).count() + HIATUS.find_iter(word).count();
    spoken.saturating_sub(SILENT_ENDING.is_match(word).into()).max(1)
}
