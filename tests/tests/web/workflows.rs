//! The workflows that the tests look at. A ticket's subject says how its effects behave.

use serde::{Deserialize, Serialize};
use staterail::data::{Blob, Log, Secret};
use staterail::{Advice, DeepHistory, Either, Failure, Io, Retryable, States, Usage, workflow};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub subject: String,
    pub message: String,
    pub card: Secret<String>,
    pub transcript: Blob<String>,
    pub approver: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draft {
    pub reply: String,
    pub confidence: f32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outage {
    RateLimited { retry_after_seconds: u64 },
    Overloaded(String),
    NoAnswer,
}

impl Retryable for Outage {
    fn advice(&self) -> Advice {
        match self {
            Self::RateLimited {
                retry_after_seconds,
            } => Advice::RetryAfter(std::time::Duration::from_secs(*retry_after_seconds)),
            Self::Overloaded(_) => Advice::Retry,
            Self::NoAnswer => Advice::Unknown,
        }
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Support {
    #[state(initial)]
    Drafting {
        feedback: Option<String>,
    },
    Review {
        draft: Draft,
    },
    Sending {
        draft: Draft,
    },
    #[state(done)]
    Sent {
        receipt: String,
    },
    #[state(failed)]
    Escalated {
        why: String,
    },
}
use self::support::{Drafting, Escalated, Review, Sending, Sent};

#[workflow(name = "support", context = Ticket)]
impl Support {
    #[effect(harmless, retry(attempts = 3, backoff = "1ms"))]
    async fn write(drafting: &Drafting, ticket: &Ticket, io: Io) -> Result<Draft, Outage> {
        match (&*ticket.subject, io.attempt()) {
            ("Rate limit", _) => {
                return Err(Outage::RateLimited {
                    retry_after_seconds: 1800,
                });
            }
            ("Charged twice", 1) | ("Outage", _) => {
                return Err(Outage::Overloaded("the model is overloaded".into()));
            }
            _ => {}
        }
        io.record_usage(Usage {
            input_tokens: 1840,
            output_tokens: 212,
        });
        let reply = match drafting.feedback {
            None => "Sorry about that. We are looking into it.",
            Some(_) => {
                "Sorry about that. We have refunded the second charge of $49, and it should reach you within three days."
            }
        };
        Ok(Draft {
            reply: reply.into(),
            confidence: 0.64,
        })
    }
    #[on(write.ok)]
    fn ask(_: Drafting, draft: Draft) -> Review {
        Review { draft }
    }
    #[on(write.err)]
    fn give_up(_: Drafting) -> Escalated {
        Escalated {
            why: "no draft could be written".into(),
        }
    }
    #[guard]
    fn on_duty(agent: &u64) -> Result<(), &'static str> {
        if *agent == 0 {
            Err("agent 0 is off duty")
        } else {
            Ok(())
        }
    }
    #[on(guard = on_duty)]
    fn approve(review: Review, ticket: &mut Ticket, agent: u64) -> Sending {
        ticket.approver = Some(agent);
        Sending {
            draft: review.draft,
        }
    }
    #[on]
    fn revise(_: Review, feedback: String) -> Drafting {
        Drafting {
            feedback: Some(feedback),
        }
    }
    #[after("24h")]
    fn expire(_: Review) -> Escalated {
        Escalated {
            why: "nobody reviewed it".into(),
        }
    }
    #[effect]
    async fn send(_: &Sending, ticket: &Ticket, io: Io) -> Result<String, Outage> {
        match (&*ticket.subject, io.attempt()) {
            ("Lost mail", 1) | ("Always lost", _) => Err(Outage::NoAnswer),
            _ => Ok("mail-20417".into()),
        }
    }
    #[on(send.ok)]
    fn sent(_: Sending, receipt: String) -> Sent {
        Sent { receipt }
    }
    #[on(send.err)]
    fn bounced(_: Sending, _failure: Failure<Outage>) -> Escalated {
        Escalated {
            why: "the mail bounced".into(),
        }
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Copy {
    #[state(initial)]
    Writing,
    Editing {
        text: String,
    },
    #[state(done)]
    Ready {
        text: String,
    },
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Legal {
    #[state(initial)]
    Screening,
    Counsel {
        concern: String,
    },
    #[state(done)]
    Cleared,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Phase {
    #[state(initial, parallel)]
    Preparing(Copy, Legal),
    Scheduled {
        text: String,
    },
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Launch {
    #[state(initial, nested)]
    Active(Phase),
    #[state(defer(accept))]
    Paused,
    #[state(done)]
    Published,
    #[state(failed)]
    Dropped,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Brief {
    pub product: String,
    pub is_regulated: bool,
}

#[workflow(name = "launch", context = Brief)]
impl Launch {
    #[effect(harmless)]
    async fn write(_: &copy::Writing, brief: &Brief, io: Io) -> Result<String, ()> {
        io.record_usage(Usage {
            input_tokens: 2310,
            output_tokens: 486,
        });
        Ok(format!(
            "{} is here. Get paid in seconds, on any day of the week.",
            brief.product
        ))
    }
    #[on(write.ok)]
    fn written(_: copy::Writing, text: String) -> copy::Editing {
        copy::Editing { text }
    }
    #[on]
    fn accept(editing: copy::Editing) -> copy::Ready {
        copy::Ready { text: editing.text }
    }
    #[on]
    fn rewrite(_: copy::Editing) -> copy::Writing {
        copy::Writing
    }
    #[effect(harmless)]
    async fn screen(_: &legal::Screening, brief: &Brief) -> Result<Option<String>, ()> {
        Ok(brief
            .is_regulated
            .then(|| "Payout times are a regulated claim.".into()))
    }
    #[on(screen.ok)]
    fn screened(
        _: legal::Screening,
        concern: Option<String>,
    ) -> Either<legal::Counsel, legal::Cleared> {
        concern.map_or(Either::B(legal::Cleared), |concern| {
            Either::A(legal::Counsel { concern })
        })
    }
    #[on]
    fn clear(_: legal::Counsel, _opinion: String) -> legal::Cleared {
        legal::Cleared
    }
    #[auto]
    fn schedule(ready: copy::Ready, _: legal::Cleared) -> phase::Scheduled {
        phase::Scheduled { text: ready.text }
    }
    #[after("2h")]
    fn publish(_: phase::Scheduled) -> launch::Published {
        launch::Published
    }
    #[on]
    fn pause(_: launch::Active) -> launch::Paused {
        launch::Paused
    }
    #[on]
    fn resume(_: launch::Paused) -> DeepHistory<launch::Active> {
        DeepHistory::new()
    }
    #[on(err)]
    fn fail(_: launch::Active) -> launch::Dropped {
        launch::Dropped
    }
}

/// Stays where it is, for as many events as it is sent.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Tally {
    #[state(initial)]
    Open { count: u64, notes: Log<String> },
    #[state(done)]
    Closed,
}

#[workflow(name = "tally")]
impl Tally {
    #[on]
    fn add(open: &mut tally::Open) {
        open.count += 1;
    }
    #[on]
    fn note(open: &mut tally::Open, text: String) {
        open.notes.push(&text);
    }
    #[on]
    fn close(_: tally::Open) -> tally::Closed {
        tally::Closed
    }
}
