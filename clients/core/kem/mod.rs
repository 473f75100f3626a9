//! One interface to every KEM. A secret key is a 64-byte seed.

mod ml_kem;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::error::{Error, Result};
use crate::symmetric::Secret;

pub(crate) trait Kem: Sync {
    fn public_key_length(&self) -> usize;
    fn ciphertext_length(&self) -> usize;
    fn expand(&self, seed: &Seed) -> Result<KeyPair>;
    fn encapsulate(&self, public_key: &[u8]) -> Result<(Vec<u8>, Secret)>;
    fn decapsulate(&self, key_pair: &KeyPair, ciphertext: &[u8]) -> Result<Secret>;
}

/// FIPS 203's `d` and `z`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seed(Secret, Secret);

impl Seed {
    pub(crate) fn random() -> Result<Self> {
        Ok(Self(Secret::random()?, Secret::random()?))
    }
}

pub(crate) struct KeyPair {
    pub(crate) public: Vec<u8>,
    secret: Zeroizing<Vec<u8>>,
}

/// The KEM that a key or ciphertext belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub enum Suite {
    /// NIST category 1.
    MlKem512 = 1,
    /// NIST category 3.
    MlKem768 = 2,
    /// NIST category 5.
    MlKem1024 = 3,
}

impl Suite {
    pub(crate) fn kem(self) -> &'static dyn Kem {
        match self {
            Self::MlKem512 => &ml_kem::ML_KEM_512,
            Self::MlKem768 => &ml_kem::ML_KEM_768,
            Self::MlKem1024 => &ml_kem::ML_KEM_1024,
        }
    }
}

impl From<Suite> for u8 {
    fn from(suite: Suite) -> Self {
        suite as u8
    }
}

impl TryFrom<u8> for Suite {
    type Error = Error;

    fn try_from(id: u8) -> Result<Self> {
        [Self::MlKem512, Self::MlKem768, Self::MlKem1024]
            .into_iter()
            .find(|suite| *suite as u8 == id)
            .ok_or(Error::Unsupported { what: "suite", value: id.into() })
    }
}
