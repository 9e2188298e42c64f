//! Deciding HTTP requests by the rules of the configuration.
//!
//! ```
//! use ratezone::http::{Gate, Request};
//! # let config = ratezone::Config::parse(
//! #     "zones.api.rate = '1/m'\n[[rules]]\nlimits = [{ zone = 'api' }]",
//! # )?;
//! # let sandbox = ratezone::testing::Sandbox::new(&config)?;
//! # let (limiter, peer) = (sandbox.limiter(), std::net::IpAddr::from([192, 0, 2, 7]));
//! let gate = Gate::new(limiter)?;
//!
//! let headers = [(&b"Authorization"[..], &b"Bearer abc"[..])];
//! let mut verdict = gate.check(&Request { headers: &headers, ..Request::new("GET", "/api", peer) });
//! if let Some(warning) = verdict.take_warning() {
//!     eprintln!("{warning}");
//! }
//! match verdict.refusal(b"application/json") {
//!     Some(refusal) => println!("{} {:?} {}", refusal.status, refusal.headers, refusal.body),
//!     None => {
//!         std::thread::sleep(verdict.delay());
//!         verdict.end_delay();
//!         verdict.headers(200, |name, value| println!("{name}: {value}"));
//!         // Drop the verdict once the response has been sent.
//!     }
//! }
//! # Ok::<(), ratezone::Error>(())
//! ```

mod gate;
mod headers;
mod refusal;
mod rules;
mod verdict;
mod warnings;

pub use gate::{Delays, Gate};
pub use headers::HeaderName;
pub use ratezone_core::http::{Header, Peer, Request};
pub use refusal::Refusal;
pub use rules::Rules;
pub use verdict::Verdict;
