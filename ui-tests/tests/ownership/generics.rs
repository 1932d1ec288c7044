//! Type, lifetime and const parameters, in flat, nested and parallel charts.

use std::borrow::Cow;
use std::fmt::Debug;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use staterail::{Either, History, Region, Snapshot, StateOf, States, workflow};

#[derive(States, Clone, Serialize, Deserialize)]
#[states(derive(PartialEq, Debug))]
enum Slot<T = u8> {
    #[state(initial)]
    Empty,
    Full {
        value: T,
    },
}

#[workflow]
impl<T> Slot<T> {
    #[on]
    fn put(_: slot::Empty, value: T) -> slot::Full<T> {
        slot::Full { value }
    }
    #[on]
    fn clear(_: slot::Full<T>) -> slot::Empty {
        slot::Empty
    }
}

#[test]
fn snapshot_serializes_where_its_parameter_does() {
    let snapshot = SlotMachine::new(slot::Empty).put(7_u8).into_snapshot();
    let json = serde_json::to_string(&snapshot).unwrap();
    let restored: Snapshot<Slot> = serde_json::from_str(&json).unwrap();
    let expected: slot::Full = slot::Full { value: 7 };
    assert_eq!(restored.get(), Some(expected));
}

#[test]
fn struct_is_clone_and_debug_where_its_fields_are() {
    let full = SlotMachine::new(slot::Empty).put("text");
    assert_eq!(
        format!("{:?}", full.state().clone()),
        r#"Full { value: "text" }"#
    );
    assert_eq!(
        format!("{:?}", full.state_ref()),
        r#"Full { value: "text" }"#
    );
    assert_eq!(format!("{:?}", full.clear().state()), "Empty");
    let log = crate::DropLog::default();
    let full = SlotMachine::new(slot::Empty).put(log.create_resource("value"));
    assert_eq!(full.state_ref().value.name, "value");
}

#[test]
fn generic_code_clones_any_state_of_a_clone_enum() {
    fn read<S: StateOf<Slot>>(handle: &SlotMachine<u8, S>) -> S {
        handle.state()
    }
    assert_eq!(read(&SlotMachine::new(slot::Empty).put(3)).value, 3);
}

/// Shares its name with a state.
trait Sink {
    type Item;
    fn accept(&mut self, item: Self::Item);
}

impl<T> Sink for Vec<T> {
    type Item = T;
    fn accept(&mut self, item: T) {
        self.push(item);
    }
}

#[derive(States)]
enum Pipe<'a, 'b, S: Sink + ?Sized, const N: usize>
where
    S::Item: Debug,
{
    #[state(initial)]
    Sink {
        sink: &'a mut S,
        first: Cow<'a, str>,
        second: Cow<'b, str>,
    },
    #[state(parallel)]
    Running(Buffer<'a, S, N>, Meter),
    #[state(done)]
    Closed,
}

#[derive(States)]
enum Buffer<'a, S: Sink + ?Sized, const N: usize> {
    #[state(initial)]
    Filling {
        sink: &'a mut S,
        items: [Option<S::Item>; N],
    },
}

#[derive(States)]
enum Meter {
    #[state(initial)]
    Counting(usize),
}

#[workflow]
impl<'a, S, const N: usize> Pipe<'a, '_, S, N>
where
    S: Sink<Item: Debug + Clone> + ?Sized,
{
    #[on]
    fn start(state: pipe::Sink<'a, '_, S>) -> (buffer::Filling<'a, S, N>, Region<Meter>) {
        let (sink, items) = (state.sink, [const { None }; N]);
        assert_ne!(state.first, state.second);
        (buffer::Filling { sink, items }, Region::new())
    }
    #[guard]
    fn fits(items: &[S::Item]) -> bool {
        items.len() <= N
    }
    #[on(extend, guard = fits)]
    fn store(state: &mut buffer::Filling<'_, S, N>, items: &[S::Item]) {
        for (slot, item) in state.items.iter_mut().zip(items) {
            *slot = Some(item.clone());
        }
    }
    #[on(extend)]
    fn count(state: &mut meter::Counting, items: &[S::Item]) {
        state.0 += items.len();
    }
    #[on]
    fn close(state: buffer::Filling<'a, S, N>) -> Either<pipe::Closed, buffer::Filling<'a, S, N>> {
        if state.items.iter().all(Option::is_none) {
            return Either::B(state);
        }
        (state.items.into_iter().flatten()).for_each(|item| state.sink.accept(item));
        Either::A(pipe::Closed)
    }
}

#[test]
fn regions_borrow_from_the_caller() {
    let (mut sink, word) = (Vec::new(), String::from("word"));
    let (first, second) = (Cow::from(&word), Cow::from("second"));
    let start = pipe::Sink {
        sink: &mut sink,
        first,
        second,
    };
    let running = PipeMachine::<_, 2, _>::new(start).start();
    let PipeBufferView::Filling(filling) = running.region::<Buffer<_, 2>>();
    let filling = filling.extend(&[&word[..1], &word[1..]]).unwrap();
    assert_eq!(filling.state_ref().items, &[Some("w"), Some("ord")]);
    assert_eq!(
        filling.snapshot().get_ref::<meter::Counting>().unwrap().0,
        &2
    );
    assert!(matches!(filling.close(), PipeFillingClose::Closed(_)));
    assert_eq!(sink, ["w", "ord"]);
}

#[derive(States)]
enum Blinker<'a, F> {
    #[state(initial, nested)]
    Enabled(Led),
    Disabled,
    #[expect(dead_code)]
    Marker(!, PhantomData<&'a F>),
}

#[derive(States)]
enum Led {
    #[state(initial)]
    Off,
    On,
}

#[workflow(context = &'a mut F)]
impl<'a, F: FnMut(bool)> Blinker<'a, F> {
    #[on]
    fn switch_on(_: led::Off, set_pin: &mut F) -> led::On {
        set_pin(true);
        led::On
    }
    #[exit]
    fn switch_off(_: &led::On, set_pin: &mut F) {
        set_pin(false);
    }
    #[on]
    fn disable(_: blinker::Enabled) -> blinker::Disabled {
        blinker::Disabled
    }
    #[on]
    fn enable(_: blinker::Disabled) -> History<blinker::Enabled> {
        History::new()
    }
}

#[test]
fn context_may_have_parameters_that_no_state_mentions() {
    let mut levels = Vec::new();
    let mut set_pin = |level| levels.push(level);
    let resumed = BlinkerMachine::new(&mut set_pin, led::Off)
        .switch_on()
        .disable()
        .enable();
    assert_eq!(resumed.into_snapshot().states(), ["Enabled.On"]);
    assert_eq!(levels, [true, false]);
}

#[test]
fn enum_and_its_bound_may_be_local_to_a_function() {
    trait Port {
        const NUMBER: u16;
    }
    impl Port for () {
        const NUMBER: u16 = 80;
    }
    #[derive(States)]
    enum Socket<P: Port> {
        #[state(initial)]
        Unbound(P),
        #[state(done)]
        Bound(u16),
    }
    #[workflow]
    impl Socket<()> {
        #[on]
        fn bind(_: socket::Unbound<()>) -> socket::Bound {
            socket::Bound(<()>::NUMBER)
        }
    }
    assert_eq!(SocketMachine::new(socket::Unbound(())).bind().state().0, 80);
}
