package verify

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence/kubelet"
	"github.com/countersign/countersign/worker/evidence/network"
)

// ErrUnreachable means that no TCP connection to the kubelet could be established.
var ErrUnreachable = errors.New("kubelet is unreachable")

const maxAddresses = 3

func (c *Checker) probeTLS(
	ctx context.Context, csr *kube.CSR, node *kube.Node, issued *x509.Certificate, result *Result,
) error {
	nameFacts, err := c.Evaluator.Cache.DescribeNames(node.Name, nil)
	if err != nil {
		return err
	}
	chain, failure := c.fetchChain(ctx, node, &nameFacts)
	if failure == nil && !chain[0].Equal(issued) && !c.isIssuedLater(csr, chain[0]) {
		failure = fmt.Errorf("the kubelet serves a different certificate: serial %s, issuer %q",
			chain[0].SerialNumber.Text(16), chain[0].Issuer.CommonName)
	}
	result.Failure = failure
	return nil
}

// isIssuedLater reports whether served belongs to a later CSR for the same identity as csr. The certificate's own dates
// are untrusted. IssuedAt has a resolution of one second, so the resource version orders the CSRs within it.
func (c *Checker) isIssuedLater(csr *kube.CSR, served *x509.Certificate) bool {
	approved := c.Evaluator.Cache.CSRs.ListApprovedCSRs(cache.GetIdentity(csr))
	return slices.ContainsFunc(approved, func(other *kube.CSR) bool {
		certificate, err := other.ParseCertificate()
		order := cmp.Or(other.IssuedAt.Compare(csr.IssuedAt), cmp.Compare(other.Version, csr.Version))
		return err == nil && order > 0 && certificate.Equal(served)
	})
}

// fetchChain returns the certificate chain that the kubelet of node serves. It sends no credential and no request.
func (c *Checker) fetchChain(
	ctx context.Context, node *kube.Node, nameFacts *events.Facts,
) ([]*x509.Certificate, error) {
	var failure error
	for _, host := range ListDialHosts(node) {
		conn, err := c.dialHost(ctx, node, host, nameFacts)
		if err == nil {
			return kubelet.ReadCertificates(ctx, conn)
		}
		failure = cmp.Or(failure, err)
	}
	return nil, fmt.Errorf("%w: %w", ErrUnreachable, cmp.Or(failure, errors.New("the Node lists no address")))
}

// dialHost connects to host, unless host or the address that it resolves to is reserved.
func (c *Checker) dialHost(
	ctx context.Context, node *kube.Node, host string, nameFacts *events.Facts,
) (net.Conn, error) {
	rejectReserved := func(name string) error {
		if reason := c.Evaluator.Policy().CheckNameDialable(events.CanonicalizeName(name), node.Name,
			nameFacts); reason != "" {
			return fmt.Errorf("%q is %s", name, reason)
		}
		return nil
	}
	if err := rejectReserved(host); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, network.DialTimeout)
	defer cancel()
	port := strconv.Itoa(int(cmp.Or(node.Port, kubelet.DefaultPort)))
	addresses, failure := c.Evaluator.Dialer().NewResolver("").LookupHost(ctx, host)
	for _, address := range addresses[:min(len(addresses), maxAddresses)] {
		var conn net.Conn
		err := rejectReserved(address)
		if err == nil {
			conn, err = c.Evaluator.Dialer().Dial(ctx, "tcp", net.JoinHostPort(address, port))
		}
		if err == nil {
			return conn, nil
		}
		failure = cmp.Or(failure, err)
	}
	return nil, failure
}

// ListDialHosts returns up to maxAddresses IP addresses of node, internal before external, or its DNS names if it has
// no IP address.
func ListDialHosts(node *kube.Node) []string {
	var hosts []string
	for _, addressTypes := range [][]corev1.NodeAddressType{
		{corev1.NodeInternalIP, corev1.NodeExternalIP},
		{corev1.NodeInternalDNS, corev1.NodeHostName, corev1.NodeExternalDNS},
	} {
		for _, addressType := range addressTypes {
			for _, address := range node.Addresses {
				if address.Type == addressType && address.Address != "" && len(hosts) < maxAddresses {
					hosts = append(hosts, address.Address)
				}
			}
		}
		if len(hosts) > 0 {
			break
		}
	}
	return hosts
}
