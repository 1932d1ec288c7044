use serde::{Deserialize, Serialize};
use staterail::*;

#[derive(States, Clone, Serialize, Deserialize)]
enum Cart { #[state(initial, done)] Open }

#[workflow(context = u32)]
impl Cart {
    #[index] fn item_count(ctx: &u32) -> u32 { *ctx }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Order { #[state(initial, done)] Placed }

#[workflow(name = "order", context = u32)]
impl Order {
    #[index] async fn total(ctx: &u32) -> u32 { *ctx }
    #[index] fn customer_id(ctx: &mut u32) -> u32 { *ctx }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Invoice { #[state(initial, done)] Issued }

#[workflow(name = "invoice", context = u32)]
impl Invoice {
    #[index] fn period(ctx: &u32) -> std::ops::Range<u32> { 0..*ctx }
}

fn main() {}
