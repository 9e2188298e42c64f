//! `ratezone._native`, the private module under the Python package.
//!
//! It converts arguments and results, and decides nothing. A call is first tried in a way that
//! cannot block, with the GIL held; where it would block, it runs again with the GIL released.
//! What sleeps or awaits is written in Python, in `ratezone._waiting`.

mod arguments;
mod batch;
mod bytecode;
mod config;
mod connect;
mod decision;
mod error;
mod handle;
mod hold;
mod http;
mod key;
mod limiter;
mod login;
mod orders;
mod origin;
mod recycling;
mod sandbox;
mod shortcut;
mod time;
mod wait;
mod zone;

// `handle` relies on the GIL.
#[pyo3::pymodule(name = "_native", gil_used = true)]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        connect::{connect, connect_now, embedded},
        decision::Decision,
        hold::Hold,
        http::{Gate, Verdict},
        limiter::Limiter,
        orders::Digest,
        sandbox::Sandbox,
        wait::Wait,
        zone::Zone,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Importing runs bytecode, which no later call may do. See `bytecode`.
        crate::error::classes(module.py())?;
        crate::key::address_classes(module.py())?;
        module.add("TOTAL", Digest::total())?;
        crate::shortcut::install(module.py())
    }
}
