# shellcheck shell=bash disable=SC2034
# Go modules are pinned in the folders beside this file.
CLUSTER_API_PIN=${LAB_CLUSTER_API:-1.14}
QEMU_PIN=${LAB_QEMU:-7}
KUBERNETES_PIN=1.34.3
ACTIONLINT_PIN=1.7.12
FIO_PIN=3.41
GO_PIN=1.26.3
HELM_PIN=4.1.3
RATTLER_PIN=0.30.0
