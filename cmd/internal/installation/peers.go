package installation

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/replication"
)

// Replicas implements replication.Installation with the chart's pods and a Lease.
type Replicas struct {
	Client    *kube.Client
	Namespace string
	Names     events.Names
	Identity  *PeerIdentity
	// Password is the auditor's password, and LocalPort is the port on which this replica listens.
	Password, LocalPort string
}

// Created implements replication.Installation.
func (r *Replicas) Created() time.Time { return r.Identity.Created }

// ListPeers implements replication.Installation.
func (r *Replicas) ListPeers(ctx context.Context) (peers []replication.Peer, _ error) {
	pods, err := ListPods(ctx, r.Client, r.Namespace)
	if err != nil {
		return nil, err
	}
	localAddresses, err := net.InterfaceAddrs()
	for _, pod := range pods {
		port := strconv.Itoa(int(getAuditPort(&pod)))
		ip := net.ParseIP(pod.Status.PodIP)
		isPodIP := func(address net.Addr) bool { return address.(*net.IPNet).IP.Equal(ip) }
		switch {
		case port == "0" || pod.Spec.NodeName == "" || port == r.LocalPort &&
			slices.ContainsFunc(localAddresses, isPodIP):
		case ip == nil:
			peers = append(peers, replication.Peer{Node: pod.Spec.NodeName})
		default:
			peers = append(peers,
				replication.Peer{Node: pod.Spec.NodeName, Address: net.JoinHostPort(ip.String(), port)})
		}
	}
	return peers, err
}

// ConnectPeer implements replication.Installation. It sends the password only to a server with the identity's key.
func (r *Replicas) ConnectPeer(ctx context.Context, peer replication.Peer) (*record.Source, error) {
	if peer.Address == "" {
		return nil, errors.New("peer pod has no IP address in status.podIP")
	}
	conn, err := natsclient.Connect("tls://"+peer.Address, zerolog.Nop(), nats.NoReconnect(),
		nats.Secure(&tls.Config{RootCAs: r.Identity.roots, ServerName: peerName, MinVersion: tls.VersionTLS13}),
		nats.UserInfo(embedded.AuditUser, r.Password))
	if errors.Is(err, nats.ErrNoServers) {
		return nil, errors.New("connection refused")
	} else if err != nil {
		return nil, err
	}
	return replication.OpenSource(ctx, conn, r.Names, "the replica on node "+peer.Node)
}

// The Lease's annotations. The high-water marks of an earlier installation in the same namespace are ignored.
const (
	marksAnnotation        = "countersign.io/high-water-marks"
	installationAnnotation = "countersign.io/installed-at"
)

// UpdateMarks implements replication.Installation.
func (r *Replicas) UpdateMarks(ctx context.Context, update func(record.Origins) bool) error {
	leases := r.Client.Leases(r.Namespace)
	installedAt := r.Identity.Created.UTC().Format(time.RFC3339Nano)
	// An update without a resourceVersion creates the Lease, and is invalid if another replica has just created it.
	isRace := func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsInvalid(err) || apierrors.IsAlreadyExists(err)
	}
	err := retry.OnError(retry.DefaultRetry, isRace, func() error {
		lease, err := leases.Get(ctx, deploy.HighWaterMarkLease, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			lease = &coordinationv1.Lease{
				Name: deploy.HighWaterMarkLease, Labels: map[string]string{deploy.OwnerLabel: deploy.Owner},
			}
		} else if err != nil {
			return err
		}
		var stored record.Origins
		if lease.Annotations[installationAnnotation] == installedAt {
			_ = json.Unmarshal([]byte(lease.Annotations[marksAnnotation]), &stored) // invalid marks are overwritten
		}
		marks := record.Origins{}
		marks.MergeMarks(stored)
		if !update(marks) && stored != nil {
			return nil
		}
		text, err := json.Marshal(marks)
		if err == nil {
			lease.Annotations = map[string]string{installationAnnotation: installedAt, marksAnnotation: string(text)}
			_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("update Lease %s/%s: %w", r.Namespace, deploy.HighWaterMarkLease, err)
	}
	return nil
}
