//! An answer, read once and compared with others.

use crate::arithmetic::Evaluator;
use crate::gold::unnamed;
use crate::response::boxed_answer;
use crate::syntax::Token::{Base, Command, Letter, Mark, Number, Word};
use crate::syntax::{self, Commas, Expr, SET_OPEN, Token};
use crate::{Outcome, Stop};

pub(crate) const MAX_BYTES: usize = 4096;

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
        // `(C) 12` is also 12.
        let option_text = choice(&tokens).filter(|_| tokens[0] == Mark('(')).map(|(_, rest)| rest);
        let fourth = option_text.and_then(|rest| syntax::parse(rest).ok());
        let readings = fourth.into_iter().chain(first).chain(second).chain(third).collect();
        Self { text: normalised(&tokens), tokens, readings, is_over_budget }
    }

    /// As `read`, except that of a worked solution only the boxed answer is read.
    pub fn of_ground_truth(text: &str) -> Self {
        Self::read(boxed_answer(text).as_deref().unwrap_or(text))
    }

    pub(crate) fn of_tokens(tokens: Vec<Token>) -> Self {
        let readings = syntax::parse(&tokens).into_iter().collect();
        Self { text: normalised(&tokens), tokens, readings, is_over_budget: false }
    }

    /// Whether nothing but spacing, fonts and delimiters was written.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Whether it parses as math. If not, only the same normalised text is equal to it.
    pub fn is_parsed(&self) -> bool {
        !self.readings.is_empty()
    }

    /// Whether rules can only find it equal to the same words.
    pub(crate) fn is_prose(&self) -> bool {
        let has_words = |expr: &Expr| unnamed(expr).contains(|part| matches!(part, Expr::Words(_)));
        self.readings.iter().all(has_words)
    }

    pub(crate) fn is_set(&self) -> bool {
        matches!(self.tokens.first(), Some(Mark('{' | SET_OPEN)))
    }

    pub(crate) fn offers_a_choice(&self) -> bool {
        self.tokens.contains(&Mark('∨'))
    }

    pub(crate) fn truth(&self) -> Option<bool> {
        if let [Word(word)] = &self.tokens[..] { syntax::truth(word) } else { None }
    }

    /// Its letter, if it may be an option of a multiple choice.
    pub(crate) fn option(&self) -> Option<&str> {
        choice(&self.tokens).map(|(letter, _)| letter)
    }

    /// Whether `other` rounds to this, where this has decimals of at least `digits` significant
    /// digits.
    pub(crate) fn is_rounding_of(&self, other: &Self, digits: usize) -> bool {
        let has_decimals =
            self.tokens.iter().any(|it| matches!(it, Number(it) if it.contains('.')));
        let rounded = has_decimals.then(|| syntax::parse_as_rounded(&self.tokens, digits));
        rounded
            .and_then(Result::ok)
            .is_some_and(|it| self.compare_readings(&[it], other) == Outcome::Equal)
    }

    /// Whether both are one answer: equal, or a value and its rounding, or an option and its text.
    pub(crate) fn is_restated_by(&self, other: &Self) -> bool {
        let is_letter =
            |it: &Self| it.option().is_some_and(|it| it.starts_with(char::is_uppercase));
        is_letter(self) != is_letter(other)
            || self.compare(other) == Outcome::Equal
            || self.is_rounding_of(other, 2)
            || other.is_rounding_of(self, 2)
    }

    pub fn compare(&self, other: &Self) -> Outcome {
        if self.same_text(other) || self.omits_base_of(other) || other.omits_base_of(self) {
            return Outcome::Equal;
        }
        match self.same_choice(other) {
            Some(true) => Outcome::Equal,
            Some(false) => Outcome::Different,
            None => self.compare_readings(&self.readings, other),
        }
    }

    fn compare_readings(&self, readings: &[Expr], other: &Self) -> Outcome {
        let mut is_over_budget = self.is_over_budget || other.is_over_budget;
        let mut evaluator = Evaluator::default();
        for a in readings {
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

    /// `(C)` is also `c`, `C)` and `(C) 12`. `None` unless both are options.
    fn same_choice(&self, other: &Self) -> Option<bool> {
        let ((a, a_text), (b, b_text)) = (choice(&self.tokens)?, choice(&other.tokens)?);
        // Two bare letters are variables, whose case matters.
        let is_marked = self.tokens.len() > 1 || other.tokens.len() > 1;
        let same_text = || {
            let [a, b] = [a_text, b_text].map(|text| Self::of_tokens(text.to_vec()));
            a.is_empty()
                || b.is_empty()
                || a.same_text(&b)
                || a.compare_readings(&a.readings, &b) == Outcome::Equal
        };
        is_marked.then(|| a.eq_ignore_ascii_case(b) && same_text())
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
    let offers_another = rest.iter().enumerate().any(|(index, token)| match token {
        Letter(other) | Word(other) => {
            is_option(other)
                || is_option(&other.to_uppercase())
                    && index > 0
                    && rest[index - 1..].starts_with(&[Mark('('), token.clone(), Mark(')')])
        }
        _ => *token == Mark('∨'),
    });
    let is_text = matches!(rest, [Number(_) | Word(_) | Command(_), ..]) && !offers_another;
    // `(a) \sqrt2` is an option, but `a : 2` is a ratio.
    let may_have_text = is_option(letter) || tokens[0] == Mark('(');
    (is_option(&letter.to_uppercase()) && (rest.is_empty() || may_have_text && is_text))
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
