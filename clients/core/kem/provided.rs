//! KEMs that the host program supplies. Their shared secrets differ in length, so each is condensed:
//!
//! ```text
//! SS = KDF(the KEM's shared secret, "kem", the suite's name)
//! ```

use std::sync::OnceLock;

use zeroize::Zeroizing;

use super::{Kem, KemSecret, KeyPair};
use crate::encoding::StoredBytes;
use crate::error::{Error, Result};
use crate::symmetric::Secret;

type SecretBytes = Zeroizing<Vec<u8>>;

/// Implements the suites that are not built in, by their names.
pub trait Provider: Send + Sync {
    /// Returns the public and the secret key.
    fn generate(&self, name: &str) -> Result<(Vec<u8>, SecretBytes)>;
    /// Returns the ciphertext and the shared secret.
    fn encapsulate(&self, name: &str, public_key: &[u8]) -> Result<(Vec<u8>, SecretBytes)>;
    /// Returns the shared secret.
    fn decapsulate(&self, name: &str, secret_key: &[u8], ciphertext: &[u8]) -> Result<SecretBytes>;
}

static PROVIDER: OnceLock<Box<dyn Provider>> = OnceLock::new();

/// The first provider stays for the life of the process.
pub fn set_provider(provider: impl Provider + 'static) {
    PROVIDER.get_or_init(|| Box::new(provider));
}

fn provider() -> Result<&'static dyn Provider> {
    PROVIDER.get().map(Box::as_ref).ok_or(Error::Library)
}

fn check_length(bytes: &[u8], length: usize, what: &'static str) -> Result<()> {
    if bytes.len() == length { Ok(()) } else { Err(Error::Malformed(what)) }
}

pub(super) struct Provided {
    name: &'static str,
    public_key_length: usize,
    ciphertext_length: usize,
}

impl Provided {
    pub(super) const fn new(name: &'static str, public_key_length: usize, ciphertext_length: usize) -> Self {
        Self { name, public_key_length, ciphertext_length }
    }

    fn condense(&self, shared: &[u8]) -> Result<Secret> {
        Secret::derive(shared, "kem", self.name.as_bytes())
    }
}

impl Kem for Provided {
    fn public_key_length(&self) -> usize {
        self.public_key_length
    }

    fn ciphertext_length(&self) -> usize {
        self.ciphertext_length
    }

    fn generate(&self) -> Result<(KemSecret, KeyPair)> {
        let (public, secret) = provider()?.generate(self.name)?;
        check_length(&public, self.public_key_length, "KEM public key")?;
        let key_pair = KeyPair { public: public.into(), secret: StoredBytes(secret) };
        Ok((KemSecret::Pair(key_pair.clone()), key_pair))
    }

    fn expand(&self, secret: &KemSecret) -> Result<KeyPair> {
        match secret {
            KemSecret::Pair(pair) => Ok(pair.clone()),
            KemSecret::Seed(..) => Err(Error::Malformed("KEM secret key")),
        }
    }

    fn encapsulate(&self, public_key: &[u8]) -> Result<(Vec<u8>, Secret)> {
        check_length(public_key, self.public_key_length, "KEM public key")?;
        let (ciphertext, shared) = provider()?.encapsulate(self.name, public_key)?;
        check_length(&ciphertext, self.ciphertext_length, "KEM ciphertext")?;
        Ok((ciphertext, self.condense(&shared)?))
    }

    fn decapsulate(&self, key_pair: &KeyPair, ciphertext: &[u8]) -> Result<Secret> {
        check_length(ciphertext, self.ciphertext_length, "KEM ciphertext")?;
        self.condense(&provider()?.decapsulate(self.name, &key_pair.secret, ciphertext)?)
    }
}
