//! A statechart: approvals, history, regions, a fan-out and a queue.

use serde::{Deserialize, Serialize};
use staterail::{DeepHistory, Io, States, workflow};

use super::{PARTITIONED_QUEUE, PLAIN_QUEUE, RunContext, Safety, compute_partition};
use crate::simulation::services::{MockError, MockOutput, MockServices, call_service};

/// The delay of the timer `expire`.
pub const REVIEW_TIMEOUT_MS: i64 = 1_500;

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Article {
    #[state(initial, nested)]
    Open(Stage),
    Paused,
    #[state(done)]
    Published,
    #[state(failed)]
    Dropped,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Stage {
    #[state(initial, defer(approve))]
    Drafting,
    Review,
    #[state(parallel)]
    Publishing(Site, Mail),
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Site {
    #[state(initial)]
    Uploading,
    Indexing,
    Online,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Mail {
    #[state(initial)]
    Posting,
    Posted,
}
pub use self::{article::*, mail::*, site::*, stage::*};

#[workflow(name = "article", context = RunContext, services = MockServices)]
impl Article {
    #[enter]
    fn enter_drafting(_: &Drafting, ctx: &mut RunContext) {
        ctx.visit_count += 1;
    }
    #[effect(
        harmless,
        retry(attempts = 2, backoff = "200ms"),
        timeout = "2s",
        queue = "drafting"
    )]
    async fn write(
        _: &Drafting,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::Harmless.queued("write", PLAIN_QUEUE),
            ctx.visit_count,
            None,
        )
        .await
    }
    #[on(write.ok)]
    fn drafted(_: Drafting) -> Review {
        Review
    }
    #[on(write.err)]
    fn blocked(_: Drafting) -> Dropped {
        Dropped
    }

    #[enter]
    fn enter_review(_: &Review, ctx: &mut RunContext) {
        ctx.visit_count += 1;
    }
    #[effect(after = "700ms", timeout = "8s")]
    async fn remind(
        _: &Review,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::AtMostOnce.named("remind"),
            ctx.visit_count,
            None,
        )
        .await
    }
    #[on(remind.ok)]
    fn reminded(_: &mut Review) {}
    #[on(remind.err)]
    fn not_reminded(_: &mut Review) {}
    #[on(remind.unknown)]
    fn perhaps_reminded(_: &mut Review) {}
    #[on]
    fn approve(_: Review, ctx: &mut RunContext, seen_visit: u32) -> Publishing {
        ctx.has_misdirected_event |= seen_visit != ctx.visit_count;
        Publishing
    }
    #[on]
    fn revise(_: Review) -> Drafting {
        Drafting
    }
    #[after("1500ms")]
    fn expire(_: Review) -> Dropped {
        Dropped
    }

    #[enter]
    fn enter_uploading(_: &Uploading, ctx: &mut RunContext) {
        ctx.visit_count += 1;
    }
    #[effect(retry(attempts = 2, backoff = "200ms"), timeout = "8s")]
    async fn upload(
        _: &Uploading,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::Idempotent.named("upload"),
            ctx.visit_count,
            None,
        )
        .await
    }
    #[on(upload.ok)]
    fn uploaded(_: Uploading) -> Indexing {
        Indexing
    }
    #[on(upload.err)]
    fn not_uploaded(_: Uploading) -> Dropped {
        Dropped
    }
    #[on(upload.unknown)]
    fn perhaps_uploaded(_: Uploading) -> Dropped {
        Dropped
    }
    #[enter]
    fn enter_indexing(_: &Indexing, ctx: &mut RunContext) {
        ctx.visit_count += 1;
    }
    #[effect(harmless, timeout = "2s")]
    async fn index(
        _: &Indexing,
        ctx: &RunContext,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(&io, Safety::Harmless.named("index"), ctx.visit_count, None).await
    }
    #[on(index.ok)]
    fn indexed(_: Indexing) -> Online {
        Online
    }
    #[on(index.err)]
    fn not_indexed(_: Indexing) -> Dropped {
        Dropped
    }

    #[enter]
    fn enter_posting(_: &Posting, ctx: &mut RunContext) {
        ctx.visit_count += 1;
    }
    fn list_readers(ctx: &RunContext) -> Vec<u32> {
        (0..ctx.visit_count % 5).collect()
    }
    fn get_partition(ctx: &RunContext) -> u32 {
        compute_partition(ctx.visit_count)
    }
    fn get_priority(ctx: &RunContext) -> u8 {
        (ctx.visit_count % 2) as u8
    }
    #[effect(each = list_readers, timeout = "2s", queue = "publishing", partition = get_partition, priority = get_priority)]
    async fn post(
        _: &Posting,
        ctx: &RunContext,
        reader: u32,
        io: Io<MockServices>,
    ) -> Result<MockOutput, MockError> {
        call_service(
            &io,
            Safety::AtMostOnce.queued("post", PARTITIONED_QUEUE),
            ctx.visit_count,
            Some(reader),
        )
        .await
    }
    #[on(post.ok)]
    fn posted(_: Posting) -> Posted {
        Posted
    }
    #[on(post.err)]
    fn bounced(_: Posting) -> Dropped {
        Dropped
    }
    #[auto]
    fn publish(_: Online, _: Posted) -> Published {
        Published
    }

    #[on]
    fn comment(_: &mut Open) {}
    #[on]
    fn pause(_: Open) -> Paused {
        Paused
    }
    #[on]
    fn resume(_: Paused) -> DeepHistory<Open> {
        DeepHistory::new()
    }
}
