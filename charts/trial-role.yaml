# What `--launcher kubernetes` needs in your workload's namespace. Bind it to the account that the tuner runs as.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tuner}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [services, events], verbs: [list]}
  # Only those in envFrom are read, for the names of their keys.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get]}
  # create, patch and delete are for Olares; scale is for --pause.
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}
