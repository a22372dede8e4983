package installation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/replication"
)

// listReplicas returns the chart's pods that have a record.
func (f *Finder) listReplicas(ctx context.Context, client *kube.Client) ([]corev1.Pod, error) {
	location, err := LocateInstallation(ctx, client, f.Namespace)
	if err != nil {
		return nil, err
	}
	pods, err := ListPods(ctx, client, location.Namespace)
	switch {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w: %w", errNotInstalled, err)
	case err != nil:
		return nil, err
	case len(pods) == 0:
		return nil, fmt.Errorf("%w in namespace %s", errNotInstalled, location.Namespace)
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return getAuditPort(&pod) == 0 })
	if len(pods) == 0 {
		return nil, fmt.Errorf(
			"the installation in namespace %s stores its record on an external NATS: pass --nats-url",
			location.Namespace)
	}
	return pods, nil
}

// slowPodTimeout is how long a reader waits for the other pods, if one has responded by then.
const slowPodTimeout = 1500 * time.Millisecond

// openPods opens the record of each of the chart's pods, by port-forward to its read-only listener.
func (f *Finder) openPods(ctx context.Context, client *kube.Client) (*record.Record, error) {
	pods, err := f.listReplicas(ctx, client)
	if err != nil {
		return nil, err
	}
	secret, err := client.Secrets(pods[0].Namespace).Get(ctx, deploy.AuditSecret, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("get the auditor's password: %w", err)
	}
	sources := make([]*record.Source, len(pods))
	failures := make([]error, len(pods))
	deadline := time.Now().Add(slowPodTimeout)
	cancels := make([]context.CancelCauseFunc, len(pods))
	var mu sync.Mutex
	var opening sync.WaitGroup
	var timer *time.Timer
	mu.Lock()
	for i := range pods {
		var podCtx context.Context
		podCtx, cancels[i] = context.WithCancelCause(ctx)
		opening.Go(func() {
			source, err := f.openPod(podCtx, client, &pods[i], string(secret.Data[passwordKey]))
			mu.Lock()
			defer mu.Unlock()
			if failures[i] = err; err != nil {
				cancels[i](nil)
				return
			}
			source.AddCloser(func() { cancels[i](nil) })
			sources[i] = source
			if timer == nil {
				timer = time.AfterFunc(time.Until(deadline), func() {
					mu.Lock()
					defer mu.Unlock()
					for j := range pods {
						if sources[j] == nil {
							cancels[j](fmt.Errorf("no response within %s", slowPodTimeout))
						}
					}
				})
			}
		})
	}
	mu.Unlock()
	opening.Wait()
	if timer == nil {
		return nil, fmt.Errorf("%w; status and explain require only API server access", failures[0])
	}
	timer.Stop()
	r := &record.Record{Sources: slices.DeleteFunc(slices.Clone(sources),
		func(s *record.Source) bool { return s == nil })}
	compareReplicas(r, pods, failures)
	return r, nil
}

// compareReplicas adds a warning to r for each replica that may differ. A failure to read one of pods is a read error,
// unless a readable replica has copied from that pod, or has the high-water marks, which reveal any missing outcome.
func compareReplicas(r *record.Record, pods []corev1.Pod, failures []error) {
	isCopied := map[string]bool{}
	hasMarks := false
	for _, source := range r.Sources {
		status := source.Info.Replication
		if status == nil {
			continue
		}
		hasMarks = hasMarks || status.Synced && status.MarkError == ""
		for _, peer := range status.Peers {
			isCopied[peer.Node] = isCopied[peer.Node] || !peer.CopiedAt.IsZero()
			if peer.Error != "" {
				r.Warnings = append(r.Warnings, fmt.Errorf("replicas may differ: %s cannot copy from node %s at %s: %s",
					source.Description, peer.Node, peer.Address, peer.Error))
			}
		}
		if !status.Synced {
			r.Warnings = append(r.Warnings,
				fmt.Errorf("replicas differ: %s has not replicated the record yet", source.Description))
		}
	}
	for i, failure := range failures {
		if failure != nil && (hasMarks || isCopied[pods[i].Spec.NodeName]) {
			r.Warnings = append(r.Warnings, fmt.Errorf("%w; using another replica's copy", failure))
		} else if failure != nil {
			r.ReadErrors = append(r.ReadErrors, failure)
		}
	}
}

func describePod(pod *corev1.Pod) string {
	return fmt.Sprintf("pod %s/%s on node %s", pod.Namespace, pod.Name, pod.Spec.NodeName)
}

func isRunning(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return pod.Status.Phase == corev1.PodRunning && (len(statuses) == 0 || statuses[0].State.Running != nil)
}

// openPod opens the record of one pod. The connection stays open until ctx ends.
func (f *Finder) openPod(
	ctx context.Context, client *kube.Client, pod *corev1.Pod, password string,
) (*record.Source, error) {
	if !isRunning(pod) {
		return nil, fmt.Errorf("%s is not running", describePod(pod))
	}
	stopWatching := func() bool { return false }
	defer func() { stopWatching() }()
	dial := natsclient.DialerFunc(func() (net.Conn, error) {
		conn, err := client.ForwardPort(ctx, pod, getAuditPort(pod))
		if err == nil { // the NATS handshake takes no context
			stopWatching = context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	})
	conn, err := natsclient.Connect("", f.Log, nats.InProcessServer(dial), nats.UserInfo(embedded.AuditUser, password),
		nats.NoReconnect(), nats.Timeout(10*time.Second))
	switch {
	case err == nil:
		return replication.OpenSource(ctx, conn, f.Names, describePod(pod))
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, nats.ErrAuthorization):
		err = fmt.Errorf("audit listener rejected the password in Secret %s: restart the pods", deploy.AuditSecret)
	case errors.Is(err, io.EOF):
		err = fmt.Errorf("no listener on audit port %d", getAuditPort(pod))
	case strings.Contains(err.Error(), "tls: internal error"):
		// The API server relays the TLS alert only as text.
		err = fmt.Errorf("kubelet of node %q has no serving certificate (%w)", pod.Spec.NodeName, err)
	}
	return nil, fmt.Errorf("port-forward to %s failed: %w", describePod(pod), err)
}

// FindWritablePod returns a ready pod of the installation, in which a command can write to the record. It returns nil
// if there is no installation, or if this process is already in one of its pods.
func (f *Finder) FindWritablePod(ctx context.Context, client *kube.Client) (*corev1.Pod, error) {
	if os.Getenv("XDG_STATE_HOME") == podStateHome {
		return nil, nil
	}
	pods, err := f.listReplicas(ctx, client)
	if errors.Is(err, errNotInstalled) && !apierrors.IsForbidden(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if index := slices.IndexFunc(pods, IsReady); index >= 0 {
		return &pods[index], nil
	}
	return nil, fmt.Errorf("installation has no Ready pod (pod count: %d)", len(pods))
}

// podStateHome is XDG_STATE_HOME in the chart's pods.
const podStateHome = "/state"
