#!/bin/sh
# Creates the files for docker-compose.yaml in the current directory: .env with a password for each NATS user, and .compose
# with the servers' certificate and a self-contained copy of your kubeconfig. Existing passwords and certificates are reused.
set -eu
umask 077
mkdir -p .compose
kubectl config view --minify --flatten >.compose/kubeconfig

if [ ! -f .compose/nats.crt ]; then
  key_flags="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
  printf 'subjectAltName=DNS:nats-1,DNS:nats-2,DNS:nats-3\nextendedKeyUsage=serverAuth,clientAuth\n' >.compose/nats.ext
  openssl req -x509 $key_flags -keyout .compose/ca.key -subj /CN=countersign-nats-ca -days 3650 -out .compose/ca.crt 2>/dev/null
  openssl req -new $key_flags -keyout .compose/nats.key -subj /CN=nats 2>/dev/null |
    openssl x509 -req -CA .compose/ca.crt -CAkey .compose/ca.key -set_serial 1 -days 3650 -extfile .compose/nats.ext -out .compose/nats.crt 2>/dev/null
  rm .compose/nats.ext .compose/ca.key
fi

if [ ! -f .env ]; then
  # The prefix p prevents NATS from parsing a password as a number.
  for user in ADMIN PUBLISHER WORKER WEBHOOK AUDITOR; do echo "${user}_PASSWORD=p$(openssl rand -hex 16)"; done >.env
  echo "RUN_AS=$(id -u):$(id -g)" >>.env
fi
mkdir -p .compose/audit
