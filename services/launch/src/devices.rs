//! Tells the user where each role computes, and where that is not what the config asks for.

use crate::{before_each::before_each, notice};
use reroll_config::{Dtype, ModelRole, Placement};
use reroll_model::{Architecture, Backend, Precision, Site};
use reroll_protocol::{Service, Setup};
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

const UNPROVEN: &str = "the built-in engine's GPU path has never been run on a GPU, and is \
                        unmeasured: see docs/guides/gpu.md";

/// A model worker that says where it computes, since the coordinator may be on another machine.
pub fn announcing(service: impl Service + 'static) -> Box<dyn Service> {
    let mut last_run = None;
    before_each(Box::new(service), move |job| {
        let run = &job.assignment.run;
        if last_run.replace(run.clone()).as_ref() != Some(run) {
            announce_devices(job.assignment.setup());
        }
        Ok(())
    })
}

/// Tells the user where each role computes. Each notice is shown once per process.
pub fn announce_devices(setup: &Setup) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
    notices(setup).into_iter().filter(|text| said.insert(text.clone())).for_each(notice);
}

fn notices(setup: &Setup) -> Vec<String> {
    let (config, engines) = (&setup.config, &setup.inputs.engines);
    let built_in = config.model_roles().into_iter().filter(|&role| setup.engine(role).is_none());
    // A role that has no backend fails its first task with the reason.
    let placed = built_in.filter_map(|role| {
        let placement = config.placement(role);
        Some((placement, Site::choose(placement).ok()?, Backend::choose(placement).ok()?.precision))
    });
    let mut notices = describe(&placed.collect::<Vec<_>>(), config.exact, Site::gpus);
    let is_on_the_cpu = |role| {
        setup.engine(role).is_none()
            && matches!(Site::choose(config.placement(role)), Ok(Site::Kernels))
    };
    if [ModelRole::ActorTrain, ModelRole::ActorInfer]
        .into_iter()
        .filter(|it| config.model_roles().contains(it))
        .any(is_on_the_cpu)
        && let Ok(Some(what)) =
            Architecture::read(&setup.inputs.model.folder).map(|it| it.beyond_kernels())
    {
        notices.push(format!(
            "the model runs on the libtorch backend, since the fused CPU kernels lack its {what}"
        ));
    }
    if !engines.is_empty() {
        notices.extend(crate::outside::notices(config, engines, crate::gpus()));
    }
    notices
}

/// The notice that a worker shows at its start, before it knows any run's config.
pub fn worker_notice() -> Option<String> {
    let gpus = Site::gpus().ok()?;
    Some(format!("this worker sees {gpus} GPU(s), for runs with a device_mapping; {UNPROVEN}"))
}

fn describe(
    placed: &[(Placement, Site, Precision)],
    exact: Option<bool>,
    gpus: impl Fn() -> Result<usize, &'static str>,
) -> Vec<String> {
    let mut notices = Vec::new();
    for &(Placement { name, gpus: wanted, dtype }, site, precision) in placed {
        notices.extend(match (site, wanted) {
            (Site::Kernels, []) => None,
            (Site::Kernels, _) => gpus().err().map(|why| {
                format!("the CPU stands in for the GPUs of device_mapping: {why}")
            }),
            (Site::CpuDevice, _) => {
                Some("REROLL_DEVICE=cpu: the GPU backend runs on libtorch's CPU device".into())
            }
            (Site::Gpu(index), &[only]) if only as usize == index => {
                Some(format!("{name} computes on GPU {index}"))
            }
            (Site::Gpu(index), _) => Some(format!(
                "{name} computes on GPU {index} alone, which stands in for its device_mapping {wanted:?}"
            )),
        });
        if dtype == Dtype::Bf16 && precision == Precision::F32 {
            let what =
                if let Site::Gpu(index) = site { &format!("GPU {index}") } else { "this CPU" };
            notices.push(format!("{what} has no native bf16, so `dtype: bf16` computes in f32"));
        }
    }
    if placed.iter().any(|(_, site, _)| matches!(site, Site::Gpu(_))) {
        notices.push(UNPROVEN.into());
        let inexact =
            "`exact: true` has no effect on a GPU, where a recovery may end on other bits";
        notices.extend((exact == Some(true)).then(|| inexact.into()));
    }
    let mut said = BTreeSet::new();
    notices.retain(|notice| said.insert(notice.clone()));
    notices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_run_is_told_what_differs_from_its_config() {
        let on = |name, gpus, index, precision| {
            (Placement { name, gpus, dtype: Dtype::Bf16 }, Site::Gpu(index), precision)
        };
        let placed = [
            on("actor_train", &[0, 1], 0, Precision::Bf16),
            on("actor_infer", &[1], 1, Precision::F32),
            on("reference", &[3], 1, Precision::F32),
        ];
        let notices = describe(&placed, Some(true), || Ok(2));
        let beginnings = [
            "actor_train computes on GPU 0 alone",
            "actor_infer computes on GPU 1",
            "GPU 1 has no native bf16",
            "reference computes on GPU 1 alone",
            UNPROVEN,
            "`exact: true` has no effect",
        ];
        assert_eq!(notices.len(), beginnings.len(), "{notices:?}");
        assert!(notices.iter().zip(beginnings).all(|(notice, start)| notice.starts_with(start)));
        assert_eq!(describe(&placed, None, || Ok(2)), notices[..5]);
    }
}
