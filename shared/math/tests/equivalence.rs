use reroll_math::Outcome::{Different, Equal, OverBudget};
use reroll_math::{Answer, Outcome};

/// Each line is an answer, then those to compare it with, with ` ~ ` between them.
fn assert_all(expected: Outcome, table: &str) {
    let mut wrong = Vec::new();
    for line in table.trim().lines() {
        let (gold, others) = line.trim().split_once(" ~ ").unwrap();
        for other in others.split(" ~ ") {
            let (a, b) = (Answer::read(gold), Answer::read(other));
            let found = [a.compare(&b), b.compare(&a)];
            if found != [expected; 2] {
                wrong.push(format!("{gold} ~ {other}: {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn numbers() {
    assert_all(
        Equal,
        r"
        1000 ~ 1,000 ~ 1{,}000 ~ 1,\!000 ~ 1\,000 ~ 1e3 ~ 10^3 ~ 10**3 ~ +01000. ~ 1 thousand ~ \textbf{1000}
        2.5 ~ 2 1/2 ~ 2½ ~ 2\frac12 ~ 2\tfrac{1}{2} ~ \frac52 ~ \frac{5}2 ~ 2.5e+0 ~ 25 \times 10^{-1} ~ 5 \div 2
        \frac16 ~ 0.1\overline{6} ~ \frac1{3!} ~ \binom42^{-1} ~ 1/{4 \choose 2}
        -2 ~ −2 ~ \sqrt[3]{-8} ~ \lfloor -\sqrt2 \rfloor ~ \log_2 \frac14 ~ -2^1 ~ \sum_{k=1}^{4} (-1)^{k+1} k
        120 ~ 5! = 120 ~ \binom{10}3 = 120 ~ factorial(5) ~ AB = 120 ~ \angle ABC = 120^\circ
        105 ~ 7!! ~ \prod_{i=1}^3 (2i+1)
        2^{2024} ~ 4^{1012} ~ 2 \cdot 2^{2023}
        1+\sqrt2 ~ \sqrt{3+2\sqrt2} ~ \frac{1}{\sqrt2-1} ~ 1+√2 ~ \tan\frac{3\pi}{8} ~ \sqrt2+1 \approx 2.41
        \pi ~ 4\arctan 1 ~ 6\sin^{-1}(1/2) ~ \arccos(-1) ~ \Gamma(1/2)^2 ~ -i\ln(-1) ~ pi ~ π
        0 ~ \sin\pi ~ e^{i\pi}+1 ~ \ln 6-\ln2-\ln3 ~ \cos 90^\circ ~ \sqrt2^2-2 ~ \cosh 1 - \sinh 1 - 1/e
        2i ~ (1+i)^2 ~ \sqrt{-4} ~ 2e^{i\pi/2} ~ 2\mathrm{i} ~ -2/i
        \infty ~ +\infty ~ \text{infinity} ~ oo",
    );
    assert_all(
        Different,
        r"
        \frac13 ~ 0.33 ~ 0.33333333333333333333333333333333
        \sqrt2 ~ 1.4142135623730951 ~ \sqrt2+10^{-60} ~ -\sqrt2 ~ \pm\sqrt2
        0 ~ e^{-1000} ~ 10^{-1000} ~ \frac00 ~ \emptyset
        2^{2024} ~ 2^{2024}+1
        12 ~ 1 2 ~ 1, 2 ~ 12x ~ 12 \text{ or } 13 ~ 12, 12 ~ 12 or more ~ \text{not } 12 ~ x < 12 ~ 12 squared
        \infty ~ -\infty ~ 1/0",
    );
}

#[test]
fn expressions() {
    assert_all(
        Equal,
        r"
        (x+1)^2 ~ x^2+2x+1 ~ x**2 + 2*x + 1 ~ \frac{(x+1)^3}{1+x} ~ f(x) = (1+x)^2
        \sin 2x ~ 2\sin x\cos x ~ 2*sin(x)*cos(x) ~ \sin{\left(2 x \right)}
        \sqrt{ab} ~ \sqrt a\sqrt b
        |x| ~ \sqrt{x^2} ~ \max(x,-x) ~ \left|-x\right|
        \log\frac{1}{1-z} ~ -\ln(1-z)
        \binom n2 ~ \frac{n(n-1)}2 ~ \frac{n!}{2(n-2)!} ~ \sum_{j=1}^{n-1} j
        (-1)^n ~ \cos(n\pi) ~ (-1)^{-n}
        \lfloor n/2 \rfloor ~ \lceil (n-1)/2 \rceil
        (x+1)! ~ (x+1) x!
        2f(x+1) ~ f(1+x) + f{\left(x+1\right)}
        a_{n+1} ~ a_{1+n}
        e^{inx} ~ \cos nx + i\sin nx
        e^{(\pi+x)n^2} ~ \cosh((\pi+x)n^2) + \sinh((\pi+x)n^2)
        e^{\sin(2x\sqrt x)} ~ \cosh(\sin(2x\sqrt x)) + \sinh(\sin(2x\sqrt x))
        xyz ~ z y x
        2m ~ 2 m ~ m+m",
    );
    assert_all(
        Different,
        r"
        |x| ~ x ~ -x
        \ln|x| ~ \ln x
        \min(s,t) ~ s ~ t ~ \max(s,t)
        \lfloor n/2 \rfloor ~ n/2 ~ (n-1)/2
        f(x) ~ g(x) ~ f(y) ~ f'(x) ~ xf
        x_1 ~ x_2 ~ x
        r ~ R
        2 ~ 2 m ~ 2pqr ~ 2 xy ~ 2e",
    );
}

#[test]
fn relations_and_sets() {
    assert_all(
        Equal,
        r"
        x = 5 ~ 5 ~ 5 = x ~ 2x-10=0 ~ x = 2+3 = 5 ~ \{5\}
        y = 1/x ~ xy = 1
        x^2+y^2=1 ~ 2-2y^2=2x^2
        a=b=c=0 ~ c=b=a=0
        a < n ~ n > a ~ 2a-2n<0
        (-1,1) ~ -1<x<1 ~ |x|<1 ~ x^2<1 ~ x>-1 \text{ and } x<1 ~ \{x \mid -1<x<1\} ~ x\in(-1,1)
        [\ln 2,\ln 3] ~ \ln2 \le x \le \ln3
        (-R,R) ~ -R<x<R
        x \ne 2 ~ (-\infty,2)\cup(2,\infty) ~ \mathbb{R}\setminus\{2\} ~ x<2 \text{ or } x>2 ~ x != 2
        [0,2] ~ [0,1]\cup[1,2] ~ [0,5)\cap(-1,2] ~ 0 <= x <= 2
        \mathbb{R} ~ (-\infty,\infty) ~ ℝ
        \pm2 ~ 2,-2 ~ \{-2,2\} ~ x=\pm2 ~ x=2 \text{ or } x=-2 ~ {2, -2}
        \{1\pm\sqrt5,-2\} ~ -2, 1-\sqrt5, 1+\sqrt5
        120,240 ~ 240, 120
        (1,2),(3,4) ~ (3,4),(1,2)
        (1,2) ~ y=2, x=1 ~ (x,y)=(1,2) ~ \langle 1,2\rangle ~ \begin{pmatrix}1\\2\end{pmatrix}
        \emptyset ~ \{\} ~ \varnothing
        \begin{pmatrix}1&-2\\0&1\end{pmatrix} ~ -\frac12\left[\begin{array}{cc}-2&4\\0&-2\\\end{array}\right]",
    );
    assert_all(
        Different,
        r"
        x = 5 ~ y = 5 ~ x^2 = 25 ~ x \le 5 ~ x \ne 5 ~ xy = 5y ~ x = x ~ 0 = 0
        y = x ~ y^2 = x^2 ~ y^3 + y = 2x
        0 ~ AB = 0
        f(0) = 1 ~ f(1) = 1
        a < n ~ a > n ~ a \le n
        x > 1 ~ y > 1 ~ x \ge 1 ~ 1 ~ x^2 > 1 ~ x > 1 + 10^{-30} ~ [1,\infty) ~ (1, 10^{9})
        x^2 < 2 ~ x^2 < 2.1
        (1,2) ~ (2,1) ~ [1,2] ~ (1,2] ~ 1,2 ~ (1,2,0) ~ x=1, x=2 ~ 1:2
        (0,1)\cup(1,2) ~ (0,2)
        (2,1) ~ 2<x<1
        \begin{pmatrix}1&2\end{pmatrix} ~ \begin{pmatrix}1\\2\end{pmatrix} ~ \begin{vmatrix}1&2\end{vmatrix}",
    );
}

#[test]
fn units_words_and_text() {
    assert_all(
        Equal,
        r"
        5\text{ cm} ~ 5 ~ 5cm ~ 5 centimetres ~ 5\,\mathrm{cm} ~ x = 5 \text{ cm}
        5\text{ m} ~ 5 m ~ 5 meters
        864 \mbox{ inches}^2 ~ 864 \text{ square inches} ~ 864 in^2
        60 \text{ km/h} ~ 60 km/h ~ 60 \text{ kilometers per hour}
        -\$5 ~ -5 dollars ~ \$-5.00
        25\% ~ 25 ~ 0.25 ~ \frac14 ~ 25 percent
        30^\circ, 60^\circ ~ 60, 30 ~ 60°, 30 \text{ degrees}
        204_5 ~ 204 ~ 204_{5} ~ (204)_5
        152A_{11} ~ 152A
        72 ~ 72 clips
        No ~ no ~ \text{NO.} ~ \textbf{No}
        \text{Alice, Bob} ~ Bob and Alice
        \text{(C)} ~ C ~ (c) ~ C) ~ \textbf{(C)}\ 12 ~ \text{Option C}
        \mathbb{Z}_4 \oplus G ~ \mathbb Z_{4}\oplus G",
    );
    assert_all(
        Different,
        r"
        5\text{ cm} ~ 5\text{ m} ~ 5\text{ cm}^2 ~ 50\text{ mm} ~ \$5
        25\% ~ 0.25\% ~ 2500 ~ 25^\circ
        204_5 ~ 204_6 ~ 54
        No ~ on ~ oN ~ \text{not no} ~ Yes
        east ~ seat
        iii ~ -i ~ ii
        C ~ B ~ ABCDE ~ \text{C or B} ~ (C) 12 or (D) 13 ~ C, D
        \mathbb{Z}/3\mathbb{Z} ~ \mathbb{Z}/2\mathbb{Z} ~ 1/3",
    );
}

#[test]
fn costly_answers_are_over_budget() {
    assert_all(
        OverBudget,
        r"
        7 ~ 9^{9^{9^9}} ~ 10^{-9999999999} ~ 1e999999999 ~ e^{e^{e^{e^e}}} ~ 1000000000! ~ \binom{10^{12}}{10^9}
        7 ~ \sum_{k=1}^{10^{12}} k ~ \sin(10^{100}) ~ \pi^{10^{100}}",
    );
    for flood in ["(", "-", "2^", "\\sqrt", "\\sin ", "\\{", "a_{", "1\\cup"] {
        assert_all(OverBudget, &format!("7 ~ {}1", flood.repeat(500)));
    }
    assert_all(OverBudget, &format!("7 ~ 9{} ~ {}", "!".repeat(3000), "9".repeat(5000)));
    assert_all(OverBudget, &format!("7 ~ {}1{}", r"\pm\{".repeat(20), r"\}".repeat(20)));
}
