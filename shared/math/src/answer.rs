//! An answer, read once and compared with others.

use crate::arithmetic::Evaluator;
use crate::syntax::Token::{Base, Command, Letter, Mark, Number, Word};
use crate::syntax::{self, Commas, Expr, Token};
use crate::{Outcome, Stop};

const MAX_BYTES: usize = 4096;

/// A ground truth, or the inside of a box.
#[derive(Clone, Debug)]
pub struct Answer {
    pub(crate) tokens: Vec<Token>,
    /// The ways to parse it. `2,450` has two, as a number and as a list. Unparsable text has none.
    pub(crate) readings: Vec<Expr>,
    is_over_budget: bool,
    /// The tokens in one spelling.
    text: String,
}

impl Answer {
    /// Reads LaTeX or ASCII. What cannot be parsed is kept as normalised text.
    pub fn read(text: &str) -> Self {
        if text.len() > MAX_BYTES {
            let text = text.trim().to_owned();
            return Self { tokens: Vec::new(), readings: Vec::new(), is_over_budget: true, text };
        }
        let tokens = syntax::tokens(text, Commas::GroupDigits);
        let first = syntax::parse(&tokens);
        let is_over_budget = first == Err(Stop::OverBudget);
        let as_list = text.contains(',').then(|| syntax::tokens(text, Commas::SeparateItems));
        let second =
            as_list.filter(|list| *list != tokens).and_then(|list| syntax::parse(&list).ok());
        let from_sympy = with_sympy_constants(text, &tokens);
        let third = from_sympy.and_then(|tokens| syntax::parse(&tokens).ok());
        let readings = first.into_iter().chain(second).chain(third).collect();
        Self { text: normalised(&tokens), tokens, readings, is_over_budget }
    }

    /// Whether nothing but spacing, fonts and delimiters was written.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Whether it parses as math. If not, only the same normalised text is equal to it.
    pub fn is_parsed(&self) -> bool {
        !self.readings.is_empty()
    }

    pub fn compare(&self, other: &Self) -> Outcome {
        if self.same_text(other)
            || self.same_choice(other)
            || self.omits_base_of(other)
            || other.omits_base_of(self)
        {
            return Outcome::Equal;
        }
        let mut is_over_budget = self.is_over_budget || other.is_over_budget;
        let mut evaluator = Evaluator::default();
        for a in &self.readings {
            for b in &other.readings {
                match evaluator.same(a, b) {
                    Ok(true) => return Outcome::Equal,
                    Err(Stop::OverBudget) => is_over_budget = true,
                    Ok(false) | Err(Stop::Undefined) => {}
                }
            }
        }
        if is_over_budget { Outcome::OverBudget } else { Outcome::Different }
    }

    fn same_text(&self, other: &Self) -> bool {
        let has_words =
            self.tokens.iter().chain(&other.tokens).any(|token| matches!(token, Word(_)));
        !self.is_empty()
            && (self.text == other.text
                || has_words && self.text.to_lowercase() == other.text.to_lowercase())
    }

    /// `2B4` is `2B4_{16}`, whose letters are digits.
    fn omits_base_of(&self, other: &Self) -> bool {
        matches!(other.tokens.split_last(), Some((Base(_), digits)) if self.tokens == digits)
    }

    /// `(C)` is also `c`, `C)` and `(C) 12`.
    fn same_choice(&self, other: &Self) -> bool {
        let (Some((a, a_rest)), Some((b, b_rest))) = (choice(&self.tokens), choice(&other.tokens))
        else {
            return false;
        };
        // Two bare letters are variables, whose case matters.
        let is_marked = self.tokens.len() > 1 || other.tokens.len() > 1;
        is_marked && a.eq_ignore_ascii_case(b) && (a_rest.is_empty() || b_rest.is_empty())
    }
}

/// SymPy prints `2*I` and `E/2`. `None` unless the text may be such a formula.
fn with_sympy_constants(text: &str, tokens: &[Token]) -> Option<Vec<Token>> {
    let lowered = |token: &Token| match token {
        Letter(name) if name == "I" || name == "E" => Letter(name.to_lowercase()),
        _ => token.clone(),
    };
    let may_be = text.contains(['I', 'E']) && text.contains(['*', '/']) && !text.contains('\\');
    may_be.then(|| tokens.iter().map(lowered).collect())
}

/// The letter of a multiple-choice option, and the option's text if it follows.
fn choice(tokens: &[Token]) -> Option<(&str, &[Token])> {
    let is_option = |letter: &str| matches!(letter.as_bytes(), [b'A'..=b'H']);
    let (letter, rest) = match tokens {
        [Mark('('), Letter(letter), Mark(')'), rest @ ..]
        | [Letter(letter), Mark(')' | '.' | ':'), rest @ ..] => (letter, rest),
        [Letter(letter)] => (letter, &[][..]),
        [Word(word), Letter(letter) | Word(letter)]
            if ["option", "choice"].contains(&word.to_lowercase().as_str()) =>
        {
            (letter, &[][..])
        }
        _ => return None,
    };
    let offers_another = rest.iter().any(|token| match token {
        Letter(other) | Word(other) => is_option(other),
        _ => *token == Mark('∨'),
    });
    let is_text = matches!(rest, [Number(_) | Word(_) | Command(_), ..]) && !offers_another;
    (rest.is_empty() && is_option(&letter.to_uppercase()) || is_option(letter) && is_text)
        .then_some((letter, rest))
}

/// Leaves out braces around one token and around the whole.
fn normalised(mut tokens: &[Token]) -> String {
    while let [Mark('{'), inside @ .., Mark('}')] = tokens
        && inside.iter().try_fold(0_usize, |depth, token| match token {
            Mark('}') => depth.checked_sub(1),
            _ => Some(depth + usize::from(*token == Mark('{'))),
        }) == Some(0)
    {
        tokens = inside;
    }
    let mut text = String::new();
    while let [Mark('{'), token, Mark('}'), rest @ ..] | [token, rest @ ..] = tokens {
        match token {
            Letter(letters) | Word(letters) => text += letters,
            Number(digits) => text.extend([digits, " "]),
            Base(base) => text.extend(["_", base, " "]),
            Command(name) => text.extend(["\\", name, " "]),
            Mark(mark) => text.push(*mark),
        }
        tokens = rest;
    }
    text
}
