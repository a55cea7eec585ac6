//! Hydra's multirun: overrides with several values, and their combinations.

use crate::compose::{alternatives, split_signs};
use crate::error::{ConfigError, Place, Problem};

const COMBINATIONS_MAX: usize = 1000;

/// One run of a sweep.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Combination {
    /// One for each of the sweep's overrides, with a single value.
    pub overrides: Vec<String>,
    /// Those of them that vary, without signs.
    pub varied: Vec<String>,
}

/// The combinations in Hydra's order, in which the last key changes fastest.
pub fn sweep(overrides: &[String]) -> Result<Vec<Combination>, ConfigError> {
    let mut combinations = vec![Combination::default()];
    for argument in overrides {
        let Some((target, text)) = argument.split_once('=') else {
            combinations.iter_mut().for_each(|it| it.overrides.push(argument.clone()));
            continue;
        };
        let key = split_signs(target).1;
        let refuse = |why: &str| Problem::new(&Place::CommandLine, key, why);
        let values = values(text).map_err(refuse)?;
        let is_same = |other: &&String| split_signs(other).1.split('=').next() == Some(key);
        if values.len() > 1 && overrides.iter().filter(is_same).count() > 1 {
            return Err(refuse("a key that is swept can be given only once").into());
        }
        if combinations.len() * values.len() > COMBINATIONS_MAX {
            return Err(refuse(&format!("a sweep has at most {COMBINATIONS_MAX} runs")).into());
        }
        let with = |mut combination: Combination, value: &String| {
            combination.overrides.push(format!("{target}={value}"));
            combination.varied.extend((*value != text.trim()).then(|| format!("{key}={value}")));
            combination
        };
        let extended =
            combinations.iter().flat_map(|it| values.iter().map(|v| with(it.clone(), v)));
        combinations = extended.collect();
    }
    Ok(combinations)
}

fn values(text: &str) -> Result<Vec<String>, &'static str> {
    let inside = |name: &str| text.trim().strip_prefix(name)?.strip_suffix(')');
    if let Some(bounds) = inside("range(") {
        return range(bounds)
            .ok_or("a range holds whole numbers, as in `range(1,4)`, and one at least");
    }
    Ok(alternatives(inside("choice(").unwrap_or(text))?.into_iter().map(String::from).collect())
}

fn range(bounds: &str) -> Option<Vec<String>> {
    let bounds: Vec<i64> =
        bounds.split(',').map(|it| it.trim().parse().ok()).collect::<Option<_>>()?;
    let (start, end, step) = match bounds[..] {
        [end] => (0, end, 1),
        [start, end] => (start, end, 1),
        [start, end, step] if step != 0 => (start, end, step),
        _ => return None,
    };
    let all = std::iter::successors(Some(start), |it| it.checked_add(step));
    let within = all.take_while(|it| if step > 0 { *it < end } else { *it > end });
    let values = Vec::from_iter(within.take(COMBINATIONS_MAX + 1).map(|it| it.to_string()));
    (!values.is_empty()).then_some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(overrides: &[&str]) -> Result<Vec<Combination>, ConfigError> {
        sweep(&Vec::from_iter(overrides.iter().map(|it| it.to_string())))
    }

    #[test]
    fn only_commas_outside_brackets_and_quotes_part_values() {
        let all = of(&["+a=[1,2],'x,y'", "~b", "c={d:1,e:2}", "f=range(5,1,-2)"]).unwrap();
        let varied = Vec::from_iter(all.iter().map(|it| it.varied.join(" ")));
        assert_eq!(varied, ["a=[1,2] f=5", "a=[1,2] f=3", "a='x,y' f=5", "a='x,y' f=3"]);
        assert_eq!(all[3].overrides, ["+a='x,y'", "~b", "c={d:1,e:2}", "f=3"]);
        assert_eq!(of(&["a=choice(1, 2)"]).unwrap(), of(&["a=1,2"]).unwrap());
        assert!(of(&["a=1,2", "++a=3"]).is_err());
        for bad in ["a=1,", "a=range(0)", "a=range(0,1,0)", "a=range(9999999999)", "a=glob(*)"] {
            assert!(of(&[bad]).is_err(), "{bad}");
        }
    }
}
