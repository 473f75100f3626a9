//! Why an operation was refused. No variant carries a secret.

/// The result of every fallible operation in the core.
pub type Result<T> = std::result::Result<T, Error>;

/// A refusal. The operation that returned it changed nothing.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Error {
    /// The bytes do not follow the named format.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// A version, suite or flag that this release does not know.
    #[error("unsupported {what}: {value}")]
    Unsupported {
        /// The field.
        what: &'static str,
        /// What it held.
        value: u32,
    },
    /// A signature, tag or commitment did not verify.
    #[error("{0} failed verification")]
    Unauthentic(&'static str),
    /// A Diffie-Hellman result that our secret did not contribute to.
    #[error("non-contributory X25519 key")]
    NonContributory,
    /// An authentic message whose key has been used already.
    #[error("the message was already decrypted")]
    Duplicate,
    /// An authentic message that our ratchet cannot follow, as after a restored backup.
    #[error("the ratchets are out of step")]
    OutOfStep,
    /// A message under a PQ step that we do not have. Nothing in it is authenticated.
    #[error("PQ step {wanted} is unknown; the channel is at step {current}")]
    UnknownStep {
        /// Our latest step.
        current: u32,
        /// The step that the message names.
        wanted: u32,
    },
    /// A Megolm message from before the key that we hold.
    #[error("the key starts at index {first_known}, the message has index {wanted}")]
    UnknownIndex {
        /// The first index that the key opens.
        first_known: u32,
        /// The index of the message.
        wanted: u32,
    },
    /// A Megolm message that its session signed, but under another ratchet than the one we hold.
    #[error("the key does not open this message of its session")]
    WrongRatchet,
    /// A blob from our own store that the store key does not open. No peer is to blame.
    #[error("a stored secret is damaged")]
    DamagedSecret,
    /// The cryptographic library refused a call.
    #[error("the cryptographic library refused the operation")]
    Library,
}

impl From<aws_lc_rs::error::Unspecified> for Error {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Library
    }
}

impl From<aws_lc_rs::error::KeyRejected> for Error {
    fn from(_: aws_lc_rs::error::KeyRejected) -> Self {
        Self::Malformed("key")
    }
}
