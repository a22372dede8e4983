# An HTTP inventory knows every worker. The paths are where the chart mounts inventory.tokenSecret and
# inventory.caConfigMap.
version: 1
inventory:
  url: https://inventory.example/nodes
  caFile: /etc/countersign/inventory-ca/ca.crt
  tokenFile: /etc/countersign/inventory/token
  except: ["cp-*"]
