//! The cryptographic core of pqmatrix: secrets, handshake, ratchets, sealing and encodings.
//!
//! It does no I/O and keeps no state between calls. `docs/protocol.md` specifies the formats.

pub mod at_rest;
pub mod bundle;
pub mod channel;
pub mod classical;
pub mod cross_signing;
mod curve;
pub mod device;
mod encoding;
pub mod envelope;
pub mod epoch;
pub mod error;
pub mod kem;
pub mod megolm;
pub mod person;
pub mod pq_ratchet;
pub mod pqxdh;
pub mod prekey;
#[cfg(feature = "python")]
mod python;
mod ratchet;
pub mod signing;
mod symmetric;
#[cfg(test)]
mod tests;
pub mod vault;
