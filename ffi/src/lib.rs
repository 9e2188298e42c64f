//! The C interface of ratezone.
