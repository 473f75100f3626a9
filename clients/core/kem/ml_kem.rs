//! ML-KEM from AWS-LC, which picks its AVX2 or NEON code at run time.

use std::ptr::null_mut;

use aws_lc_rs::kem::{self, Algorithm, AlgorithmIdentifier, DecapsulationKey, EncapsulationKey};
use aws_lc_sys as sys;
use zeroize::Zeroizing;

use super::{Kem, KemSecret, KeyPair};
use crate::encoding::StoredBytes;
use crate::error::{Error, Result};
use crate::symmetric::Secret;

pub(super) struct MlKem {
    algorithm: &'static Algorithm,
    public_key_length: usize,
    secret_key_length: usize,
    ciphertext_length: usize,
}

pub(super) static ML_KEM_512: MlKem = MlKem {
    algorithm: &kem::ML_KEM_512,
    public_key_length: 800,
    secret_key_length: 1632,
    ciphertext_length: 768,
};
pub(super) static ML_KEM_768: MlKem = MlKem {
    algorithm: &kem::ML_KEM_768,
    public_key_length: 1184,
    secret_key_length: 2400,
    ciphertext_length: 1088,
};
pub(super) static ML_KEM_1024: MlKem = MlKem {
    algorithm: &kem::ML_KEM_1024,
    public_key_length: 1568,
    secret_key_length: 3168,
    ciphertext_length: 1568,
};

impl Kem for MlKem {
    fn public_key_length(&self) -> usize {
        self.public_key_length
    }

    fn ciphertext_length(&self) -> usize {
        self.ciphertext_length
    }

    fn generate(&self) -> Result<(KemSecret, KeyPair)> {
        let secret = KemSecret::Seed(Secret::random()?, Secret::random()?);
        let key_pair = self.expand(&secret)?;
        Ok((secret, key_pair))
    }

    /// aws-lc-rs has no safe way to make a key from a seed, so this is the crate's only `unsafe`.
    #[allow(unsafe_code)]
    fn expand(&self, secret: &KemSecret) -> Result<KeyPair> {
        let KemSecret::Seed(d, z) = secret else { return Err(Error::Malformed("KEM secret key")) };
        aws_lc_rs::init();
        let seed = Zeroizing::new([d.expose().as_slice(), z.expose()].concat());
        let mut public = vec![0; self.public_key_length];
        let mut secret = Zeroizing::new(vec![0; self.secret_key_length]);
        let (mut seed_length, mut public_length, mut secret_length) =
            (seed.len(), public.len(), secret.len());
        // SAFETY: each buffer is passed with its own length and outlives the call. `context` and `key`
        // are used only after the call that makes them succeeded, and both free functions accept null.
        let succeeded = unsafe {
            let context = sys::EVP_PKEY_CTX_new_id(sys::EVP_PKEY_KEM, null_mut());
            let mut key = null_mut();
            let succeeded = !context.is_null()
                && sys::EVP_PKEY_CTX_kem_set_params(context, self.algorithm.id().nid()) == 1
                && sys::EVP_PKEY_keygen_init(context) == 1
                && sys::EVP_PKEY_keygen_deterministic(context, &mut key, seed.as_ptr(), &mut seed_length)
                    == 1
                && sys::EVP_PKEY_get_raw_public_key(key, public.as_mut_ptr(), &mut public_length) == 1
                && sys::EVP_PKEY_get_raw_private_key(key, secret.as_mut_ptr(), &mut secret_length) == 1;
            sys::EVP_PKEY_free(key);
            sys::EVP_PKEY_CTX_free(context);
            succeeded
        };
        if succeeded {
            Ok(KeyPair { public: public.into(), secret: StoredBytes(secret) })
        } else {
            Err(Error::Library)
        }
    }

    fn encapsulate(&self, public_key: &[u8]) -> Result<(Vec<u8>, Secret)> {
        let (ciphertext, shared) = EncapsulationKey::new(self.algorithm, public_key)?
            .encapsulate()
            .map_err(|_| Error::Malformed("KEM public key"))?;
        Ok((ciphertext.as_ref().to_vec(), Secret::from_slice(shared.as_ref())?))
    }

    fn decapsulate(&self, key_pair: &KeyPair, ciphertext: &[u8]) -> Result<Secret> {
        let shared = DecapsulationKey::new(self.algorithm, &key_pair.secret)?
            .decapsulate(ciphertext.into())
            .map_err(|_| Error::Malformed("KEM ciphertext"))?;
        Secret::from_slice(shared.as_ref())
    }
}
