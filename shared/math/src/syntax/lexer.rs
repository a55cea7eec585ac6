//! Turns LaTeX, ASCII and Unicode into the same tokens. Fonts and spacing leave none.

use std::sync::LazyLock;

use regex::Regex;

use super::spelling::respelled;
use super::vocabulary::{
    self, DECORATIONS, FUNCTIONS, LAYOUT, MATRICES, MATRIX_CLOSE, MATRIX_OPEN, OTHER_FONTS,
    SET_CLOSE, SET_OPEN, UPRIGHT_FONTS, is_in, is_word,
};
use crate::{pattern, unit};

static THOUSANDS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:,|,\\! *|\{,\} *|\\,|[\u{2009}\u{202f}])([0-9]{3})(?:[^0-9]|$)")
});
static DECIMALS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:\.([0-9]*)\\(?:overline|bar) *(?:\{([0-9]+)\}|([0-9]))|(?:\.[0-9]+)?(?:[eE][0-9]+)?)",
    )
});
/// `1e-5` is a number, but `2e-1` is as likely to be Euler's.
static EXPONENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[eE][-+][0-9]+"));
static BASE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ *(?:\{ *([0-9]+) *\}|([0-9]+))"));
static ARGUMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^ *(?:\{ *([a-zA-Z*]+) *\}|([a-zA-Z]))"));

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    /// Without separators. Digits that repeat for ever follow an `r`.
    Number(String),
    /// The subscript of `204_5`.
    Base(String),
    Letter(String),
    Word(String),
    /// A function, or a command that has no other token.
    Command(String),
    Mark(char),
}

/// How to read the comma of `2,450`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Commas {
    GroupDigits,
    SeparateItems,
}

#[derive(Clone, Copy, PartialEq)]
enum Brace {
    Group,
    Upright,
    OtherFont,
}

struct Lexer<'a> {
    rest: &'a str,
    commas: Commas,
    tokens: Vec<Token>,
    braces: Vec<Brace>,
    open_brackets: usize,
}

pub(crate) fn tokens(text: &str, commas: Commas) -> Vec<Token> {
    let text = respelled(text);
    let mut lexer =
        Lexer { rest: &text, commas, tokens: Vec::new(), braces: Vec::new(), open_brackets: 0 };
    while let Some(next) = lexer.rest.chars().next() {
        lexer.read(next);
    }
    lexer.tokens.pop_if(|last| *last == Token::Mark('.'));
    // `1/2 (or 0.5)` is `1/2 or 0.5`.
    let aside = lexer.tokens.windows(2).position(|it| it == [Token::Mark('('), Token::Mark('∨')]);
    if let Some(open) = aside
        && lexer.tokens.pop_if(|last| *last == Token::Mark(')')).is_some()
    {
        lexer.tokens.remove(open);
    }
    // Words may have an article and an exclamation mark.
    match &lexer.tokens[..] {
        [words @ .., Token::Mark('!')] if are_words(words) => words.to_vec(),
        [Token::Letter(article) | Token::Word(article), words @ ..]
            if is_in("a an the An The", article)
                && are_words(words)
                && text.starts_with(r"\text{") =>
        {
            words.to_vec()
        }
        _ => lexer.tokens,
    }
}

fn are_words(tokens: &[Token]) -> bool {
    !tokens.is_empty() && tokens.iter().all(|token| matches!(token, Token::Word(_)))
}

impl<'a> Lexer<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !is_wanted(c)).unwrap_or(self.rest.len()))
    }

    /// Takes a match of a pattern with two alternative groups, and returns the group.
    fn take_argument(&mut self, pattern: &Regex) -> Option<&'a str> {
        let (whole, [argument]) = pattern.captures(self.rest)?.extract();
        self.take(whole.len());
        Some(argument)
    }

    fn read(&mut self, next: char) {
        let starts_decimal = |rest: &str| rest[1..].starts_with(|c: char| c.is_ascii_digit());
        if next.is_ascii_digit() || next == '.' && starts_decimal(self.rest) {
            return self.number();
        }
        if next.is_ascii_alphabetic() {
            return self.letters();
        }
        self.take(next.len_utf8());
        match next {
            '\\' => self.command(),
            '$' | '~' | '`' | '\u{200b}' | '\u{feff}' => {}
            '{' => {
                self.braces.push(Brace::Group);
                self.mark('{');
            }
            '}' => {
                if matches!(self.braces.pop(), Some(Brace::Group) | None) {
                    self.mark('}');
                }
            }
            '_' => self.subscript(),
            'Α'..='ω' => self.tokens.push(Token::Letter(next.into())),
            _ if next.is_alphabetic() => self.tokens.push(Token::Word(next.into())),
            _ if next.is_whitespace() => {}
            _ => self.mark(next),
        }
    }

    fn mark(&mut self, mark: char) {
        match mark {
            '(' | '[' | '⟨' | SET_OPEN => self.open_brackets += 1,
            ')' | ']' | '⟩' | SET_CLOSE => {
                self.open_brackets = self.open_brackets.saturating_sub(1)
            }
            _ => {}
        }
        self.tokens.push(Token::Mark(mark));
        // A degree sign is written as a superscript.
        let superscript = match self.tokens[..] {
            [.., Token::Mark('^'), Token::Mark('°')] => 2,
            [.., Token::Mark('^'), Token::Mark('{'), Token::Mark('°'), Token::Mark('}')] => 4,
            _ => return,
        };
        self.tokens.splice(self.tokens.len() - superscript.., [Token::Mark('°')]);
    }

    fn number(&mut self) {
        // Without braces, an argument of `\frac` is one digit.
        let takes_two = |token: &Token| matches!(token, Token::Command(name) if name == "frac" || name == "binom");
        let is_argument = match &self.tokens[..] {
            [.., last] if takes_two(last) => true,
            [.., command, first] => takes_two(command) && *first != Token::Mark('{'),
            _ => false,
        };
        if is_argument && !self.rest.starts_with('.') {
            let digit = self.take(1);
            return self.tokens.push(Token::Number(digit.to_owned()));
        }

        let mut digits = self.take_while(|c| c.is_ascii_digit()).to_owned();
        let may_group = (1..=3).contains(&digits.len()) && !digits.starts_with('0');
        while may_group
            && let Some(group) = THOUSANDS.captures(self.rest).and_then(|parts| parts.get(1))
        {
            let may_separate =
                self.commas == Commas::SeparateItems && !group.as_str().starts_with('0');
            if group.start() == 1 && (self.open_brackets > 0 || may_separate) {
                break;
            }
            digits += group.as_str();
            self.take(group.end());
        }
        if let Some(parts) = DECIMALS.captures(self.rest) {
            match parts.get(2).or(parts.get(3)) {
                Some(period) => digits += &format!(".{}r{}", &parts[1], period.as_str()),
                None => digits += &parts[0],
            }
            self.take(parts[0].len());
        }
        if (digits == "1" || digits.contains('.'))
            && let Some(exponent) = EXPONENT.find(self.rest)
        {
            digits += self.take(exponent.end());
        }
        self.tokens.push(Token::Number(digits));
    }

    /// After a numeral a subscript is its base; `152A_{11}` has a letter for a digit.
    fn subscript(&mut self) {
        let base =
            BASE.captures(self.rest).and_then(|parts| parts.extract::<1>().1[0].parse().ok());
        let is_numeral = match &self.tokens[..] {
            [.., Token::Mark('^'), Token::Number(_)] => false,
            [.., Token::Number(_)] | [Token::Mark('('), Token::Number(_), Token::Mark(')')] => true,
            [Token::Number(_), .., Token::Letter(digit)] => base.is_some_and(|base| {
                (11..=16).contains(&base) && u8::from_str_radix(digit, base).is_ok()
            }),
            _ => false,
        };
        match is_numeral.then(|| self.take_argument(&BASE)).flatten() {
            Some(base) => self.tokens.push(Token::Base(base.to_owned())),
            None => self.mark('_'),
        }
    }

    fn letters(&mut self) {
        let letters = self.take_while(|c| c.is_ascii_alphabetic());
        let is_upright = self.braces.contains(&Brace::Upright);
        let follows_amount =
            matches!(
                self.tokens[..],
                [.., Token::Number(_) | Token::Word(_) | Token::Mark('}' | '°')]
                    | [.., Token::Word(_), Token::Mark('/')]
            ) || self.tokens.last().is_some_and(|last| *last == Token::Letter("π".into()));
        let after = self.rest.trim_start();
        let is_last = after.is_empty() || after.starts_with(['}', '$', '.', ',']);
        let is_unit = follows_amount
            && unit::is_spelling(letters)
            && (is_last || after.starts_with(['^', '/']) && letters != "min")
            && !self.braces.contains(&Brace::Group);
        let token = match letters {
            "or" => Token::Mark('∨'),
            "and" => Token::Mark('∧'),
            "inf" | "infinity" | "Infinity" | "oo" => Token::Mark('∞'),
            "U" if matches!(self.tokens.last(), Some(Token::Mark(')' | ']')))
                && after.starts_with(['(', '[']) =>
            {
                Token::Mark('∪')
            }
            "e" | "i" => Token::Letter(letters.to_owned()),
            _ if is_upright
                && follows_amount
                && !matches!(self.tokens.last(), Some(Token::Word(_)))
                && let Some(unit) = vocabulary::unit_of_symbol(letters) =>
            {
                Token::Word(unit.to_owned())
            }
            _ if letters.len() == 1 && is_upright && follows_amount => {
                Token::Word(letters.to_owned())
            }
            _ if letters.len() == 1 => Token::Letter(letters.to_owned()),
            _ if is_unit => Token::Word(letters.to_owned()),
            _ if is_in(FUNCTIONS, letters) && !(is_last && is_upright && self.rest.len() <= 1) => {
                Token::Command(letters.to_owned())
            }
            "Abs" => Token::Command("abs".to_owned()),
            "asin" | "acos" | "atan" | "acot" | "asinh" | "acosh" | "atanh" => {
                Token::Command(format!("arc{}", &letters[1..]))
            }
            _ if let Some(letter) = vocabulary::letter(letters).filter(|letter| *letter != "T") => {
                Token::Letter(letter.to_owned())
            }
            _ if is_upright => Token::Word(letters.to_owned()),
            _ if is_word(letters)
                && !self.braces.contains(&Brace::Group)
                && (!after.starts_with('^') || letters.len() > 3) =>
            {
                Token::Word(letters.to_owned())
            }
            _ => {
                return self
                    .tokens
                    .extend(letters.chars().map(|letter| Token::Letter(letter.into())));
            }
        };
        self.tokens.push(token);
    }

    fn command(&mut self) {
        let mut name = self.take_while(|c| c.is_ascii_alphabetic());
        if name.is_empty() {
            name = self.take(self.rest.chars().next().map_or(0, char::len_utf8));
        }
        if let Some(mark) = vocabulary::mark_of_command(name) {
            return self.mark(mark);
        }
        let name = if name == "overline" { "bar" } else { name };
        let token = match name {
            "dfrac" | "tfrac" | "cfrac" | "nicefrac" | "sfrac" => Token::Command("frac".to_owned()),
            "dbinom" | "tbinom" => Token::Command("binom".to_owned()),
            "begin" | "end" => self.environment(name),
            "mathbb" => match self.take_argument(&ARGUMENT) {
                Some("R") => Token::Mark('ℝ'),
                letter => Token::Command(format!("{name} {}", letter.unwrap_or_default())),
            },
            _ if let Some(letter) = vocabulary::letter(name) => Token::Letter(letter.to_owned()),
            _ if is_in(DECORATIONS, name)
                && let Some(letter) = self.take_argument(&ARGUMENT) =>
            {
                Token::Letter(format!("{name} {letter}"))
            }
            _ if is_in(UPRIGHT_FONTS, name) => return self.font(Brace::Upright),
            _ if is_in(OTHER_FONTS, name) => return self.font(Brace::OtherFont),
            _ if is_in(LAYOUT, name) || name.trim().is_empty() || "!,;:()[]".contains(name) => {
                return;
            }
            _ => Token::Command(name.to_owned()),
        };
        self.tokens.push(token);
    }

    fn font(&mut self, font: Brace) {
        if let Some(inside) = self.rest.trim_start().strip_prefix('{') {
            self.rest = inside;
            self.braces.push(font);
        }
    }

    fn environment(&mut self, end: &str) -> Token {
        let name = self.take_argument(&ARGUMENT).unwrap_or_default();
        if !is_in(MATRICES, name) && (end, name) != ("end", "cases") {
            return Token::Command(format!("{end} {name}"));
        }
        Token::Mark(if end == "begin" { MATRIX_OPEN } else { MATRIX_CLOSE })
    }
}
