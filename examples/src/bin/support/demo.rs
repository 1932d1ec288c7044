//! One ticket, from its draft through a killed process to the outbox.

use std::env;
use std::process::Stdio;

use anyhow::{Context, bail};
use staterail::engine::{Cause, Happened};
use staterail::{Answer, Engine, any_visit};
use staterail_examples::model::ModelArgs;
use staterail_examples::support::stage::Review;
use staterail_examples::support::{self, Outbox, Services, Support, SupportEvent, Ticket, stage};
use tokio::process::Command;

const ID: &str = "ticket-42";

pub async fn run(options: &ModelArgs) -> anyhow::Result<()> {
    let model = options.connect(support::stand_in())?;
    let directory = tempfile::tempdir()?;
    let store = format!("sqlite://{}", directory.path().join("runs.db").display());
    let outbox = Outbox(directory.path().join("outbox.jsonl"));
    let ticket = Ticket {
        from: "customer@example.com".into(),
        text: "My kettle came broken and full of smoke. Can I return it for a refund?".into(),
    };
    println!("ticket    {:?}", ticket.text);

    // This engine only sends and reads. Another process runs the effects.
    let client = Engine::builder(&store)
        .register_remote::<Support>()
        .open()
        .await?;
    let run = client
        .start::<Support>(ID, ticket, stage::Preparing)
        .await?;
    let mut worker = Command::new(env::current_exe()?)
        .args(["worker", "--store", &store])
        .args(options.model.iter().flat_map(|name| ["--model", name]))
        .args(options.base_url.iter().flat_map(|url| ["--base-url", url]))
        .current_dir(&directory)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let review = tokio::select! {
        review = run.wait_for::<Review>() => review,
        status = worker.wait() => bail!("the worker stopped: {}", status?),
    };
    let Ok(review) = review else {
        bail!(
            "there is nothing to review: {:?}",
            client.snapshot::<Support>(ID).await?.state()
        );
    };
    let Review { draft, concerns } = review.state();
    println!("drafted   {:?}", draft.text);
    println!(
        "waiting   for review: confidence {:.2}, and {}",
        draft.confidence,
        concerns.join(", ")
    );

    let pid = worker.id().context("the worker is gone")?;
    worker.kill().await?;
    println!("killed    worker process {pid}: {}", worker.wait().await?);
    drop(client);

    let services = Services {
        model,
        outbox: outbox.clone(),
    };
    let engine = Engine::builder(&store)
        .register::<Support>(services)
        .open()
        .await?;
    let review = engine.wait_for::<Support, Review>(ID).await?;
    println!(
        "resumed   in {}, from the checkpoint",
        review.snapshot().states().join(" + ")
    );

    // With the typed handle, `review.resume()` would not compile. From outside, it is refused.
    match engine.send(any_visit(ID), SupportEvent::Resume).await {
        Err(refusal) => println!("refused   {refusal}"),
        Ok(answer) => bail!("an illegal event was taken: {answer:?}"),
    }

    for _ in 0..2 {
        let approval = engine.send(review.token(), SupportEvent::Approve);
        match approval.key("click-1").by("reviewer").await? {
            Answer::Applied(again) if again.repeated => println!(
                "approved  again: the same step {}, not applied twice",
                again.step
            ),
            Answer::Applied(receipt) => println!("approved  as step {}", receipt.step),
            Answer::Held(held) => bail!("the approval waits: {held:?}"),
        }
    }

    review.finished().await?;
    let mails = outbox.mails()?;
    let addresses: Vec<_> = mails.iter().map(|mail| &*mail.to).collect();
    println!(
        "outbox    {} mail, to {}",
        mails.len(),
        addresses.join(", ")
    );

    println!("history");
    for entry in engine.history(ID, 0, 100).await? {
        if let Happened::Step { cause, states, .. } = entry.what {
            let cause = match cause {
                Cause::Event { event, by, .. } => format!("{event} by {}", by.unwrap_or_default()),
                Cause::Outcome { effect, .. } => format!("{effect} returned"),
                Cause::Timer { timer } => format!("{timer} was due"),
                _ => "start".to_owned(),
            };
            let leaves: Vec<_> = states
                .iter()
                .filter_map(|path| path.rsplit('.').next())
                .collect();
            println!("{:>8}  {cause:<20} -> {}", entry.seq, leaves.join(" + "));
        }
    }
    println!("replay    {}", engine.replay(ID).await?);
    Ok(engine.shutdown().await?)
}
