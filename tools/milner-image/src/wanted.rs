//! The image that a spec asks for.

use milner_factory::{Memory, Schematic};
use milner_model::{Arch, Boot, Image, Result, Spec, TalosVersion};

pub struct Wanted<'a> {
    pub spec: &'a Spec,
    pub image: &'a Image,
    pub boot: Boot,
    pub version: &'a TalosVersion,
    pub arch: Arch,
    pub schematic: Schematic,
    /// Its Factory's folder in the cache.
    pub memory: Memory,
}

impl<'a> Wanted<'a> {
    /// One for each architecture that the hosts have.
    pub fn all(spec: &'a Spec) -> Result<Vec<Self>> {
        let architectures = spec.architectures().into_iter();
        architectures.map(|arch| Self::of(spec, arch)).collect()
    }

    pub fn of(spec: &'a Spec, arch: Arch) -> Result<Self> {
        Ok(Self {
            spec,
            image: &spec.image,
            boot: spec.image.boot,
            version: &spec.cluster.talos_version,
            arch,
            schematic: Schematic::of(&spec.image)?,
            memory: Memory::of(&spec.image)?,
        })
    }

    /// The schematic's ID, as the Factory last gave it, or else as it is expected to.
    pub fn id(&self) -> String {
        self.schematic.id(&self.memory)
    }
}
