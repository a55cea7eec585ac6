//! Gives a service something to do before each of its jobs.

use reroll_protocol::{Event, Failure, Job, PolicyReply, PolicyRequest, Service};

/// If `hook` fails, the job fails with it and `service` never sees it.
pub fn before_each(
    service: Box<dyn Service>,
    hook: impl FnMut(&Job<'_>) -> Result<(), Failure> + Send + 'static,
) -> Box<dyn Service> {
    Box::new(BeforeEach { service, hook })
}

struct BeforeEach<F> {
    service: Box<dyn Service>,
    hook: F,
}

impl<F: FnMut(&Job<'_>) -> Result<(), Failure> + Send> Service for BeforeEach<F> {
    fn handle(&mut self, job: &Job<'_>) -> Result<Vec<Event>, Failure> {
        (self.hook)(job)?;
        self.service.handle(job)
    }

    fn converse(
        &mut self,
        job: &Job<'_>,
        cohort: u64,
        request: PolicyRequest,
    ) -> Result<PolicyReply, Failure> {
        (self.hook)(job)?;
        self.service.converse(job, cohort, request)
    }
}
