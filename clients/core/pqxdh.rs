//! PQXDH between initiator A and responder B, who published the prekey P. It knows nothing of ratchets.
//!
//! ```text
//! offer      = 0x00 || EK_A[32] || suite || KEM ciphertext
//! handshake  = var(descriptor_A) || self-signature[64] || prekey id[8] || offer
//! transcript = H("handshake", var(descriptor_A) || var(descriptor_B) || prekey body || offer)
//! material   = 0xFF * 32 || DH(IK_A, P) || DH(EK_A, IK_B) || DH(EK_A, P) || KEM secret
//! key(p)     = KDF(material, p, transcript)
//! ```

use zeroize::Zeroizing;

use crate::curve::{self, CurvePublic, CurveSecret};
use crate::device::{Device, Identity};
use crate::encoding::{Reader, var};
use crate::error::{Error, Result};
use crate::kem::Suite;
use crate::prekey::{KeyId, Kind, Prekey, PrekeySecret};
use crate::symmetric::{Secret, hash};

/// What the initiator sends, once, with its first message.
pub struct Handshake<'a> {
    /// The initiator, as it describes itself. Only decryption proves that it sent the message.
    pub initiator: Device<'a>,
    /// The prekey of ours that it used.
    pub prekey_id: KeyId,
    self_signature: &'a [u8],
    ephemeral: CurvePublic,
    suite: Suite,
    ciphertext: &'a [u8],
}

impl<'a> Handshake<'a> {
    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let initiator = Device::decode(reader.var()?)?;
        let self_signature = reader.take(64)?;
        let prekey_id = reader.array()?;
        let ephemeral = curve::read(reader)?;
        let suite = Suite::try_from(reader.byte()?)?;
        let ciphertext = reader.take(suite.kem().ciphertext_length())?;
        Ok(Self { initiator, prekey_id, self_signature, ephemeral, suite, ciphertext })
    }

    /// Checks that the initiator signed its descriptor.
    pub(crate) fn verify_identity(&self) -> Result<()> {
        self.initiator.verify("identity", &[], self.self_signature)
    }
}

/// What both sides know after the handshake.
pub(crate) struct Agreement {
    pub(crate) transcript: [u8; 32],
    material: Zeroizing<Vec<u8>>,
}

impl Agreement {
    fn new(
        initiator: &Device,
        responder: &Device,
        prekey_body: &[u8],
        offer: &[u8],
        secrets: [Secret; 4],
    ) -> Result<Self> {
        let transcript = hash(
            "handshake",
            &[&var(initiator.descriptor)?, &var(responder.descriptor)?, prekey_body, offer],
        );
        let [dh1, dh2, dh3, kem] = secrets.each_ref().map(|secret| secret.expose().as_slice());
        Ok(Self { transcript, material: Zeroizing::new([&[0xFF; 32], dh1, dh2, dh3, kem].concat()) })
    }

    pub(crate) fn key(&self, purpose: &str) -> Result<Secret> {
        Secret::derive(&self.material, purpose, &self.transcript)
    }
}

fn offer(ephemeral: &CurvePublic, suite: Suite, ciphertext: &[u8]) -> Vec<u8> {
    [curve::encode(ephemeral).as_slice(), &[suite.into()], ciphertext].concat()
}

fn check_kind(kind: Kind) -> Result<()> {
    match kind {
        Kind::OneTime | Kind::Rotating => Ok(()),
        Kind::Request => Err(Error::Unsupported { what: "prekey kind for a handshake", value: kind as u32 }),
    }
}

/// Returns the agreement and the encoded handshake.
pub(crate) fn initiate(our: &Identity, their: &Device, prekey: &Prekey) -> Result<(Agreement, Vec<u8>)> {
    check_kind(prekey.kind)?;
    let our_device = our.device()?;
    let ephemeral = CurveSecret::new(&Secret::random()?)?;
    let (ciphertext, kem_secret) = prekey.suite.kem().encapsulate(prekey.kem_key)?;
    let secrets = [
        our.agreement_key()?.agree(&prekey.x25519)?,
        ephemeral.agree(&their.x25519)?,
        ephemeral.agree(&prekey.x25519)?,
        kem_secret,
    ];
    let offer = offer(&ephemeral.public()?, prekey.suite, &ciphertext);
    let handshake =
        [var(our_device.descriptor)?.as_slice(), &our.self_signature, &prekey.id, &offer].concat();
    Ok((Agreement::new(&our_device, their, prekey.body, &offer, secrets)?, handshake))
}

pub(crate) fn respond(our: &Identity, prekey: &PrekeySecret, handshake: &Handshake) -> Result<Agreement> {
    check_kind(prekey.kind)?;
    if (handshake.prekey_id, handshake.suite) != (prekey.id, prekey.suite) {
        return Err(Error::Unauthentic("handshake"));
    }
    let kem = prekey.suite.kem();
    let key_pair = kem.expand(&prekey.kem)?;
    let prekey_curve = CurveSecret::new(&prekey.x25519)?;
    let secrets = [
        prekey_curve.agree(&handshake.initiator.x25519)?,
        our.agreement_key()?.agree(&handshake.ephemeral)?,
        prekey_curve.agree(&handshake.ephemeral)?,
        kem.decapsulate(&key_pair, handshake.ciphertext)?,
    ];
    let offer = offer(&handshake.ephemeral, handshake.suite, handshake.ciphertext);
    Agreement::new(&handshake.initiator, &our.device()?, &prekey.body(&key_pair.public), &offer, secrets)
}
