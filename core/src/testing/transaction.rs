//! Stands in for the application's own PostgreSQL transaction.

use super::kit::Kit;
use crate::engine::api::start::start_run;
use crate::engine::runtime::dispatch::send_request;
use crate::engine::runtime::environment::PreparedRequest;
use crate::engine::{Error, PreparedCommand};
use crate::lock::lock;

impl Kit {
    /// Applies `command` as committing its statement would. To simulate a rollback, drop it.
    ///
    /// # Errors
    /// As for a start or a send. So unlike a commit, it reports at once that an event is refused.
    pub async fn commit(&self, command: &PreparedCommand) -> Result<(), Error> {
        let (context, run_id) = (&self.context, command.run_id());
        let requests = &self.environment.prepared_requests;
        let request = lock(requests).get(command.payload()).cloned();
        match request {
            Some(PreparedRequest::Start(request)) => {
                start_run(context, run_id, request).await.map(drop)
            }
            Some(PreparedRequest::Event(mut request)) => {
                request.sender.dedup_key = Some(command.key().to_owned());
                send_request(context, &run_id.into(), request)
                    .await
                    .map(drop)
            }
            None => Err(Error::invalid(
                "the command",
                "was not prepared by this test kit",
            )),
        }
    }
}
