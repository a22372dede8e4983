# Machines on known subnets, whose names are in the site's DNS.
version: 1
nodeGroups:
- name: control-plane
  nodes: ["cp-*"]
  labels: [node-role.kubernetes.io/control-plane]
  ipRanges: [192.0.2.0/28]
  dnsNames: ["{node}", "{node}.dc1.example"]
- name: workers
  nodes: ["rack[0-9]-*"]
  ipRanges: [192.0.2.64/26]
  dnsNames: ["{node}", "{node}.dc1.example"]
  maxLifetime: 366d
reserved:
  ipRanges: [192.0.2.65] # the gateway
dns:
  server: 192.0.2.53
  except: ["{node}"]
bootstrap:
- nodes: ["rack[0-9]-*"]
  groups: ["system:bootstrappers:racks"]
