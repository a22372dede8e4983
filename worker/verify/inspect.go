package verify

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"path"
	"strings"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// Inspect returns what the kubelet of node serves, independently of any CSR.
func (c *Checker) Inspect(ctx context.Context, node *kube.Node) (events.Served, error) {
	nameFacts, err := c.Evaluator.Cache.DescribeNames(node.Name, nil)
	if err != nil {
		return events.Served{}, err
	}
	result := Result{Probe: events.ProbeTLS, Failure: ErrUnreachable}
	if c.Mode != Proxy {
		var chain []*x509.Certificate
		chain, result.Failure = c.fetchChain(ctx, node, &nameFacts)
		if chain != nil {
			return c.describeChain(ctx, node.Name, chain)
		}
	}
	if errors.Is(result.Failure, ErrUnreachable) && c.Mode != TLS && c.MayProxy() {
		if err := c.probeProxy(ctx, node, &result); err != nil || result.Failure == nil {
			return events.Served{State: c.inferStateFromConfig(ctx, node), Probe: result.Probe}, err
		}
	}
	// The proxy returns the API server's TLS error only as text.
	serving := events.Served{State: events.ServesUnreachable, Probe: result.Probe,
		Error: events.Truncate(result.Failure.Error(), 512)}
	switch hasText := func(text string) bool { return strings.Contains(serving.Error, text) }; {
	case hasText("tls: internal error"):
		serving.State = events.ServesNoCertificate
	case hasText("certificate has expired"):
		serving.State = events.ServesExpired
	case hasText("unknown authority"), hasText("doesn't contain any IP SANs"):
		serving.State = events.ServesSelfSigned
	}
	return serving, nil
}

// InspectKubeletDirectly is Inspect without the proxy fallback, which cannot return a certificate.
func (c *Checker) InspectKubeletDirectly(ctx context.Context, node *kube.Node) (events.Served, error) {
	direct := *c
	direct.Mode = TLS
	return direct.Inspect(ctx, node)
}

// inferStateFromConfig reads the kubelet's /configz, because a proxied response includes no certificate and many API
// servers do not verify it.
func (c *Checker) inferStateFromConfig(ctx context.Context, node *kube.Node) events.ServedState {
	ctx, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	var configz struct {
		KubeletConfig *struct {
			ServerTLSBootstrap bool
			TLSCertFile        string
		}
	}
	switch _, body, err := c.Client.GetKubeletPath(ctx, node.Name, "configz"); {
	case err != nil || json.Unmarshal(body, &configz) != nil || configz.KubeletConfig == nil:
		return events.ServesUnseen
	case configz.KubeletConfig.ServerTLSBootstrap:
		return events.ServesSigned
	case path.Base(cmp.Or(configz.KubeletConfig.TLSCertFile, "kubelet.crt")) == "kubelet.crt":
		return events.ServesSelfSigned
	}
	return events.ServesUnseen
}

func (c *Checker) describeChain(ctx context.Context, node string, chain []*x509.Certificate) (events.Served, error) {
	leaf := chain[0]
	s := events.Served{
		Probe: events.ProbeTLS, Serial: events.Truncate(leaf.SerialNumber.Text(16), 64),
		Issuer: events.Truncate(leaf.Issuer.CommonName, 128), NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter,
		SignedBy: events.DescribeIssuer(leaf), KeyAlgorithm: events.FormatKeyAlgorithm(leaf),
	}
	signed, err := c.Evaluator.KubeletCA.HasSigned(ctx, chain)
	// A kubelet's self-signed certificate has the common name HOST@TIME, and the issuer HOST-ca@TIME.
	host, _, hasTimestamp := strings.Cut(leaf.Subject.CommonName, "@")
	holder := events.ParseHolder(leaf.Subject.CommonName).Node
	if hasTimestamp && c.Evaluator.Cache.Nodes.Get(host) != nil {
		holder = host
	}
	switch {
	case holder != "" && holder != node:
		s.State = events.ServesWrongNode
		s.AnswersAs = holder
	case signed && c.Client.Now().After(leaf.NotAfter):
		s.State = events.ServesExpired
		s.Names = events.ListCertificateNames(leaf)
	case signed:
		s.State = events.ServesSigned
		s.Names = events.ListCertificateNames(leaf)
	case hasTimestamp && strings.Contains(leaf.Issuer.CommonName, "-ca@"),
		leaf.Issuer.String() == leaf.Subject.String():
		s.State = events.ServesSelfSigned
	default:
		s.State = events.ServesOtherIssuer
	}
	return s, err
}
