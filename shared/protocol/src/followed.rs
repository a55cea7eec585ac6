//! How many of a row's instructions a response follows, as the components of a verdict.

use crate::Verdict;

const ASKED: &str = "constraints";
const STRICT: &str = "constraints_met";
const LOOSE: &str = "constraints_met_loosely";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Followed {
    /// The number of instructions.
    pub asked: f64,
    /// The share of them that the response follows as it stands.
    pub strict: f64,
    /// The share by IFEval's loose reading.
    pub loose: f64,
}

impl Followed {
    pub fn of(verdict: &Verdict) -> Option<Self> {
        let part = |name| verdict.components.get(name).copied();
        let asked = part(ASKED).filter(|asked| *asked > 0.0)?;
        Some(Self { asked, strict: part(STRICT)?, loose: part(LOOSE)? })
    }

    pub fn add_to(self, verdict: Verdict) -> Verdict {
        Self::add_strict(self.strict, verdict)
            .with_component(ASKED, self.asked, 0.0)
            .with_component(LOOSE, self.loose, 0.0)
    }

    /// Training records the strict share alone.
    pub fn add_strict(share: f64, verdict: Verdict) -> Verdict {
        verdict.with_component(STRICT, share, 0.0)
    }
}
