use serde::{Deserialize, Serialize};
use staterail::*;

#[derive(States, Clone, Serialize, Deserialize)]
enum Render { #[state(initial)] Drawing, #[state(done)] Drawn }

#[workflow(name = "render")]
impl Render {
    fn get_tenant() -> u64 { 1 }
    #[effect(harmless, partition = get_tenant)] async fn draw(_: &render::Drawing) {}
    #[on(draw.ok)] fn finish(_: render::Drawing) -> render::Drawn { render::Drawn }
    #[on(draw.err)] fn give_up(_: render::Drawing) -> render::Drawn { render::Drawn }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Print { #[state(initial)] Printing, #[state(done)] Printed }

#[workflow(name = "print")]
impl Print {
    fn get_priority() -> u64 { 1 }
    #[effect(harmless, queue = "printer", priority = get_priority)] async fn send(_: &print::Printing) {}
    #[on(send.ok)] fn finish(_: print::Printing) -> print::Printed { print::Printed }
    #[on(send.err)] fn give_up(_: print::Printing) -> print::Printed { print::Printed }
}

fn main() {}
