//! `?` in an effect. It is above every layer, because it knows the errors of each.

use alloc::boxed::Box;
use core::any::type_name;
use core::error::Error;

use crate::machine::attempt_error::list_chain;
use crate::machine::{Advice, AttemptError, Retryable};

type AdviceLookup = fn(&(dyn Error + 'static)) -> Option<Advice>;

const ADVICE_LOOKUPS: &[AdviceLookup] = &[
    #[cfg(feature = "engine")]
    find_advice::<crate::data::DataError>,
    #[cfg(feature = "engine")]
    find_advice::<crate::engine::Error>,
    #[cfg(feature = "llm")]
    find_advice::<crate::llm::LlmError>,
];

#[cfg_attr(not(feature = "engine"), expect(dead_code))]
fn find_advice<E: Error + Retryable + 'static>(error: &(dyn Error + 'static)) -> Option<Advice> {
    error.downcast_ref().map(E::advice)
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for AttemptError {
    fn from(error: E) -> Self {
        let error: Box<dyn Error + Send + Sync> = error.into();
        let mut converted = Self::from_error(&*error);
        converted.type_name = Some(type_name::<E>());
        let advice = list_chain(&*error)
            .find_map(|error| ADVICE_LOOKUPS.iter().find_map(|lookup| lookup(error)));
        converted.retry_advice = advice.unwrap_or(Advice::Unknown);
        converted
    }
}
