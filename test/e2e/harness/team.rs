//! A team that `tenant.yaml` has set up, with an identity of its own.

use super::*;

pub struct Team {
    kubeconfig: String,
}

impl Team {
    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        shell_with(&self.kubeconfig, script, "")
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap_or_else(|said| panic!("{script} failed: {said}"))
    }
}

impl Lab {
    /// Makes the scenario's namespace a team's. `variables` are more of those that `tenant.yaml` takes.
    pub fn add_team(&self, variables: &str) -> Team {
        let namespace = &self.namespace;
        let kubeconfig = lab_path(&format!("{namespace}.kubeconfig")).display().to_string();
        sh(&format!(
            "export TEAM={namespace} TEAM_GROUP=system:serviceaccounts:{namespace} {variables}
             clusterctl generate yaml --from \"$LAB_DIR\"/repository/infrastructure-libvirt/v0.1.0/tenant.yaml | kubectl apply -f -
             kubectl --namespace {namespace} create serviceaccount member
             token=$(kubectl --namespace {namespace} create token member)
             cp \"$KUBECONFIG\" {kubeconfig}
             kubectl --kubeconfig {kubeconfig} config set-credentials lab --token \"$token\"
             kubectl --kubeconfig {kubeconfig} config set-context lab --namespace {namespace}"
        ));
        Team { kubeconfig }
    }
}
