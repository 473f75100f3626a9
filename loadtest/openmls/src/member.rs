//! One MLS client. Messages go in and out as bytes, and each step reports its time.

use std::time::{Duration, Instant};

use openmls::prelude::tls_codec::{Deserialize, Serialize};
use openmls::prelude::*;
use openmls_basic_credential::SignatureKeyPair;

use crate::Result;

pub trait Provider: OpenMlsProvider + Default + 'static {}
impl<P: OpenMlsProvider + Default + 'static> Provider for P {}

/// Merging is timed apart, since most of it is the memory store writing the whole tree as JSON.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub work: Duration,
    pub merge: Duration,
}

pub struct Commit {
    pub message: Vec<u8>,
    pub welcome: Vec<u8>,
    pub cost: Cost,
}

/// A client that is not yet in the group.
pub struct Client<P> {
    provider: P,
    signer: SignatureKeyPair,
    credential: CredentialWithKey,
    suite: Ciphersuite,
}

impl<P: Provider> Client<P> {
    pub fn new(suite: Ciphersuite, number: usize) -> Result<Self> {
        let signer = SignatureKeyPair::new(suite.signature_algorithm())?;
        let credential = CredentialWithKey {
            credential: BasicCredential::new(format!("@user{number}:example.org").into_bytes()).into(),
            signature_key: signer.public().into(),
        };
        Ok(Self { provider: P::default(), signer, credential, suite })
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::new(None, Some(&[self.suite]), None, None, None)
    }

    pub fn key_package(&self) -> Result<KeyPackage> {
        let builder = KeyPackage::builder().leaf_node_capabilities(self.capabilities());
        let bundle = builder.build(self.suite, &self.provider, &self.signer, self.credential.clone())?;
        Ok(bundle.key_package().clone())
    }

    pub fn create_group(self) -> Result<Member<P>> {
        let builder = MlsGroup::builder().ciphersuite(self.suite).with_capabilities(self.capabilities());
        let group = builder.build(&self.provider, &self.signer, self.credential.clone())?;
        Ok(Member { client: self, group })
    }

    pub fn join(self, mut welcome: &[u8], mut tree: &[u8]) -> Result<(Member<P>, Cost)> {
        let start = Instant::now();
        let MlsMessageBodyIn::Welcome(welcome) = MlsMessageIn::tls_deserialize(&mut welcome)?.extract()
        else {
            return Err("not a Welcome".into());
        };
        let tree = RatchetTreeIn::tls_deserialize(&mut tree)?;
        let config = MlsGroupJoinConfig::default();
        let staged = StagedWelcome::new_from_welcome(&self.provider, &config, welcome, Some(tree))?;
        let work = start.elapsed();
        let group = staged.into_group(&self.provider)?;
        Ok((Member { client: self, group }, Cost { work, merge: start.elapsed() - work }))
    }
}

pub struct Member<P> {
    client: Client<P>,
    group: MlsGroup,
}

impl<P: Provider> Member<P> {
    pub fn update(&mut self) -> Result<Commit> {
        let start = Instant::now();
        let Client { provider, signer, .. } = &self.client;
        let bundle = self.group.self_update(provider, signer, LeafNodeParameters::default())?;
        self.finish(start, bundle.commit(), None)
    }

    /// Without an update path, which is the cheapest way that MLS allows.
    pub fn add(&mut self, packages: &[KeyPackage]) -> Result<Commit> {
        let start = Instant::now();
        let Client { provider, signer, .. } = &self.client;
        let (message, welcome, _) = self.group.add_members_without_update(provider, signer, packages)?;
        self.finish(start, &message, Some(&welcome))
    }

    pub fn remove(&mut self, leaf: u32) -> Result<Commit> {
        let start = Instant::now();
        let Client { provider, signer, .. } = &self.client;
        let (message, _, _) = self.group.remove_members(provider, signer, &[LeafNodeIndex::new(leaf)])?;
        self.finish(start, &message, None)
    }

    pub fn process(&mut self, commit: &Commit) -> Result<Cost> {
        let start = Instant::now();
        let message = MlsMessageIn::tls_deserialize_exact(&commit.message)?.try_into_protocol_message()?;
        let content = self.group.process_message(&self.client.provider, message)?.into_content();
        let ProcessedMessageContent::StagedCommitMessage(staged) = content else {
            return Err("not a commit".into());
        };
        let work = start.elapsed();
        self.group.merge_staged_commit(&self.client.provider, *staged)?;
        Ok(Cost { work, merge: start.elapsed() - work })
    }

    pub fn tree(&self) -> Result<Vec<u8>> {
        Ok(self.group.export_ratchet_tree().tls_serialize_detached()?)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.group.epoch_authenticator().as_slice() == other.group.epoch_authenticator().as_slice()
    }

    fn finish(
        &mut self,
        start: Instant,
        message: &MlsMessageOut,
        welcome: Option<&MlsMessageOut>,
    ) -> Result<Commit> {
        let message = message.to_bytes()?;
        let welcome = welcome.map(MlsMessageOut::to_bytes).transpose()?.unwrap_or_default();
        let work = start.elapsed();
        self.group.merge_pending_commit(&self.client.provider)?;
        Ok(Commit { message, welcome, cost: Cost { work, merge: start.elapsed() - work } })
    }
}
