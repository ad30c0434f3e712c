//! The list of what milner has applied, which the cluster keeps in a ConfigMap.
//!
//! An entry is written before its creation and dropped after its deletion, so the list says what is
//! ours and never what exists.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams};
use milner_model::{Code, Error, Result};
use milner_talos_api::CallResult;
use milner_talos_api::kubernetes::Api;
use milner_talos_api::kubernetes::marks::MILNER;
use serde::{Deserialize, Serialize};

use crate::object::Id;
use crate::release::ReleaseId;

const NAMESPACE: &str = "kube-system";
const NAME: &str = "milner-inventory";
/// It holds the format's version.
const KEY: &str = "v1.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub objects: BTreeSet<Id>,
    pub releases: BTreeSet<ReleaseId>,
}

/// Whether milner has applied anything that it may have to remove.
pub async fn has_inventory(api: &Api) -> Result<bool> {
    Ok(Inventory::read(api).await? != Inventory::default())
}

impl Inventory {
    pub async fn read(api: &Api) -> Result<Self> {
        let Some(stored) = api.find::<ConfigMap>(NAMESPACE, NAME).await? else {
            return Ok(Self::default());
        };
        let text = stored.data.unwrap_or_default().remove(KEY);
        serde_json::from_str(&text.unwrap_or_default()).map_err(|_| {
            Error::failed(
                Code::BadInventory,
                format!("the ConfigMap {NAMESPACE}/{NAME} is damaged, or from a newer milner"),
                format!(
                    "upgrade milner; or run `kubectl -n {NAMESPACE} delete configmap {NAME}`, \
                     and `just up` lists the config's objects anew"
                ),
            )
        })
    }

    /// Stores the edit, if it changes anything.
    pub async fn edit(&mut self, api: &Api, edit: impl FnOnce(&mut Self)) -> CallResult<()> {
        let mut edited = self.clone();
        edit(&mut edited);
        if edited == *self {
            return Ok(());
        }
        let maps = kube::Api::<ConfigMap>::namespaced(api.client.clone(), NAMESPACE);
        let request = async {
            let text = serde_json::to_string(&edited).map_err(kube::Error::SerdeError)?;
            let map = ConfigMap {
                metadata: ObjectMeta {
                    name: Some(NAME.into()),
                    ..ObjectMeta::default()
                },
                data: Some([(KEY.into(), text)].into()),
                ..ConfigMap::default()
            };
            let params = PatchParams::apply(MILNER).force();
            maps.patch(NAME, &params, &Patch::Apply(map)).await
        };
        api.call("store the inventory", request).await?;
        *self = edited;
        Ok(())
    }
}
