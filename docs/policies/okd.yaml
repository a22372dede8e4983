# Most nodes have a Machine. The storage nodes were installed manually, and have none.
version: 1
machines:
  api: machine.openshift.io
  namespace: openshift-machine-api
  except: ["storage-[0-9]"]
  # After a long shutdown a node's certificates have expired, and it bootstraps again. With rejoin, whoever has the
  # bootstrap account's token can also join as any Node that is down.
  rejoin: true
bootstrap:
- nodes: ["storage-[0-9]"]
  users: ["system:serviceaccount:openshift-machine-config-operator:node-bootstrapper"]
  rejoin: true
