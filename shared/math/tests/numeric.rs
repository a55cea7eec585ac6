use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reroll_math::Number;

fn show(number: Option<Number>) -> String {
    number.map_or_else(|| "none".to_owned(), |number| number.to_string())
}

fn assert_reads(read: fn(&str) -> Option<Number>, table: &[(&str, &str)]) {
    let found = table.iter().map(|(text, expected)| (text, expected, show(read(text))));
    let wrong: Vec<_> = found.filter(|(_, expected, found)| *expected != found).collect();
    assert!(wrong.is_empty(), "(text, expected, found): {wrong:?}");
}

#[test]
fn reads_the_usual_spellings() {
    #[rustfmt::skip]
    assert_reads(Number::parse, &[
        ("42", "42"), (" +042. ", "42"), ("−7", "-7"), (".375", "3/8"), ("87.50", "175/2"), ("1e3", "1000"),
        ("1,234,567", "1234567"), (r"9,\!604", "9604"), ("2{,}401", "2401"), (r"1\,000\,000", "1000000"),
        ("6/8", "3/4"), (r"-\dfrac{9}{100}", "-9/100"), (r"\frac{-1}{3}", "-1/3"), (r"\frac92", "9/2"),
        (r"-1\frac{4}{5}", "-9/5"), ("2 1/2", "5/2"), ("2½", "5/2"), (r"\left(\frac{1}{2}\right)^3", "1/8"),
        ("12^{2}", "144"), ("-2^2", "-4"), (r"3.4 \times 10^{-2}", "17/500"), ("1.5 million", "1500000"),
        (r"\textbf{175}", "175"), (r"\mathbf{\frac{1}{2}}", "1/2"), ("{667}", "667"), ("$5$", "5"),
        ("x = 5", "5"), ("7 + 5 = 12", "12"), (r"x_1 = 3 \times 4 = 12", "12"),
        (r"\$18.90", "189/10 dollar"), (r"-\$5", "-5 dollar"), (r"25\,\%", "25 %"), (r"55^{\circ}", "55 °"),
        (r"864 \mbox{ inches}^2", "864 in^2"), (r"60 \text{ km/h}", "60 km / h"), ("72 clips", "72 clip"),
    ]);
}

#[test]
fn refuses_what_is_not_one_number() {
    #[rustfmt::skip]
    let texts = [
        "", "-", ".", "Yes", "7 + 5", "7-3", r"7 \times 8", "1, 2", "1,23", "1,2345", "0,123", "1 2", "1.2.3", "(1,234,5)",
        r"5 \text{ or } 6", "5 or more", "x=1, x=2", "2x = 10", r"x \le 5", "x <= 5", "x != 5", r"\pm 5", "--5", "5!",
        "5x", "5 x", "5m", "3i", r"2\pi", "2 pi", r"2\sqrt{3}", "5 squared", "5 and a half", "3 fifths", "2516_8", "1/x",
        "1/0", r"\frac{0}{0}", "0^0", "4^{1/2}", "2^3^2", r"2\frac{3}{2}", "NaN", "inf", "１２",
        "7^{7^{7^7}}", "2^{99999999999}", "1e999999999", "1e-2147483648", "((9^{999})^{999})^{999}",
    ];
    assert_reads(Number::parse, &texts.map(|text| (text, "none")));
}

#[test]
fn finds_the_last_number_of_a_text() {
    #[rustfmt::skip]
    assert_reads(Number::last_in, &[
        ("7 + 5 = 12.", "12"), ("7-3", "3"), ("7 - 3", "3"), ("7 -3", "3"), ("x-3", "3"), ("(2+5)-3", "3"), ("5--3", "-3"),
        ("4 - 7 = -3", "-3"), ("4-7=-3", "-3"), ("It is -3.", "-3"), ("-3", "-3"), ("It is **-3**", "-3"),
        ("It is negative 3", "-3"), (r"It is $- \frac{1}{2}$.", "-1/2"), ("Steps:\n- 3", "3"), ("a loss of -$5", "-5"),
        ("答案是-3。", "-3"), ("so → -3", "-3"), ("we get a -3", "-3"), ("pages 5–9", "9"), ("then - 3", "3"),
        ("It costs $1,234.50, in all", "2469/2"), ("1,2,3", "3"), ("1, 234", "234"), ("so...5", "5"), ("about .5", "1/2"),
        ("It is 12!", "12"), ("3/4 of it", "3/4"), ("2^{10}", "1024"), ("2 million people", "2000000"), ("the 5th", "5"),
        ("12 apples", "12"), ("12 in all", "12"), ("25 cm^2.", "25 cm^2"), ("25cm²", "25 cm^2"), ("40%", "40 %"),
        ("<answer>8</answer>", "8"), (r#"{"answer": -8}"#, "-8"), ("#### 72", "72"), ("12 / 4 = 3", "3"), ("_7_", "7"),
        ("no digits", "none"), (r"\sqrt{2}", "none"), ("sqrt(2)", "none"), (r"\frac{\pi}{2}", "none"), ("x^2", "none"),
        (r"$3\pi$", "none"), ("3x", "none"), ("x_1", "none"), ("19 or 20", "none"), ("v1.2.3", "none"), (r"0.\overline{3}", "none"),
    ]);
}

#[test]
fn a_unit_or_name_may_be_left_out_but_not_changed() {
    #[rustfmt::skip]
    let table = [
        ("5", "5 cm", true), ("5 centimetres", "5cm", true), ("5 m", "5 cm", false), ("5 cm", "5 cm^2", false),
        (r"\$2", "2 dollars", true), (r"\$2", "2 cents", false), ("25%", "25", true), ("25%", "1/4", true),
        ("25%", "0.25%", false), ("25%", "2500", false), ("x = 5", "5", true), ("x = 5", "y = 5", false),
        ("0.333333333333", "1/3", false),
    ];
    for (a, b, expected) in table {
        let (left, right) = (Number::parse(a).unwrap(), Number::parse(b).unwrap());
        assert_eq!(
            (left.matches(&right), right.matches(&left)),
            (expected, expected),
            "{a} and {b}"
        );
    }
}

#[test]
fn a_flood_is_no_number() {
    for text in ["9".repeat(1 << 20), format!("1{}7", "0".repeat(1 << 20)), "2^{".repeat(1 << 18)] {
        assert_eq!(
            (show(Number::parse(&text)), show(Number::last_in(&text))),
            ("none".into(), "none".into())
        );
    }
    assert_eq!(show(Number::parse(&format!("{}1{}", "(".repeat(400), ")".repeat(400)))), "none");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn spellings_of_a_fraction_agree_and_neighbours_differ(top in -99_999_i64..99_999, bottom in 1_i64..999, factor in 1_i64..50) {
        let gold = Number::parse(&format!("{top}/{bottom}")).unwrap();
        let sentence = |top: i64| format!(r"From 3 - 1 it is $\dfrac{{{}}}{{{}}}$.", top * factor, bottom * factor);
        prop_assert!(Number::last_in(&sentence(top)).unwrap().matches(&gold));
        prop_assert!(!Number::last_in(&sentence(top + 1)).unwrap().matches(&gold));
    }

    #[test]
    fn whatever_is_read_is_read_again_from_its_value(text in r"([0-9]{1,3}|[-+.,/^{}()$%e =é½]|\\frac|\\text\{|\\times){0,12}") {
        for number in [Number::parse(&text), Number::last_in(&text)].into_iter().flatten() {
            let shown = number.to_string();
            let value = shown.split(' ').next().unwrap();
            prop_assert!(value.len() > 1000 || Number::parse(value).unwrap().matches(&number));
        }
    }
}
