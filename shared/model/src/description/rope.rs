//! Rotary position embeddings: their frequencies, under each way of stretching them to a longer context.

use super::architecture::Rope;
use std::f32::consts::TAU;

use serde_json::json;

use super::keys::{Described, Fault, Keys};

const CONTEXT: &str = "original_max_position_embeddings";
const PARTIAL: &str = "partial_rotary_factor";

impl Rope {
    /// The rope's own settings, under their older or their newer key.
    pub(super) fn settings(keys: &Keys) -> Described<Keys> {
        let older = keys.within("rope_scaling")?;
        let own = if older.0.is_empty() { keys.within("rope_parameters")? } else { older };
        Ok(own.or(json!({"rope_theta": keys.0.get("rope_theta"), PARTIAL: keys.0.get(PARTIAL)})))
    }

    /// For the families that rotate whole heads.
    pub(super) fn usual(keys: &Keys) -> Described<Self> {
        let settings = Self::settings(keys)?;
        match settings.get::<f64>(PARTIAL)?.filter(|share| *share != 1.0) {
            Some(share) => Err(Fault::Unsupported(format!("{PARTIAL} {share}"))),
            None => Self::new(keys, &settings),
        }
    }

    pub(super) fn kind(settings: &Keys) -> Described<String> {
        Ok(settings.get("rope_type")?.or(settings.get("type")?).unwrap_or("default".to_owned()))
    }

    pub(super) fn new(keys: &Keys, settings: &Keys) -> Described<Self> {
        let share = settings.positive_if_set(PARTIAL)?.unwrap_or(1.0);
        let size = (keys.heads()?.size as f64 * share) as usize;
        if share > 1.0 || size == 0 || !size.is_multiple_of(2) {
            return Err(Fault::Invalid(format!(
                "{PARTIAL} {share} leaves no whole pairs to rotate"
            )));
        }
        let theta = settings.positive("rope_theta")? as f32;
        let plain = (0..size).step_by(2).map(|i| theta.powf(i as f32 / size as f32).recip());
        let plain = Self { frequencies: plain.collect(), long: None, scale: 1.0 };
        // What the model was first trained on.
        let context = || match (keys.has(CONTEXT), settings.has(CONTEXT)) {
            (true, _) => keys.positive(CONTEXT),
            (false, true) => settings.positive(CONTEXT),
            (false, false) => keys.positive("max_position_embeddings"),
        };
        let stretch = || match settings.has("factor") {
            true => settings.positive("factor"),
            false => Ok(keys.positive("max_position_embeddings")? / context()?),
        };
        match Self::kind(settings)?.as_str() {
            "default" => Ok(plain),
            "linear" => Ok(plain.stretched(settings.positive("factor")?, |_, _| 0.0)),
            "llama3" => plain.llama3(settings, context()? as f32),
            "yarn" => plain.yarn(settings, (context()?, stretch()?), f64::from(theta)),
            "longrope" => plain.longrope(settings, (context()?, stretch()?)),
            other => Err(Fault::Unsupported(format!("rope type {other}"))),
        }
    }

    /// Slows each wave by `factor`, except for the share of it that is `kept`.
    fn stretched(mut self, factor: f64, kept: impl Fn(usize, f32) -> f32) -> Self {
        for (index, frequency) in self.frequencies.iter_mut().enumerate() {
            let kept = kept(index, *frequency);
            *frequency = (1.0 - kept) * *frequency / factor as f32 + kept * *frequency;
        }
        self
    }

    /// Waves that turn often within the original context stay, and slow ones are stretched.
    fn llama3(self, settings: &Keys, context: f32) -> Described<Self> {
        let factor = settings.positive("factor")?;
        let low = settings.positive("low_freq_factor")? as f32;
        let high = settings.positive("high_freq_factor")? as f32;
        if high < low {
            return Err(Fault::Invalid(format!(
                "high_freq_factor {high} is below low_freq_factor {low}"
            )));
        }
        Ok(self.stretched(factor, |_, frequency| {
            let turns = context * frequency / TAU;
            if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) }
        }))
    }

    /// As `llama3`, but the ramp is linear in the wave's index, and attention is sharpened.
    fn yarn(self, settings: &Keys, (context, factor): (f64, f64), theta: f64) -> Described<Self> {
        let number = |key| Ok(settings.get::<f64>(key)?.filter(|value| *value != 0.0));
        let pairs = self.frequencies.len() as f64;
        let wave_with = |turns: f64| pairs * (context / (turns * std::f64::consts::TAU)).log(theta);
        let mut first = wave_with(number("beta_fast")?.unwrap_or(32.0));
        let mut last = wave_with(number("beta_slow")?.unwrap_or(1.0));
        if settings.get("truncate")? != Some(false) {
            (first, last) = (first.floor(), last.ceil());
        }
        (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
        let span = if first == last { 0.001 } else { last - first };

        let sharpening = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
        let usual = match (number("mscale")?, number("mscale_all_dim")?) {
            (Some(own), Some(of_all)) => sharpening(own) / sharpening(of_all),
            _ => sharpening(1.0),
        };
        let scale = settings.positive_if_set("attention_factor")?.unwrap_or(usual) as f32;
        let kept = |index: usize, _| 1.0 - ((index as f64 - first) / span).clamp(0.0, 1.0) as f32;
        Ok(Self { scale, ..self.stretched(factor, kept) })
    }

    /// Each wave has a factor for short sequences, and one for long ones.
    fn longrope(self, settings: &Keys, (context, factor): (f64, f64)) -> Described<Self> {
        let slowed = |key: &str| match settings.get::<Vec<f32>>(key)? {
            Some(factors) if factors.len() == self.frequencies.len() => {
                Ok(self.frequencies.iter().zip(factors).map(|(it, factor)| it / factor).collect())
            }
            _ => Err(Fault::Invalid(format!("{key} must list {} numbers", self.frequencies.len()))),
        };
        let usual = (1.0 + factor.max(1.0).log(context)).sqrt();
        Ok(Self {
            frequencies: slowed("short_factor")?,
            long: Some((context as usize, slowed("long_factor")?)),
            scale: settings.positive_if_set("attention_factor")?.unwrap_or(usual) as f32,
        })
    }
}
