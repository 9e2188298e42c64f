//! The Python module of ratezone.
