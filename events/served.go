package events

import "time"

// ServedState classifies the certificate that a kubelet serves.
type ServedState string

// The states.
const (
	ServesSigned        ServedState = "signed"  // signed by the cluster
	ServesExpired       ServedState = "expired" // signed by the cluster, and expired
	ServesSelfSigned    ServedState = "self-signed"
	ServesOtherIssuer   ServedState = "other-issuer"
	ServesWrongNode     ServedState = "wrong-node" // another node's kubelet listens on the address
	ServesNoCertificate ServedState = "none"       // the kubelet rejects every handshake until it is issued one
	ServesUnseen        ServedState = "unseen"     // reachable only through the API server's proxy
	ServesUnreachable   ServedState = "unreachable"
)

// Served describes the certificate that a kubelet serves. The certificate fields are empty for a proxy probe.
type Served struct {
	State        ServedState `json:"state"`
	Probe        Probe       `json:"probe"`
	Serial       string      `json:"serial,omitempty"`
	Issuer       string      `json:"issuer,omitempty"`
	SignedBy     Issuer      `json:"signedBy,omitzero" jsonschema:"The issuer that the certificate names."`
	KeyAlgorithm string      `json:"keyAlgorithm,omitempty"`
	NotBefore    time.Time   `json:"notBefore,omitzero"`
	NotAfter     time.Time   `json:"notAfter,omitzero"`
	Names        []string    `json:"names,omitempty" jsonschema:"The common name, then the DNS names and addresses, if the cluster signed it."`
	AnswersAs    string      `json:"answersAs,omitempty" jsonschema:"wrong-node: the node in the presented certificate."`
	Error        string      `json:"error,omitempty"`
}

// IsClusterSigned reports whether a handshake returned a cluster-signed certificate that is not another node's.
func (s Served) IsClusterSigned() bool {
	return s.Serial != "" && (s.State == ServesSigned || s.State == ServesExpired)
}

func (s Served) String() string {
	text := map[ServedState]string{
		ServesSigned:        "a signed certificate",
		ServesExpired:       "an expired certificate",
		ServesSelfSigned:    "a self-signed certificate",
		ServesOtherIssuer:   "a certificate that the kubelets' CA did not sign",
		ServesWrongNode:     "the certificate of node " + QuoteUnprintable(s.AnswersAs),
		ServesNoCertificate: "no certificate",
		ServesUnseen:        "a certificate",
		ServesUnreachable:   "an unknown certificate, because it is unreachable",
	}[s.State]
	switch {
	case s.Serial != "":
		return text + ", serial " + s.Serial + " from " + QuoteUnprintable(s.Issuer) + ", until " +
			s.NotAfter.UTC().Format(time.DateTime)
	case s.Error != "":
		return text + " (" + QuoteUnprintable(s.Error) + ")"
	}
	return text + ", seen only through the API server"
}

// KubeletCheck is the result of one periodic kubelet check. It is stored as a status message in the OBSERVED stream.
type KubeletCheck struct {
	Time   time.Time `json:"time"`
	Node   string    `json:"node"`
	Served Served    `json:"served"`
}

// NewKubeletChain returns the chain that records changes to the certificate that node's kubelet serves.
func NewKubeletChain(node string) Chain {
	return Chain{Holder: Holder{Node: node}, ID: "kubelet-" + ComputeDigest(node)}
}

// NewCertificateChain returns the chain of node's cluster-signed certificates that were first observed by a probe.
func NewCertificateChain(node string) Chain {
	return Chain{Holder: Holder{Node: node}, ID: "certificate-" + ComputeDigest(node)}
}
