//! Code that is generic over handles: event bounds, conversion to a parent, and methods of one state.

use staterail::{Rejected, States, workflow};

#[derive(States, Clone)]
enum Download {
    #[state(initial)]
    Queued,
    #[state(nested)]
    Active(Stage),
    #[state(failed)]
    Cancelled { reason: String },
}

#[derive(States, Clone)]
enum Stage {
    #[state(initial)]
    Resolving,
    #[state(nested)]
    Connected(Body),
}

#[derive(States, Clone)]
enum Body {
    #[state(initial)]
    Reading { byte_count: usize },
}
use {body::*, download::*, stage::*};

#[workflow]
#[rustfmt::skip]
impl Download {
    #[on] fn start(_: Queued) -> Resolving { Resolving }
    #[on] fn connect(_: Resolving) -> Reading { Reading { byte_count: 0 } }
    #[guard] fn is_chunk(bytes: &[u8]) -> bool { !bytes.is_empty() }
    #[on(guard = is_chunk)] fn receive(state: &mut Reading, bytes: &[u8]) { state.byte_count += bytes.len() }
    #[on(cancel)] fn dequeue(_: Queued, reason: impl Into<String>) -> Cancelled { Cancelled { reason: reason.into() } }
    #[on(cancel)] fn abort(_: Active, reason: impl Into<String>) -> Cancelled { Cancelled { reason: reason.into() } }
}

impl DownloadMachine<Reading> {
    /// The bytes received so far.
    fn get_byte_count(&self) -> usize {
        *self.state_ref().byte_count
    }
}

fn shut_down(handle: impl DownloadAcceptsCancel<Output = DownloadMachine<Cancelled>>) -> String {
    handle.cancel("shutdown").into_state().reason
}

fn receive_all<H>(handle: H, chunks: &[&[u8]]) -> Result<H, Rejected<H>>
where
    H: DownloadAcceptsReceive<Output = Result<H, Rejected<H>>>,
{
    chunks
        .iter()
        .try_fold(handle, |handle, chunk| handle.receive(chunk))
}

#[test]
fn event_bound_holds_for_own_and_inherited_edges() {
    let queue = || DownloadMachine::new(Queued);
    assert_eq!(shut_down(queue()), "shutdown");
    assert_eq!(shut_down(queue().start()), "shutdown");
    assert_eq!(shut_down(queue().start().connect()), "shutdown");
}

#[test]
fn event_bound_passes_a_borrowed_payload_and_returns_a_refusal() {
    let reading = DownloadMachine::new(Queued).start().connect();
    let rejected = receive_all(reading, &[b"ab", b"c", b"", b"d"]).unwrap_err();
    assert_eq!(rejected.handle.get_byte_count(), 3);
}

#[test]
fn handle_converts_to_each_ancestor_and_back() {
    let resolving = || DownloadMachine::new(Queued).start();
    let connected: DownloadMachine<Connected> = resolving().connect().into();
    let downloads: [DownloadMachine<Active>; 3] = [
        resolving().into(),
        resolving().connect().into(),
        connected.into(),
    ];
    let is_reading = downloads.map(|active| active.at::<Reading>().is_ok());
    assert_eq!(is_reading, [false, true, true]);
}

mod generic_workflow {
    use staterail::{States, workflow};

    #[derive(States)]
    enum Mailbox<T> {
        #[state(initial)]
        Closed,
        #[state(nested)]
        Open(Slot<T>),
    }

    #[derive(States)]
    enum Slot<T> {
        #[state(initial)]
        Empty,
        Full(T),
    }
    use {mailbox::*, slot::*};

    #[workflow]
    #[rustfmt::skip]
    impl<T: Send> Mailbox<T> {
        #[on] fn open(_: Closed) -> Open { Open }
        #[on] fn put(_: Empty, message: T) -> Full<T> { Full(message) }
        #[on] fn close(_: Open) -> Closed { Closed }
    }

    fn greet<H: MailboxAcceptsPut<&'static str>>(handle: H) -> H::Output {
        handle.put("hello")
    }

    fn close<H: MailboxAcceptsClose>(handle: H) -> H::Output {
        handle.close()
    }

    #[test]
    fn event_bound_takes_the_parameters_that_its_payload_mentions() {
        let full = greet(MailboxMachine::<&str, _>::new(Closed).open());
        assert_eq!(*full.state_ref().0, "hello");
        let open: MailboxMachine<_, Open> = full.into();
        assert_eq!(close(open).snapshot().states(), ["Closed"]);
    }
}

/// Each instantiation of an enum can be a workflow of its own.
mod instantiations {
    use staterail::{States, workflow};

    #[derive(States)]
    pub enum Pipe<T> {
        #[state(initial)]
        Empty,
        #[state(done)]
        Full(T),
    }

    mod bytes {
        use super::{Pipe, pipe, workflow};

        #[workflow]
        impl Pipe<u8> {
            #[on]
            fn fill(_: pipe::Empty, byte: u8) -> pipe::Full<u8> {
                pipe::Full(byte)
            }
        }
    }

    #[workflow]
    impl Pipe<char> {
        #[on]
        fn put(_: pipe::Empty, letter: char) -> pipe::Full<char> {
            pipe::Full(letter)
        }
    }

    #[test]
    fn blocks_for_different_arguments_are_not_duplicates() {
        let byte = bytes::PipeMachine::new(pipe::Empty).fill(7);
        let letter = PipeMachine::new(pipe::Empty).put('a');
        assert_eq!((byte.state().0, letter.state().0), (7, 'a'));
    }
}
