//! Converts a user's error with whichever traits its type has.
//!
//! Generated code knows the concrete type, so method lookup can choose among these rules.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use core::any::{Any, type_name};
use core::fmt::{Debug, Display};

use super::refusal::ErasedError;

/// Call `(&&&&TextProbe(&error)).__describe()`. The rule with the most references that applies wins.
pub struct TextProbe<'a, E>(pub &'a E);

macro_rules! text_rules {
    ($($(#[$doc:meta])* $name:ident for $probe:ty where ($($bound:tt)*) => $describe:expr;)*) => {$(
        $(#[$doc])*
        pub trait $name {
            /// The error's text.
            fn __describe(&self) -> Cow<'static, str>;
        }

        impl<E: $($bound)*> $name for $probe {
            fn __describe(&self) -> Cow<'static, str> {
                let describe: fn(&E) -> Cow<'static, str> = $describe;
                describe(self.0)
            }
        }
    )*};
}

text_rules! {
    /// Rule 1: the error converts to a string.
    DescribeByInto for &&&TextProbe<'_, E> where (Clone + Into<Cow<'static, str>>) => |error| error.clone().into();
    /// Rule 2: it is `Display`.
    DescribeByDisplay for &&TextProbe<'_, E> where (Display) => |error| error.to_string().into();
    /// Rule 3: it is `Debug`.
    DescribeByDebug for &TextProbe<'_, E> where (Debug) => |error| format!("{error:?}").into();
    /// Rule 4: only its type has a name.
    DescribeByType for TextProbe<'_, E> where (Sized) => |_| type_name::<E>().into();
}

/// Call `EraseProbe(error).__erase()`.
pub struct EraseProbe<E>(pub E);

impl<E: Any + Send + Sync> EraseProbe<E> {
    /// The error, for `Refused::downcast_error`.
    pub fn __erase(self) -> Option<ErasedError> {
        Some(Arc::new(self.0))
    }
}

/// The fallback for an error that cannot cross threads.
pub trait DiscardError: Sized {
    /// Drops the error.
    fn __erase(self) -> Option<ErasedError> {
        None
    }
}

impl<E> DiscardError for EraseProbe<E> {}
