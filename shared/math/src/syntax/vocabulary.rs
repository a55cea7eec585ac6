//! The spellings that the lexer knows. Each table is a list of words with spaces between them.

/// Stand-ins for `\{`, `\}`, `\\` and the ends of a matrix.
pub(crate) const SET_OPEN: char = '⦃';
pub(super) const SET_CLOSE: char = '⦄';
pub(super) const ROW_END: char = '⏎';
pub(super) const MATRIX_OPEN: char = '⟦';
pub(super) const MATRIX_CLOSE: char = '⟧';

pub(super) const FUNCTIONS: &str = "sin cos tan cot sec csc sinh cosh tanh coth sech csch \
    arcsin arccos arctan arccot arcsec arccsc arcsinh arccosh arctanh cis \
    ln log lg exp sqrt cbrt abs floor ceil min max gcd lcm det dim factorial";
pub(super) const UPRIGHT_FONTS: &str = "text textrm textnormal textup mbox mathrm operatorname";
pub(super) const OTHER_FONTS: &str =
    "textbf textit textsf texttt emph mathbf mathit mathsf boldsymbol bm underline boxed fbox";
/// Commands that make another symbol of the letter after them.
pub(super) const DECORATIONS: &str = "mathcal mathfrak mathscr vec hat bar tilde";
pub(super) const LAYOUT: &str = "left right big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr middle \
    displaystyle textstyle limits quad qquad rm bf it angle";
pub(super) const MATRICES: &str = "pmatrix bmatrix matrix smallmatrix array";

const GREEK: &str = "α alpha β beta γ gamma δ delta ε epsilon ε varepsilon ζ zeta η eta θ theta \
    θ vartheta κ kappa λ lambda μ mu ν nu ξ xi π pi ρ rho σ sigma τ tau φ phi φ varphi χ chi ψ psi \
    ω omega Γ Gamma Δ Delta Θ Theta Λ Lambda Σ Sigma Φ Phi Ψ Psi Ω Omega ℵ aleph ℓ ell ħ hbar \
    T top T intercal";

pub(crate) fn is_in(table: &str, word: &str) -> bool {
    table.contains(word) && table.split(' ').any(|entry| entry == word)
}

pub(crate) fn is_function(name: &str) -> bool {
    is_in(FUNCTIONS, name)
}

/// What the word says in answer to a closed question.
pub(crate) fn truth(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "yes" | "true" => Some(true),
        "no" | "false" => Some(false),
        _ => None,
    }
}

/// The letter that a command or an ASCII name such as `pi` stands for.
pub(super) fn letter(name: &str) -> Option<&'static str> {
    let letters = GREEK.split(' ');
    letters.clone().zip(letters.skip(1)).step_by(2).find(|pair| pair.1 == name).map(|pair| pair.0)
}

pub(super) fn mark_of_command(name: &str) -> Option<char> {
    Some(match name {
        "cdot" | "times" | "ast" => '*',
        "div" => '/',
        "pm" => '±',
        "mp" => '∓',
        "le" | "leq" | "leqslant" => '≤',
        "ge" | "geq" | "geqslant" => '≥',
        "lt" => '<',
        "gt" => '>',
        "ne" | "neq" => '≠',
        "approx" => '≈',
        "in" => '∈',
        "cup" => '∪',
        "cap" => '∩',
        "setminus" | "backslash" => '∖',
        "infty" => '∞',
        "emptyset" | "varnothing" => '∅',
        "circ" | "degree" => '°',
        "lfloor" => '⌊',
        "rfloor" => '⌋',
        "lceil" => '⌈',
        "rceil" => '⌉',
        "langle" => '⟨',
        "rangle" => '⟩',
        "lvert" | "rvert" | "vert" | "mid" => '|',
        "lor" | "vee" => '∨',
        "land" | "wedge" => '∧',
        "prime" => '\'',
        "colon" => ':',
        "choose" => '⫶',
        "over" => '⁄',
        "|" | "Vert" | "lVert" | "rVert" => '‖',
        "{" | "lbrace" => SET_OPEN,
        "}" | "rbrace" => SET_CLOSE,
        "\\" => ROW_END,
        "%" => '%',
        "$" => '$',
        _ => return None,
    })
}

/// The name of a unit whose symbol would be a variable outside `\text`.
pub(super) fn unit_of_symbol(symbol: &str) -> Option<&'static str> {
    Some(match symbol {
        "N" => "newton",
        "kN" => "kilonewton",
        "J" => "joule",
        "kJ" => "kilojoule",
        "eV" => "electronvolt",
        "W" => "watt",
        "V" => "volt",
        "K" => "kelvin",
        "Pa" => "pascal",
        "kPa" => "kilopascal",
        "mol" => "mole",
        _ => return None,
    })
}

/// Whether letters outside `\text` spell a word. If not, they are variables to be multiplied.
pub(crate) fn is_word(letters: &str) -> bool {
    let lower = letters.to_ascii_lowercase();
    match letters.len() {
        1 => false,
        2 => is_in("no on up is of to ii iv vi ix", &lower),
        _ if letters.bytes().all(|letter| letter.is_ascii_uppercase()) => true,
        _ if "abcdefgh".starts_with(letters) => false,
        3 => lower.contains(['e', 'i', 'o', 'u']) || is_in("any all day way", &lower),
        _ => lower.contains(['a', 'e', 'i', 'o', 'u']),
    }
}
