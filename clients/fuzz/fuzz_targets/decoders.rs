//! Gives each input to every decoder in the core, as it is and as a patch to a valid encoding.

#![no_main]

use std::sync::LazyLock;

use pqmatrix_core::at_rest::Keyring;
use pqmatrix_core::channel::Channel;
use pqmatrix_core::cross_signing::StorageKey;
use pqmatrix_core::device::{Device, Identity};
use pqmatrix_core::envelope::Envelope;
use pqmatrix_core::epoch::{Epoch, SealedKey, Wrap};
use pqmatrix_core::megolm::{self, RoomKey};
use pqmatrix_core::person::{KeyBox, verify_certificate};
use pqmatrix_core::pq_ratchet::Cadence;
use pqmatrix_core::prekey::{Kind, Prekey, PrekeySecret};
use pqmatrix_core::signing::verify_attestation;
use pqmatrix_core::vault::Vault;
use pqmatrix_core::{classical, error::Result};
use vodozemac::base64_encode;
use vodozemac::megolm::GroupSession;
use vodozemac::olm::{Account, Session, SessionConfig};

const EVERY_TURN: Cadence = Cadence { messages: 1, period: 1 };

struct Fixture {
    keyring: Keyring,
    prekey: PrekeySecret,
    epoch: Epoch,
    room_key: RoomKey,
    olm: [Session; 2],
    vault: Vault,
    initiator: Vec<u8>,
    valid: Vec<Vec<u8>>,
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| fixture().unwrap());

fn fixture() -> Result<Fixture> {
    let mut account = Account::new();
    let keyring = Keyring::new(Identity::generate(&account, "@a:b", "D")?)?;
    let me = keyring.identity.device()?;
    let (secret, public) = PrekeySecret::generate(&account, &me, Kind::Rotating, 1.try_into()?, 1)?;
    let prekey = Prekey::verify(&public, &me)?;
    let (channel, first) =
        Channel::initiate(&keyring.identity, &me, &prekey, true, 0)?.encrypt(b"first", EVERY_TURN, 0)?;
    let reply = Channel::accept(&keyring.identity, &secret, &Envelope::decode(&first)?, 0, None)?
        .0
        .encrypt(b"reply", EVERY_TURN, 0)?
        .1;
    let (vault, initiator) = (Vault::generate(1.try_into()?)?, keyring.save(&channel)?);
    let (epoch, mut group) = (Epoch::generate(b"header")?, GroupSession::new(Default::default()));
    let room_key = RoomKey::of(&group);
    let (config, curve) = (SessionConfig::version_1(), account.curve25519_key());
    let one_time = account.generate_one_time_keys(1).created[0];
    let mut sender = account.create_outbound_session(config, curve, one_time).unwrap();
    let hello = classical::encrypt(&mut sender, "{}", None)?;
    let receiver = classical::decrypt(&mut account, vec![], curve, &hello)?.session;
    let key_box = KeyBox::new([0; 32], &StorageKey::new(&[0; 32])?, None)?;
    let valid = vec![
        key_box.slot(b"")?,
        key_box.content()?,
        key_box.certify(&me)?,
        epoch.pack_bundle("!room", &me, &[(vec![0], RoomKey::of(&group))])?,
        me.descriptor.to_vec(),
        first,
        reply,
        keyring.identity.attest(&[0; 32])?,
        vault.lock("", false)?,
        vault.writer.pack(&[(vec![0], RoomKey::of(&group))])?,
        epoch.wrap(&me, &prekey)?,
        epoch.seal("!room", &me, &room_key)?,
        public,
        group.session_key().to_bytes(),
        group.encrypt("text").to_bytes(),
        hello.to_parts().1,
        br#"{"type":"m.room_key","content":{"session_key":""}}"#.to_vec(),
        keyring.save(&epoch)?,
        keyring.lock("", 1)?,
    ];
    Ok(Fixture { keyring, prekey: secret, epoch, room_key, olm: [sender, receiver], vault, initiator, valid })
}

fn decode_all(bytes: &[u8]) {
    let Fixture { keyring, prekey, epoch, room_key, olm, vault, initiator, valid } = &*FIXTURE;
    let (me, text) = (keyring.identity.device().unwrap(), base64_encode(bytes));
    let _ = Device::decode(bytes).map(|device| device.digest());
    let _ = Prekey::verify(bytes, &me);
    if let Ok(unchecked) = Prekey::already_verified(bytes) {
        let _ =
            (Channel::initiate(&keyring.identity, &me, &unchecked, false, 0), epoch.wrap(&me, &unchecked));
    }
    let _ =
        Envelope::decode(bytes).map(|message| Channel::accept(&keyring.identity, prekey, &message, 0, None));
    let _ = Envelope::decode(bytes).map(|message| keyring.load::<Channel>(initiator)?.decrypt(&message, 0));
    let _ = (verify_attestation(bytes, &me), vault.unpack(bytes));
    let _ = (verify_certificate(bytes, &me), epoch.unpack_bundle("!room", &me, bytes));
    let _ = (KeyBox::unlock(bytes, b"", &valid[1]), KeyBox::unlock(&valid[0], b"", bytes));
    let _ = Wrap::decode(bytes).map(|wrap| Epoch::from_wrap(&epoch.id, b"header", &me, prekey, &wrap));
    let _ = SealedKey::decode(bytes).map(|sealed| epoch.unseal("!room", &me, &sealed));
    let _ = RoomKey::from_base64(&text).map(|key| (key.is_connected_to(room_key), key.advanced_to(1)));
    let _ = megolm::decode_message(&text).map(|message| room_key.open()?.decrypt(&message));
    let _ = (keyring.load::<Epoch>(bytes), keyring.load_room_key(bytes));
    // A large number of rounds is slow by design.
    if bytes.get(1..4).is_none_or(|rounds| rounds == [0; 3]) {
        let _ = (Keyring::unlock(bytes, ""), 1.try_into().map(|suite| Vault::unlock(bytes, "", suite)));
    }
    let [mut sender, receiver] = olm.each_ref().map(|session| Session::from(session.pickle()));
    // As an Olm message, and as the plaintext of one.
    let mut messages: Vec<_> =
        [0, 1].iter().filter_map(|kind| classical::decode_message(*kind, &text).ok()).collect();
    if bytes.first() == Some(&b'{') {
        messages.extend(sender.encrypt(bytes));
    }
    for message in messages {
        let (sessions, key) = (vec![receiver.pickle().into()], sender.session_keys().identity_key);
        let _ = classical::decrypt(&mut Account::new(), sessions, key, &message);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    decode_all(input);
    if let [choice, high, low, patch @ ..] = input {
        let mut bytes = FIXTURE.valid[usize::from(*choice) % FIXTURE.valid.len()].clone();
        let start = usize::from(u16::from_be_bytes([*high, *low])) % bytes.len();
        let end = if choice & 0x80 == 0 { bytes.len().min(start + patch.len()) } else { bytes.len() };
        bytes.splice(start..end, patch.iter().copied());
        decode_all(&bytes);
    }
});
