//! A workflow with 30 states and 32 events, for the size of a generated suite.

use staterail::{States, workflow};

macro_rules! define_ring {
    ($($source:ident $event:ident $target:ident,)*) => {
        #[derive(States)]
        pub enum Ring {
            #[state(initial)]
            $($source,)*
        }

        #[workflow]
        impl Ring {
            $(#[on] fn $event(_: ring::$source) -> ring::$target { ring::$target })*
            #[on] fn r#move(_: &ring::S0, _label: impl std::fmt::Display, _bytes: &[u8]) {}
            #[on(allow(shadowing))] fn state(_: &ring::S1, _name: impl Into<String>) {}
        }
    };
}

define_ring! {
    S0 leave_0 S1, S1 leave_1 S2, S2 leave_2 S3, S3 leave_3 S4, S4 leave_4 S5,
    S5 leave_5 S6, S6 leave_6 S7, S7 leave_7 S8, S8 leave_8 S9, S9 leave_9 S10,
    S10 leave_10 S11, S11 leave_11 S12, S12 leave_12 S13, S13 leave_13 S14, S14 leave_14 S15,
    S15 leave_15 S16, S16 leave_16 S17, S17 leave_17 S18, S18 leave_18 S19, S19 leave_19 S20,
    S20 leave_20 S21, S21 leave_21 S22, S22 leave_22 S23, S23 leave_23 S24, S24 leave_24 S25,
    S25 leave_25 S26, S26 leave_26 S27, S27 leave_27 S28, S28 leave_28 S29, S29 leave_29 S0,
}
