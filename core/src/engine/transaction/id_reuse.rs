//! The policy for starting a run under the ID of an earlier one.

use std::str::FromStr;

use crate::engine::error::Error;
use crate::store::Status;

/// Whether a start may take the ID of a run that has ended. It never takes that of a live run.
///
/// The ended run is archived: it keeps its history, indexes and children under the ID
/// `ID~~NUMBER`, until it is pruned or deleted. As text it is `never`, `after-failure` or `after-end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "WorkflowIdReusePolicy")]
#[non_exhaustive]
pub enum IdReuse {
    /// The ID stays with its run, so a repeated start changes nothing.
    #[default]
    Never,
    /// A new run starts if the last one failed or was terminated.
    AfterFailure,
    /// A new run starts if the last one has ended in any way.
    AfterEnd,
}

impl IdReuse {
    pub(crate) fn allows(self, status: Status) -> bool {
        match self {
            Self::Never => false,
            Self::AfterFailure => matches!(status, Status::Failed | Status::Terminated),
            Self::AfterEnd => !status.is_live(),
        }
    }
}

impl FromStr for IdReuse {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "never" => Ok(Self::Never),
            "after-failure" => Ok(Self::AfterFailure),
            "after-end" => Ok(Self::AfterEnd),
            _ => {
                let reason = format!("{text:?} is not `never`, `after-failure` or `after-end`");
                Err(Error::invalid("the ID reuse policy", reason))
            }
        }
    }
}
