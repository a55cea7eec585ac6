//! Seeded. `PROPTEST_CASES` makes a longer run of them.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use reroll_math::Outcome::{Different, Equal, OverBudget};
use reroll_math::{Answer, Outcome, grade};

const PIECES: &str = r"0 1 2 7 10 .5 999 ,000 99999999999 1e x y n e i f A cm no or and pi + - * / ^ _ ! ' , ; : . = < >= | & $ % é 𝟗 ½ √ ( ) [ ] { } { } \ \\ \{ \} \$ \frac \sqrt \binom \choose \sum_{k=1}^ \sin \arccos \ln \log_ \max \Gamma \pm \in \ne \cup \setminus \infty \emptyset ^\circ \approx \lfloor \rfloor \text{ \mathbf{ \mathbb{R} \overline \begin{pmatrix} \end{pmatrix} \boxed{ answer:";

fn compare(a: &str, b: &str) -> Outcome {
    Answer::read(a).compare(&Answer::read(b))
}

fn soup() -> impl Strategy<Value = String> {
    let piece = select(PIECES.split(' ').chain([" ", " ", "\n"]).collect::<Vec<_>>());
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

/// Fills the two holes, `#` and `@`, of one of `forms` after another.
fn grown(leaves: &'static str, forms: &'static str, depth: u32) -> impl Strategy<Value = String> {
    let options = |table: &'static str| select(table.split(' ').collect::<Vec<_>>());
    options(leaves).prop_map(str::to_owned).prop_recursive(depth, 24, 2, move |inner| {
        (options(forms), inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace('#', &a).replace('@', &b))
    })
}

/// Of moderate size, defined everywhere, and positive where its variables are.
fn tame() -> impl Strategy<Value = String> {
    grown(
        r"1 2 3 0.25 x y n \pi{} e",
        r"(#+@) (#)(@) \frac{#}{1+(@)^2} \sqrt{#} \ln(2+|#|) (2+\sin(#))",
        3,
    )
    .prop_map(|text| text.replace(r"\pi{}", r"\pi "))
}

/// Grammatical, but of any size, type and sense.
fn wild() -> impl Strategy<Value = String> {
    grown(
        r"0 1 -1 2 0.5 7 999 10^{30} x n e i π ∞ ∅ ℝ 5\% 30° \text{no}",
        concat!(
            r"#+@ #-@ #±@ (#)(@) \frac{#}{@} (#)^{@} (#)^{@} (#)! (#)!! \sqrt[#]{@} \binom{#}{@} \log_{#}(@) ",
            r"\tan(#) \arcsin(#) \arctan(#) \cosh(#) ⌊#⌋ |#| \min(#,@) f(#,@) \sum_{k=#}^{@}k^k (#,@) [#,@) ",
            r"\{#,@\} #,@ #=@ x=# #<@ #≤x≤@ x∈# #∪@ #∖@ #∨@ (#)\begin{pmatrix}@\\1\end{pmatrix}"
        ),
        4,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_gets_a_verdict_that_is_symmetric(
        a in prop_oneof![soup(), wild(), wild(), ".{0,20}"],
        b in prop_oneof![soup(), wild(), wild()],
    ) {
        let (forward, backward) = (compare(&a, &b), compare(&b, &a));
        // The budget may run out in one order just before the other finds the verdict.
        prop_assert!(forward == backward || [forward, backward].contains(&OverBudget));
        prop_assert!(Answer::read(&a).is_empty() || compare(&a, &a) == Equal);
        prop_assert_eq!(grade(&b, &a, &b, false), grade(&b, &a, &b, false));
    }

    #[test]
    fn rewrites_stay_equal(a in tame(), b in tame()) {
        for (before, after) in [
            ("(#+@)^2", r"(@)^{2} + 2 \cdot (#)(@) + (#)**2"),
            (r"\frac{#}{7} - @", r"\dfrac{-7\left(@\right) + #}{7}"),
            ("e^{#}", r"\cosh(#) + \sinh(#)"),
            ("z = # + @", "2z - 2(@) = 2(#)"),
            (r"\{#, (@, 1)\}", "(1(@), 1.0), #+0"),
        ] {
            let [before, after] = [before, after].map(|form| form.replace('#', &a).replace('@', &b));
            prop_assert_eq!(compare(&before, &after), Equal, "{} and {}", before, after);
        }
    }

    #[test]
    fn perturbations_differ(a in tame()) {
        for form in ["# + 1", "-(#)", "2(#)", "# + 10^{-30}", "(#)z", "(#)i", "#, 1", "(#, 0)"] {
            let changed = form.replace('#', &a);
            prop_assert_eq!(compare(&a, &changed), Different, "{}", changed);
        }
    }
}
