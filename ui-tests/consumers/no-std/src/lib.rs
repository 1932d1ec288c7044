//! A serial driver without `std`, whose machine owns a port and borrows a buffer.

#![no_std]
#![allow(unexpected_cfgs)]

use staterail::{States, assert_no_transition, workflow};

/// A serial peripheral. There is one value for each, so it is never `Clone`.
pub trait Port {
    /// Sets the baud rate. Zero powers the port down.
    fn set_baud_rate(&mut self, baud_rate: u32);
    /// Transmits `bytes`.
    fn write(&mut self, bytes: &[u8]);
}

/// The state of the driver.
#[derive(States)]
pub enum Uart<'a, P, const N: usize> {
    /// The port is powered down.
    #[state(initial)]
    Disabled(P),
    /// The port is powered up.
    #[state(nested)]
    Enabled(Transfer<'a, P, N>),
}

/// The state of a port that is powered up.
#[derive(States)]
pub enum Transfer<'a, P, const N: usize> {
    /// No frame is being built.
    #[state(initial)]
    Idle(P),
    /// A frame is being built.
    Buffering {
        /// The port.
        port: P,
        /// The frame's bytes.
        buffer: &'a mut [u8; N],
        /// How many bytes of `buffer` are in use.
        length: usize,
    },
}
use transfer::{Buffering, Idle};
use uart::Disabled;

#[workflow]
impl<'a, P: Port, const N: usize> Uart<'a, P, N> {
    /// Powers the port up.
    #[on]
    fn enable(Disabled(mut port): Disabled<P>, baud_rate: u32) -> Idle<P> {
        port.set_baud_rate(baud_rate);
        Idle(port)
    }

    /// Powers the port down.
    #[on]
    fn disable(Idle(mut port): Idle<P>) -> Disabled<P> {
        port.set_baud_rate(0);
        Disabled(port)
    }

    /// Starts a frame in `buffer`.
    #[on]
    fn begin_frame(Idle(port): Idle<P>, buffer: &'a mut [u8; N]) -> Buffering<'a, P, N> {
        let length = 0;
        Buffering {
            port,
            buffer,
            length,
        }
    }

    #[guard]
    fn has_capacity(state: &Buffering<'a, P, N>, bytes: &[u8]) -> bool {
        bytes.len() <= N - state.length
    }

    /// Appends `bytes` to the frame.
    #[on(guard = has_capacity)]
    fn append(state: &mut Buffering<'a, P, N>, bytes: &[u8]) {
        state.buffer[state.length..][..bytes.len()].copy_from_slice(bytes);
        state.length += bytes.len();
    }

    /// Transmits the frame.
    #[on]
    fn flush(mut state: Buffering<'a, P, N>) -> Idle<P> {
        state.port.write(&state.buffer[..state.length]);
        Idle(state.port)
    }
}

impl Port for () {
    fn set_baud_rate(&mut self, _: u32) {}
    fn write(&mut self, _: &[u8]) {}
}

// Powering down in the middle of a frame would lose it.
assert_no_transition!(Uart<'static, (), 1>, Buffering, disable);

// This is a duplicate, and fails the build, if any dependency links `std`.
#[cfg(check_no_std)]
#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct MockPort {
        baud_rate: u32,
        last_frame: [u8; 4],
    }

    impl Port for MockPort {
        fn set_baud_rate(&mut self, baud_rate: u32) {
            self.baud_rate = baud_rate;
        }

        fn write(&mut self, bytes: &[u8]) {
            self.last_frame[..bytes.len()].copy_from_slice(bytes);
        }
    }

    #[test]
    fn driver_transmits_a_frame_and_releases_its_port() {
        let mut buffer = [0; 4];
        let idle = UartMachine::new(Disabled(MockPort::default())).enable(9_600);
        assert_eq!(idle.state_ref().0.baud_rate, 9_600);

        let buffering = idle.begin_frame(&mut buffer).append(b"abc").unwrap();
        let buffering = buffering.append(b"de").unwrap_err().handle;
        let Disabled(port) = buffering.flush().disable().into_state();
        assert_eq!((port.baud_rate, &port.last_frame), (0, b"abc\0"));
    }
}
